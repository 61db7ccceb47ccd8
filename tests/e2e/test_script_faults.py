"""A script that misbehaves gets the right verdict or a clear error, and leaves nothing behind."""

import shutil
import tempfile
import time

import psutil
import pytest

from faults import ALONE, TOGETHER, Check, both_ways, left_in, spec_of
from gpu_repro.compare.agreement import agreement_of
from helpers import TRAINING

DAEMON = """
import os, signal, time
if not os.fork():
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if not os.fork():
        os.closerange(0, 256)
        time.sleep(300)
    os._exit(0)
os.wait()
print("x=1")
"""
HUNGRY = "import resource\nresource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))\nbytearray(2 << 30)"
HARMLESS = {
    "forks a daemon": DAEMON,
    "leaves by os._exit": "import os\nprint('x=1')\nos._exit(0)",
    "changes directory": "import os\nos.chdir('/')\nprint('x=1')",
    "removes its directory": (
        "import os\nos.mkdir('a'), os.chdir('a'), os.rmdir('../a')\nprint(f'x={len(list(os.scandir())) + 1}')"
    ),
    "reads all of stdin": "import sys\nprint(f'x={len(sys.stdin.read()) + 1}')",
    "prints other bytes": r"import os; os.write(1, b'\xff\xfe\x00\xc3 x=1\n\xe2\x82')",
    "replaces itself": "import os, sys\nos.execv(sys.executable, [sys.executable, '-c', 'print(\"x=1\")'])",
}
BROKEN = {
    "is killed": ("import os\nprint('x=1')\nos.kill(os.getpid(), 9)", "killed by SIGKILL"),
    "fails by os._exit": ("import os\nprint('x=1')\nos._exit(3)", "exit code 3"),
    "runs out of memory": (HUNGRY, "ran out of memory"),
    "asks a question": ("print('x=1')\ninput()", "Runs get no input"),
    "fails with other bytes": (r"import os; os.write(2, b'x=1 \xff\n'); raise OSError('\udcff')", "exit code 1"),
}


@pytest.fixture
def temp(tmp_path, monkeypatch):
    """Where scratch folders go. Nothing may be left there, and no process that started there."""
    folder = tmp_path / "temp"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    assert left_in(folder) == []


def judged(project, script, spec):
    project.write("train.py", script)
    shutil.rmtree(project.root.parent / "out", ignore_errors=True)
    loaded = project.spec(spec)
    return agreement_of(loaded, project.run_together(loaded, 2))


def error_in(agreement):
    assert agreement.level == "error"
    (problem,) = agreement.problems
    return f"{problem.message} {problem.advice}"


@both_ways
@pytest.mark.parametrize("habit", HARMLESS)
def test_an_odd_script_is_compared_like_any_other(project, temp, way, habit):
    agreement = judged(project, HARMLESS[habit], spec_of(way))
    assert (agreement.level, agreement.problems, agreement.metrics["x"].seed_mean) == ("bitwise", (), 1)


@both_ways
@pytest.mark.parametrize("fault", BROKEN)
def test_a_script_that_breaks_is_an_error_that_names_the_cause(project, temp, way, fault):
    script, cause = BROKEN[fault]
    assert cause in error_in(judged(project, script, spec_of(way)))


@both_ways
def test_a_script_that_hangs_times_out(project, temp, way):
    script = "import time\nprint('x=1')\ntime.sleep(300)"
    assert "timed out" in error_in(judged(project, script, spec_of(way, timeout="1s")))


def test_a_shell_tells_of_a_killed_script_too(project, temp):
    spec = spec_of({"command": "python train.py; true"})
    assert "SIGKILL" in error_in(judged(project, BROKEN["is killed"][0], spec))


@pytest.mark.parametrize("before", ["", "cd . && "], ids=["together", "alone"])
def test_a_script_that_shuts_the_probe_out_cannot_pass(project, temp, before):
    spec = spec_of({"command": f"{before}python -I train.py"})
    assert "avoid python -I" in error_in(judged(project, "print('x=1')", spec))


