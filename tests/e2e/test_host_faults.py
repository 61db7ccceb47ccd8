"""The check is interrupted or killed, the disk fills up, or another check is there."""

import contextlib
import os
import pty
import select
import signal
import subprocess
import sys
import tempfile

import psutil
import pytest

from faults import ALONE, TOGETHER, Check, both_ways, left_in, processes_under, spec_of, wait_for
from gpu_repro.execute.secrets import Redactor
from gpu_repro.execute.workspace.scratch import scratch_folder
from gpu_repro.pipeline import run_check as checking

# Its second case never ends, not even when it is asked to. `mkdir` is a sign that does not stop runs overlapping.
STUBBORN = """
import os, signal, time
print("x=1")
if os.environ["CASE"] == "hangs":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.makedirs(os.environ["SIGN"], exist_ok=True)
    time.sleep(300)
"""


@pytest.fixture
def temp(tmp_path):
    folder = tmp_path / "temp"
    folder.mkdir()
    return folder


@pytest.fixture
def small_disk(tmp_path):
    """Mounts a file system of that many MiB."""
    with contextlib.ExitStack() as stack:

        def mount(size):
            folder = tmp_path / "disk"
            folder.mkdir()
            words = ["mount", "-t", "tmpfs", "-o", f"size={size}m", "tmpfs", folder]
            if subprocess.run(words, capture_output=True, check=False).returncode:
                pytest.skip("needs the right to mount a tmpfs")
            stack.callback(subprocess.run, ["umount", "--lazy", folder], check=True)
            return folder

        yield mount


def fill(disk):
    (disk / "filler").write_bytes(bytes(psutil.disk_usage(str(disk)).free))


def hanging_check(project, temp, way, cases=("hangs",)):
    sign = temp.parent / "sign"
    project.write("train.py", STUBBORN)
    project.write("gpu-repro.yml", spec_of(way, matrix={"case": cases}, env={"CASE": "{case}", "SIGN": str(sign)}))
    check = Check(project, temp)
    wait_for(lambda: sign.exists() or check.process.poll() is not None)
    return check


@both_ways
@pytest.mark.parametrize("number", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.slow)], ids=str)
def test_an_interrupted_check_keeps_its_finished_cases_and_its_logs(project, temp, way, number):
    check = hanging_check(project, temp, way, ("ends", "hangs"))
    check.process.send_signal(number)
    checked = check.finish(7)
    assert (checked.exit_code, checked.report["verdict"]) == (2, "error")
    assert [case["verdict"] for case in checked.report["cases"]] == ["pass"]
    assert "x=1\n" in [log.read_text() for log in checked.out.glob("runs/case-2/*/log.txt")]
    wait_for(lambda: not left_in(temp), 30)


def test_a_check_whose_terminal_closes_keeps_its_finished_cases(project, temp):
    sign, (window, terminal) = temp.parent / "sign", pty.openpty()
    project.write("train.py", STUBBORN)
    env = {"CASE": "{case}", "SIGN": str(sign)}
    project.write("gpu-repro.yml", spec_of(TOGETHER, matrix={"case": ["ends", "hangs"]}, env=env))
    check = Check(project, temp, stderr=terminal)
    os.close(terminal)

    def hangs():
        while select.select([window], [], [], 0)[0]:  # a full terminal would hold the check up
            os.read(window, 1 << 16)
        return sign.exists()

    wait_for(hangs)
    os.close(window)
    check.process.send_signal(signal.SIGHUP)
    checked = check.finish(60)  # no deadline follows a closed terminal, as one does a cancelled job
    assert (checked.exit_code, [case["verdict"] for case in checked.report["cases"]]) == (2, ["pass"])
    wait_for(lambda: not left_in(temp), 30)


