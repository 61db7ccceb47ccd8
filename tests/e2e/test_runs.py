"""Runs are isolated from each other and from the checkout, and they end when they should."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import psutil
import pytest

from gpu_repro.errors import UserError
from gpu_repro.execute.workspace import project_copy as projects
from gpu_repro.execute.workspace.scratch import remove_tree
from gpu_repro.recording.manifest import Exit
from gpu_repro.recording.process_record import read_processes
from gpu_repro.spec.load import Overrides, load_spec
from helpers import TRAINING

ENDLESS = TRAINING.replace("range(10)", "range(10**9)")


def gone(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_each_run_starts_from_the_setup_and_writes_only_to_its_own_copy(project, tmp_path):
    project.write("notes/a.txt", "start\n")
    project.write("big/rows.txt", "shared\n")
    (project.root / "link").symlink_to(project.root / "notes")
    script = f"echo run >> link/a.txt; echo abs >> {project.root}/notes/a.txt; cat notes/a.txt; readlink big"
    script += "; ls $TMPDIR; touch $TMPDIR/x"
    spec = project.spec(json.dumps({"setup": "echo setup >> notes/a.txt", "command": script, "data": ["big"]}))
    with project.runner(spec) as run:
        logs = [run().log_tail.split() for _ in range(2)]
    assert logs == [["start", "setup", "run", "abs", str(project.root / "big")]] * 2
    assert (project.root / "notes/a.txt").read_text() == "start\n"


def test_git_works_in_a_run_without_the_checkouts_credentials(project):
    def git(*words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return subprocess.check_output(["git", *identity, *words], cwd=project.root, text=True).strip()

    project.write("shared.txt", "from the root\n")
    project.write("sub/gpu-repro.yml", "command: git rev-parse HEAD; cat ../shared.txt; git config -l")
    git("init", "-q"), git("add", "."), git("commit", "-qm", "first"), git("config", "http.extraheader", "hunter2")
    with project.runner(load_spec(project.root / "sub", Overrides())) as run:
        log = run().log_tail
    assert log.startswith(f"{git('rev-parse', 'HEAD')}\nfrom the root")
    assert "hunter2" not in log


def test_a_project_too_large_to_copy_is_refused_with_the_entry_that_fixes_it(project, monkeypatch):
    monkeypatch.setattr(projects, "MAX_BYTES", 1000)
    project.write("corpus/deep/text.txt", "x" * 2000)
    with pytest.raises(UserError, match=r"data: \[corpus\]"), project.runner(project.spec("command: ls")):
        pass
    with project.runner(project.spec("command: ls corpus/deep\ndata: [corpus]")) as run:
        assert run().log_tail == "text.txt"


def test_shared_data_that_changes_is_an_error(project):
    project.write("data/log.txt", "")
    checked = project.check(spec="command: echo x >> data/log.txt\ndata: [data]")
    assert checked.exit_code == 2
    assert "changed during the check" in checked.stdout


def test_a_failed_setup_shows_its_log(project):
    checked = project.check(spec="command: ls\nsetup: echo no network; exit 3")
    assert (checked.exit_code, checked.report["cases"]) == (2, [])
    assert "exited with 3" in checked.stdout
    assert "no network" in checked.stdout


def test_steps_stops_a_script_that_catches_everything_and_its_workers(project):
    script = """
        import multiprocessing, torch
        model = torch.nn.Linear(1, 1)
        loader = iter(torch.utils.data.DataLoader(torch.ones(10**5, 1), num_workers=2))
        print(*(child.pid for child in multiprocessing.active_children()))
        while True:
            try:
                model(next(loader)).sum().backward()
            except BaseException:
                pass
    """
    recording = project.run(script, "script: train.py\nsteps: 3\ntimeout: 60")
    assert (recording.failure, recording.step_count, recording.stopped) == (None, 3, True)
    assert [gone(int(pid)) for pid in recording.log_tail.splitlines()[0].split()] == [True, True]


def test_steps_lets_the_script_clean_up_and_ignores_what_follows_it(project):
    project.write("train.py", "import atexit\natexit.register(print, 'cleaned up')" + ENDLESS)
    recording = project.run(None, "command: python train.py && cat checkpoint.pt\nsteps: 3")
    assert (recording.failure, recording.step_count) == (None, 3)
    assert "cleaned up" in recording.log_tail


def test_a_timeout_ends_even_a_process_that_left_the_group(project):
    recording = project.run(None, "command: trap '' TERM; setsid sleep 300 & echo $!; wait\ntimeout: 1s")
    assert "timed out" in recording.failure.message
    assert gone(int(recording.log_tail))


def test_a_killed_script_is_an_error_and_so_is_a_cut_record(project):
    recording = project.run(TRAINING + "import os\nos.kill(os.getpid(), 9)")
    assert "killed by SIGKILL" in recording.failure.message
    assert "did not finish" in replace(recording, exit=Exit(0)).failure.message
    record = recording.trainer.path
    record.with_suffix(".bin").write_bytes(b"")
    assert "damaged" in read_processes(record.parent)[0].fault


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_check_reports_an_error_and_leaves_nothing(project, tmp_path, number):
    scratch, started = tmp_path / "scratch", tmp_path / "started"
    scratch.mkdir()
    command = [sys.executable, "-m", "gpu_repro", "check", "--", "sh", "-c", f"echo $$ > {started}; exec sleep 300"]
    check = subprocess.Popen(command, cwd=project.root, env=os.environ | {"TMPDIR": str(scratch)})
    while not (started.exists() and started.read_text()):
        assert check.poll() is None
        time.sleep(0.05)
    check.send_signal(number)
    assert check.wait(7) == 2
    assert gone(int(started.read_text()))
    assert list(scratch.iterdir()) == []
    assert json.loads((project.root / ".gpu-repro/report.json").read_text())["verdict"] == "error"


def test_out_never_deletes_what_we_did_not_write(project):
    theirs = project.write("mine/runs/log.txt", "precious")
    assert project.cli("check", "--out", "mine", "--", "true").exit_code == 2
    assert theirs.read_text() == "precious"
    project.cli("check", "--", "true")
    added = project.write(".gpu-repro/runs/case-1/notes.txt", "precious")
    project.cli("check", "--", "true")
    assert added.read_text() == "precious"


def test_a_copy_keeps_content_mode_and_time_and_its_removal_follows_no_link(project, tmp_path):
    for number in range(2500):  # enough to be removed by several threads
        (project.root / str(number)).touch()
    tool = project.write("tool.sh", "." * 100_000)
    tool.chmod(0o555), os.utime(tool, ns=(1, 2))
    (project.root / "data").mkdir()
    kept = project.write("data/rows.txt", "precious")
    projects.copy_tree(projects.scan(project.root, [kept.parent], [], project.root), tmp_path / "copy")
    copy = tmp_path / "copy/tool.sh"
    assert (copy.stat().st_mode, copy.stat().st_mtime_ns) == (tool.stat().st_mode, 2)
    assert copy.read_text() == tool.read_text()
    remove_tree(tmp_path / "copy")
    assert ((tmp_path / "copy").exists(), kept.read_text()) == (False, "precious")


def test_out_may_be_a_folder_that_other_tools_write_to(project):
    theirs = [project.write("results/junit.xml", "<testsuites/>"), project.write("results/recipe.json", "{}")]
    project.write("train.py", "print('x=1')")
    project.write("gpu-repro.yml", "script: train.py\nmetrics: {x: {pattern: 'x=(.)'}}")
    assert project.cli("check", "--out", "results").exit_code == 0
    theirs.append(project.write("results/runs/experiment/log.txt", "precious"))
    assert "junit.xml is not ours" in project.cli("check", "--out", "results", "--", "true").stderr
    assert [path.read_text() for path in theirs] == ["<testsuites/>", "{}", "precious"]
    assert "<title>ERROR" in (project.root / "results/report.html").read_text()


def test_a_cache_at_an_absolute_path_in_the_checkout_is_reported(project):
    script = f"""
        import os, random
        path = {str(project.root / "cache.txt")!r}
        if not os.path.exists(path):
            open(path, "w").write(str(random.random()))
        print("x", open(path).read())
        open(path).read()
    """
    checked = project.check(script, "script: train.py\nmetrics: {x: {pattern: 'x (.+)'}}")
    (finding,) = checked.findings("outside-file")
    assert (finding["line"], finding["evidence"][0]) == (5, "Also at train.py:6.")


def test_a_secret_that_looks_like_our_own_words_or_numbers_is_hidden_and_changes_no_verdict(project):
    secrets = {"A": "pass", "B": "loss", "C": str(int(time.time()))[:4], "D": 'quo"t\u00e9d', "E": "deterministic"}
    script = f"import os, random\nrandom.seed(os.environ['D'])\nprint(os.environ['A'], os.environ['D'])\n{TRAINING}"
    checked = project.check(script, f"script: train.py\nsecrets: [{', '.join(secrets)}]", env=secrets)
    assert (checked.exit_code, checked.report["verdict"], checked.agreement("deterministic")) == (0, "pass", "bitwise")
    assert {log.read_text() for log in checked.out.glob("runs/*/*/log.txt")} == {"*** ***\n"}
    assert not [path for path in checked.out.rglob("*.jsonl") if "quo" in path.read_text()]


def test_cuda_numbers_the_gpus_as_nvml_does(project):
    assert project.run(None, "command: printenv CUDA_DEVICE_ORDER").log_tail == "PCI_BUS_ID"