@both_ways
def test_the_projects_sitecustomize_runs_and_may_fail(project, temp, way):
    project.write("site/sitecustomize.py", "import builtins\nbuiltins.X = 7\nraise ValueError")
    agreement = judged(project, "print(f'x={X}')", spec_of(way, env={"PYTHONPATH": "site"}))
    assert (agreement.level, agreement.metrics["x"].seed_mean) == ("bitwise", 7)


def test_a_child_with_no_marker_and_a_session_of_its_own_is_ended(project, temp):
    script = """
        import os, subprocess, time
        env = {name: os.environ[name] for name in ("PATH", "TMPDIR")}
        subprocess.Popen(["sleep", "300"], env=env, start_new_session=True)
        print("started")
        time.sleep(300)
    """
    recording = project.run(script, spec_of(ALONE, timeout="3s"))
    assert recording.exit.timed_out
    assert left_in(temp) == []


@both_ways
def test_a_record_that_cannot_be_written_spares_the_script_and_spoils_the_run(project, temp, way):
    script = """
        import random, resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        random.seed(1)
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        print("x=1")
    """
    agreement = judged(project, script, spec_of(way))
    assert "took no step that we could see" in error_in(agreement)
    assert agreement.problems[0].log.endswith("x=1")


@pytest.mark.slow
@both_ways
def test_training_is_compared_to_its_end_whatever_the_script_does_around_it(project, temp, way):
    script = f"import os\nos.chdir('/')\n{TRAINING}{DAEMON}\nmodel.bias.data += BIAS\nos._exit(0)"
    assert judged(project, f"BIAS = 1\n{script}", spec_of(way)).level == "bitwise"
    agreement = judged(project, f"import os\nBIAS = os.getpid()\n{script}", spec_of(way))
    assert (agreement.level, agreement.first_step) == ("diverged", 10)


@pytest.mark.slow
@both_ways
@pytest.mark.parametrize(
    ("ending", "cause"),
    [("import time; time.sleep(600)", "timed out after"), ("import os; os.kill(os.getpid(), 9)", "SIGKILL")],
    ids=["hangs", "is killed"],
)
def test_training_that_breaks_midway_is_an_error(project, temp, way, ending, cause):
    script = f"{TRAINING}    if step == 6: {ending}\n"
    assert cause in error_in(judged(project, script, spec_of(way, timeout="30s")))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("way", "line"), [(TOGETHER, "b'.' * 1023 + b'\\n'"), (ALONE, "b'.' * 1024")], ids=["together", "alone in one line"]
)
def test_a_gigabyte_of_output_takes_no_memory(project, temp, way, line):
    project.write("train.py", f"import os\nfor _ in range(1024):\n    os.write(1, ({line}) * 1024)\nprint(' x=1')")
    project.write("gpu-repro.yml", spec_of(way))
    check, peak = Check(project, temp), 0
    host = psutil.Process(check.process.pid)
    while check.process.poll() is None:
        peak = max(peak, host.memory_info().rss)
        time.sleep(0.05)
    checked = check.finish()
    sizes = [log.stat().st_size for log in checked.out.glob("runs/*/*/log.txt")]
    for log in checked.out.glob("runs/*/*/log.txt"):
        log.unlink()
    assert (checked.exit_code, sizes) == (0, [2**30 + 5] * 4)
    assert peak < 300e6


@pytest.mark.parametrize(
    ("ending", "warns"),
    [
        ("try:\n    1 / 0\nexcept Exception:\n    logging.exception('training failed')\n", True),
        ("class Loader:\n    def __del__(self):\n        1 / 0\nLoader()\n", False),
    ],
    ids=["caught", "in a finalizer"],
)
def test_a_crash_that_the_script_catches_is_a_warning(project, ending, warns):
    spec = "script: train.py\nbudget: 0\nmetrics: {x: {pattern: 'x (.+)'}}"
    checked = project.check(f"import logging\nprint('x 1.5')\n{ending}", spec)
    assert (checked.exit_code, "its log has a traceback" in checked.stdout) == (0, warns)