def test_an_interrupt_at_any_point_of_a_pause_lets_the_check_stop():
    script = """
import signal, threading
from gpu_repro.execute.supervise import pause
signal.signal(signal.SIGALRM, signal.default_int_handler)
for count in range(1000):
    stop = threading.Event()
    try:
        signal.setitimer(signal.ITIMER_REAL, 1e-4 + count * 1e-7)
        while True:
            pause(stop, 0)
    except KeyboardInterrupt:
        stop.set()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)


@pytest.mark.slow
def test_a_signal_while_a_run_is_being_ended_does_not_spare_it(project, temp):
    sign = temp.parent / "sign"
    command = f"trap 'mkdir {sign}' TERM; while :; do sleep 1 || true; done"
    project.write("gpu-repro.yml", spec_of({"command": command}, timeout="2s"))
    check = Check(project, temp)
    wait_for(lambda: sign.exists() or check.process.poll() is not None)
    check.process.terminate()
    assert check.finish(7).exit_code == 2
    wait_for(lambda: not left_in(temp), 30)


@both_ways
def test_a_killed_check_leaves_no_process_no_scratch_folder_and_no_older_pass(project, temp, way):
    project.write(".gpu-repro/.gpu-repro-results", "")
    project.write(".gpu-repro/report.json", '{"verdict": "pass"}')
    check = hanging_check(project, temp, way)
    check.process.kill()
    assert check.finish().exit_code == -signal.SIGKILL
    wait_for(lambda: not left_in(temp), 60)
    assert not (check.out / "report.json").exists()


def test_the_next_check_clears_up_after_one_that_died_with_its_cleanup_process(project, temp, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(temp))
    check = hanging_check(project, temp, ALONE)
    (temp / "gpu-repro-theirs").mkdir()
    with scratch_folder():
        assert len(list(temp.iterdir())) == 3, "a living check's folder stays"
    (cleanup,) = [p for p in psutil.Process(check.process.pid).children() if "read -r" in " ".join(p.cmdline())]
    cleanup.kill()
    check.process.kill()
    check.finish()
    assert processes_under(temp)
    with scratch_folder():
        assert processes_under(temp) == []
    assert left_in(temp) == [temp / "gpu-repro-theirs"]


def test_two_checks_at_once_pass_and_a_third_may_not_take_their_folder(project, temp):
    sign = temp.parent / "sign"
    project.write(
        "train.py", f"import os, time\nwhile not os.path.exists({str(sign)!r}):\n    time.sleep(0.1)\nprint('x=1')"
    )
    project.write("gpu-repro.yml", spec_of(TOGETHER))
    checks = [Check(project, temp, out) for out in ("one", "two")]
    try:
        wait_for(lambda: len(list(temp.iterdir())) == 2)
        third = Check(project, temp, "one").finish()
    finally:
        sign.mkdir()
    assert (third.exit_code, "Another check is writing" in third.stderr) == (2, True)
    assert [check.finish().report["verdict"] for check in checks] == ["pass", "pass"]
    assert left_in(temp) == []


@both_ways
def test_a_result_lost_to_a_full_disk_is_no_pass(project, small_disk, way):
    disk = small_disk(4)
    script = """
        import contextlib, os
        print("x=1")
        with contextlib.suppress(OSError), open("checkpoint", "wb") as file:
            file.write(bytes(5 << 20))
        os.system("printf '%8000s x=%s' '' $$")
    """
    project.write("train.py", script)
    project.write("gpu-repro.yml", spec_of(way))
    checked = Check(project, disk).finish()
    assert (checked.exit_code, checked.report["verdict"]) == (2, "error")
    assert "The disk is full" in checked.stdout
    assert [log.read_text()[:3] for log in checked.out.glob("runs/*/*/log.txt")] == ["x=1"]
    assert left_in(disk) == []


@pytest.mark.slow
def test_a_disk_with_room_for_one_run_is_enough(project, small_disk):
    disk = small_disk(8)
    project.write("train.py", "print('x=1')")
    for number in range(30):
        project.write(f"corpus/{number}.txt", "." * 100_000)
    project.write("gpu-repro.yml", spec_of(TOGETHER))
    checked = Check(project, disk).finish()
    assert (checked.exit_code, "the disk is full" in checked.stderr) == (0, True), checked.stdout


@pytest.mark.slow
def test_a_full_output_folder_is_an_error_that_says_so(project, temp, small_disk):
    disk = small_disk(1)
    project.write("train.py", "print('.' * (2 << 20), 'x=1')")
    project.write("gpu-repro.yml", spec_of(TOGETHER))
    checked = Check(project, temp, str(disk)).finish()
    assert (checked.exit_code, "The disk is full" in checked.stdout) == (2, True)
    assert checked.report["verdict"] == "error"
    assert left_in(temp) == []


@pytest.mark.parametrize("state", ["read-only", "full"])
def test_a_cache_that_cannot_be_written_changes_nothing(project, small_disk, monkeypatch, state):
    disk = small_disk(1)
    (disk / "gpu-repro").mkdir()
    fill(disk) if state == "full" else subprocess.run(["mount", "-o", "remount,ro", disk], check=True)
    monkeypatch.setenv("XDG_CACHE_HOME", str(disk))
    project.write("train.py", "import colorsys\nprint('x=1')")
    for way in (TOGETHER, ALONE):
        assert [recording.log_tail for recording in project.run_together(project.spec(spec_of(way)), 2)] == ["x=1"] * 2


def test_bytecode_that_a_full_cache_cut_short_is_not_used(project, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("PYTHONPYCACHEPREFIX", raising=False)
    (tmp_path / "library").mkdir()
    (tmp_path / "library/answer.py").write_text("print('x=1')")
    spec = spec_of(TOGETHER, env={"PYTHONPATH": str(tmp_path / "library")})
    project.run("import answer", spec)
    (cached,) = (tmp_path / "cache").rglob("answer.*.pyc")
    whole, written = cached.read_bytes(), cached.stat().st_mtime_ns
    assert (project.run(None, spec).log_tail, cached.stat().st_mtime_ns) == ("x=1", written)
    cached.write_bytes(whole[: len(whole) // 2])
    assert (project.run(None, spec).log_tail, cached.read_bytes()[:16]) == ("x=1", whole[:16])


@pytest.mark.slow
def test_a_check_goes_on_when_nobody_reads_its_progress(project, temp):
    project.write("train.py", "print('x=1')")
    project.write("gpu-repro.yml", spec_of(TOGETHER))
    reader, writer = os.pipe()
    check = Check(project, temp, stderr=writer)
    os.close(reader), os.close(writer)
    checked = check.finish()
    assert (checked.exit_code, checked.report["verdict"]) == (0, "pass")


@pytest.mark.slow
def test_a_bug_of_ours_keeps_the_finished_cases(project, tmp_path, monkeypatch):
    judge = checking.judge_case
    monkeypatch.setattr(
        checking, "judge_case", lambda case, _: judge(case) if case.case.number == 1 else sys.modules["nothing"]
    )
    project.write("train.py", "print('x=1')")
    spec = project.spec(spec_of(TOGETHER, matrix={"n": [1, 2]}, args="{n}"))
    done = checking.run_check(spec, checking.Options(tmp_path / "out", None, "gpu-repro check"))
    assert (done.verdict, [case.verdict for case in done.cases]) == ("error", ["pass"])
    assert "KeyError: 'nothing'" in done.problems[0].log


def test_the_end_of_a_log_holds_no_part_of_a_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("PASSWORD", "correct-horse")
    (tmp_path / "log").write_text("first correct-horse\nlast correct-horse\n")
    Redactor(["PASSWORD"]).copy(tmp_path / "log", tmp_path / "end", len("horse\nlast correct-horse\n"))
    assert (tmp_path / "end").read_text() == "gpu-repro: the first 20 bytes are left out\nlast ***\n"
