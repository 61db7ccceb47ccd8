"""Runs that start together: they take turns, never share a clock second, and go alone when they must."""

import fcntl
import itertools
import math
import threading
import uuid

import psutil
import pytest

from faults import TOGETHER, both_ways, spec_of
from gpu_repro.execute.overlap import gpu_locks, time_slicing
from gpu_repro.gpu import selection
from gpu_repro.gpu.devices import Gpu
from gpu_repro.gpu.pool import spread
from gpu_repro.model.enums import DECIDING_MODES
from gpu_repro.plan.runs import Run, cases_of
from gpu_repro.probe.protocol.settings import Intervention
from gpu_repro.util.progress import Progress
from helpers import TRAINING

# No torch: what is tested here is how runs start, and each would take seconds to import it.
CLOCK = """
import time
print("early", int(time.time()))
import colorsys
time.sleep(0.3)
import wave
print("late", int(time.time()))
"""


def test_compared_runs_never_read_the_same_second_as_they_start(project):
    project.write("train.py", CLOCK)
    recordings = project.run_together(project.spec("script: train.py\nmetrics: {t: {pattern: 'late (\\d+)'}}"), 3)
    assert recordings[0].seconds > 2, "they did not overlap"
    for readings in zip(*(recording.log_tail.splitlines() for recording in recordings), strict=True):
        assert len(set(readings)) == 3


def test_timed_steps_run_one_at_a_time_in_turns_and_a_second_apart(project):
    body = "    import time; began = time.time(); time.sleep(0.02); print(began, time.time())\n"
    project.write("train.py", TRAINING.replace("range(10)", "range(40)") + body)
    recordings = project.run_together(project.spec(), 2)
    spans = [[tuple(map(float, line.split())) for line in recording.log_tail.splitlines()] for recording in recordings]
    ordered = sorted((*span, run) for run, found in enumerate(spans) for span in found)
    assert all(earlier[1] <= later[0] for earlier, later in itertools.pairwise(ordered))
    assert all(int(a[1]) < int(b[0]) for a, b in zip(*spans, strict=True))
    untimed = [[math.isnan(ms) for ms in recording.trainer.series.milliseconds] for recording in recordings]
    assert untimed[0] == untimed[1]
    assert 6 <= sum(untimed[0]) <= 12, "the warm-up, and the first step of each turn"
    assert all(ms < 200 for recording in recordings for ms in recording.trainer.series.milliseconds if ms > 0)


def test_a_leader_stays_a_round_ahead_so_that_a_short_last_round_waits_for_no_second(project):
    body = "    import time; print(time.time()); time.sleep(0.25 * (step > 2))\n"
    project.write("train.py", TRAINING.replace("range(10)", "range(16)") + body)
    recordings = project.run_together(project.spec(), 2)
    leader, follower = ([float(line) for line in recording.log_tail.splitlines()] for recording in recordings)
    assert follower[6] < leader[-1], "they took turns"
    assert sum(moment > leader[-1] for moment in follower) > time_slicing.FEWEST_TICKS


@pytest.mark.parametrize(
    ("hazard", "reason"),
    [
        ("open(OUTSIDE, 'a').write('x')", "outside its copy"),
        ("import fcntl, os; fcntl.flock(os.open(OUTSIDE, os.O_CREAT), fcntl.LOCK_EX)", "outside its copy"),
        ("import socket; (port := socket.socket(socket.AF_UNIX)).bind(chr(0) + OUTSIDE[-99:])", "failed beside"),
    ],
    ids=["a shared file", "a lock file", "a failure"],
)
def test_runs_that_would_disturb_each_other_start_again_alone(project, tmp_path, hazard, reason):
    outside = tmp_path / "outside"
    outside.touch()
    spec = "script: train.py\nmetrics: {x: {pattern: 'x=(\\d)'}}"
    checked = project.check(f"OUTSIDE = {str(outside)!r}\n{hazard}\nprint('x=1')", spec)
    assert checked.exit_code == 0, checked.stdout
    assert reason in checked.stderr
    assert len(checked.case["runs"]) == len(list(checked.out.glob("runs/case-1/*"))) == 4
    assert outside.read_text() in ("", "xxxx"), "the first start left nothing behind"


def test_evaluating_and_saving_are_no_part_of_a_step(project):
    body = """
    if step % 4 == 3:
        import time
        with torch.no_grad():
            model.eval()(torch.ones(4))
        time.sleep(0.1)
        model.train()
    if step % 4 == 1:
        torch.save(model.state_dict(), "model.pt")
"""
    series = project.run(TRAINING.replace("range(10)", "range(14)") + body).trainer.series
    assert [step for step, aside in enumerate(series.aside) if aside] == [2, 4, 6, 8, 10, 12]
    assert max(ms for ms in series.milliseconds if ms > 0) < 100
    assert set(series.rows) == {8}


def test_a_lock_goes_to_whoever_waited_first(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_locks, "FOLDER", str(tmp_path))
    uuids = [f"GPU-{uuid.uuid4()}"]
    ours, theirs = gpu_locks.GpuLock(uuids, "turn", Progress()), gpu_locks.GpuLock(uuids, "turn", Progress())
    assert (ours.try_take(), theirs.try_take()) == (True, False)
    ours.release()
    assert (ours.try_take(), theirs.try_take()) == (False, True)
    ours.release(), theirs.release()
    assert ours.try_take(fcntl.LOCK_SH) and theirs.try_take(fcntl.LOCK_SH)
    assert not gpu_locks.GpuLock(uuids, "turn", Progress()).try_take()


def test_cases_are_spread_over_gpus_of_one_model(project, monkeypatch):
    gpus = [Gpu(index, f"GPU-{index}", name, None) for index, name in enumerate(["A", "A", "B", "A", "A", "A"])]
    monkeypatch.setattr("gpu_repro.gpu.devices.all_gpus", lambda: gpus)
    monkeypatch.setattr(selection, "all_gpus", lambda: gpus)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    matrix = "command: ls {n}\nmatrix: {n: [1, 2, 3]}\n"
    assert selection.gpu_groups_for(project.spec(matrix), None) == [("0",), ("1",), ("3",), ("4",), ("5",)]
    assert selection.gpu_groups_for(project.spec(matrix + "gpus_per_run: 2"), None) == [("0", "1"), ("4", "5")]
    assert selection.gpu_groups_for(project.spec(matrix), "4,2,1") == [("4",), ("1",)]


def test_all_runs_of_a_case_stay_on_one_gpu(project):
    script = "import os\nprint('gpu', os.environ['CUDA_VISIBLE_DEVICES'])"
    spec = "script: train.py\nmatrix: {n: [1, 2]}\nmetrics: {gpu: {pattern: 'gpu (\\d)'}}"
    checked = project.check(script, spec, env={"CUDA_VISIBLE_DEVICES": "6,7"})
    assert checked.exit_code == 0, checked.stdout
    assert {case["modes"]["as-written"]["metrics"]["gpu"]["seed_mean"] for case in checked.report["cases"]} == {6, 7}


def test_a_failure_on_one_group_of_gpus_stops_the_others():
    stop, started = threading.Event(), []

    def work(job, gpus):
        started.append(job)
        if job == 1:
            raise OSError("full")
        assert stop.wait(10)

    with pytest.raises(OSError, match="full"):
        spread(range(5), "ab", work, stop)
    assert sorted(started) == [0, 1]


@both_ways
def test_no_way_of_reading_the_clock_gives_two_runs_one_seed(project, way):
    readings = "import colorsys\nprint(int(time.time()), round(time.time()), time.strftime('%S'))\n"
    project.write("train.py", f"import time\ntime.sleep(0.6 - time.time() % 1 + (time.time() % 1 > 0.6))\n{readings}")
    recordings = project.run_together(project.spec(spec_of(way)), 3)
    assert [len(set(seeds)) for seeds in zip(*(r.log_tail.split() for r in recordings), strict=True)] == [3, 3, 3]


def test_runs_that_took_one_seed_from_the_clock_all_the_same_start_again(project, tmp_path, capsys):
    # Both get the first one's reading, as they might in a thread of their own.
    script = f"""
        import contextlib, os, random, time
        with contextlib.suppress(FileExistsError):
            os.symlink(str(int(time.time())), {str(tmp_path / "second")!r})
        random.seed(int(os.readlink({str(tmp_path / "second")!r})))
    """
    project.write("train.py", script)
    project.run_together(project.spec(spec_of(TOGETHER)), 2)
    assert "one seed from the clock" in capsys.readouterr().err


@pytest.mark.slow
def test_a_script_that_freezes_its_clock_does_not_wait_for_ever(project, monkeypatch):
    monkeypatch.setattr(time_slicing, "STUCK_SECONDS", 2)
    project.write("train.py", "import time\ntime.time = lambda: 0.0\nimport colorsys\nprint('x=1')")
    assert [recording.log_tail for recording in project.run_together(project.spec(spec_of(TOGETHER)), 2)] == ["x=1"] * 2


@pytest.mark.parametrize("place", ["/dev/shm", "TMPDIR"])
def test_a_shared_folder_for_temporary_files_is_not_taken_for_a_runs_own(project, tmp_path, place):
    name = f"{tmp_path if place == 'TMPDIR' else place}/{uuid.uuid4()}"
    script = f"""
        import os, time
        with open({name!r}, "w") as file:
            file.write(str(os.getpid()))
        import colorsys
        time.sleep(1.2)
        print(open({name!r}).read() == str(os.getpid()))
        os.unlink({name!r})
    """
    project.write("train.py", script)
    spec = project.spec(spec_of(TOGETHER, env={"TMPDIR": str(tmp_path)} if place == "TMPDIR" else {}))
    with project.executor(spec) as executor:
        recordings = executor.execute(
            [Run(cases_of(spec)[0], mode, 1, "run", Intervention(), None) for mode in DECIDING_MODES]
        )
    assert [recording.log_tail for recording in recordings] == ["True", "True"]


def test_a_result_lost_beside_other_runs_is_not_blamed_on_the_script(project, tmp_path):
    script = f"""
        import contextlib, fcntl, os
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(os.open({str(tmp_path / "lock")!r}, os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
            print("x=1")
    """
    project.write("train.py", script)
    assert [recording.log_tail for recording in project.run_together(project.spec(spec_of(TOGETHER)), 2)] == ["x=1"] * 2


def test_a_run_that_cannot_write_its_trail_is_not_changed_by_that(project):
    script = """
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        try:
            import colorsys
        except Exception:
            colorsys = None
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        print(colorsys is not None)
    """
    assert project.run(script, spec_of(TOGETHER)).log_tail == "True"


@pytest.mark.slow
def test_a_time_limit_that_passes_between_turns_does_not_make_runs_agree(project, capsys):
    # It passes in the first pause, whatever the load: a step on its own takes a small part of a second.
    body = """
    if step > 2 and time.monotonic() - began > 0.5:
        break
    began = time.monotonic()
"""
    project.write("train.py", "import time" + TRAINING + body)
    recordings = project.run_together(project.spec(), 2)
    assert "wall-clock limit" in capsys.readouterr().err
    assert [recording.step_count for recording in recordings] == [10, 10]


def test_a_time_limit_that_passes_while_runs_warm_up_does_not_make_them_agree(project, capsys):
    # It stands for a limit that waiting has used up after one step, whatever the load.
    beside_others = "json.load(open(os.environ['GPU_REPRO_PROBE']))['group_size'] > 1"
    project.write("train.py", f"import json, os{TRAINING}    if {beside_others}: break")
    recordings = project.run_together(project.spec(), 2)
    assert "wall-clock limit" in capsys.readouterr().err
    assert [recording.step_count for recording in recordings] == [10, 10]


@pytest.mark.slow
@pytest.mark.parametrize("more", [0, 1], ids=["at once", "a step later"])
def test_a_script_that_trains_for_a_set_time_is_judged_alone(project, capsys, more):
    script = f"""
        import time, torch
        torch.manual_seed(0)
        model, began = torch.nn.Linear(4, 1), None
        while began is None or time.time() - began < 8:
            for _ in range({1 + more}):
                model(torch.randn(8, 4)).square().mean().backward()
            began = began or time.time()
    """
    project.write("train.py", script)
    recordings = project.run_together(project.spec(), 3)
    assert "wall-clock limit" in capsys.readouterr().err
    assert len({recording.step_count for recording in recordings}) > 1


@pytest.mark.slow
def test_a_script_that_happens_to_end_after_a_pause_goes_on_overlapping(project, capsys):
    project.write("train.py", TRAINING.replace("range(10)", "range(4)"))
    recordings = project.run_together(project.spec(), 2)
    progress = capsys.readouterr().err
    assert ("see where it ends alone" in progress, "starting again" in progress) == (True, False)
    assert sorted(project.root.parent.glob("out/runs/*/*")) == [
        project.root.parent / "out" / r.folder for r in recordings
    ]


def test_starting_again_keeps_other_peoples_files_and_no_descriptor(project, tmp_path):
    theirs = tmp_path / "out/runs/case-1/001-as-written-seed-1-run/notes.txt"
    theirs.parent.mkdir(parents=True)
    theirs.write_text("precious")
    project.write("train.py", "raise SystemExit(1)")
    spec, before = project.spec(spec_of(TOGETHER)), psutil.Process().num_fds()
    project.run_together(spec, 2)
    assert list(theirs.parent.iterdir()) == [theirs]
    assert psutil.Process().num_fds() <= before


def test_each_case_is_asked_whether_its_runs_may_overlap(project):
    project.write("train.py", "import sys\nprint(f'x={sys.argv[1]}')")
    project.write("start.sh", "python train.py $(date +%s)")
    spec = project.spec(spec_of({"command": "{program} start.sh"}, matrix={"program": ["python", "sh"]}))
    with project.executor(spec) as executor:
        recordings = executor.execute([Run(cases_of(spec)[1], "as-written", 1, "run", Intervention(), None)] * 3)
    assert len({recording.readings["x"].value for recording in recordings}) == 3


def test_a_long_wait_for_another_check_is_announced_once(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(gpu_locks, "FOLDER", str(tmp_path))
    monkeypatch.setattr(gpu_locks, "SILENT_SECONDS", 0.2)
    theirs, ours = (gpu_locks.GpuLock(["GPU-a"], "memory", Progress()) for _ in range(2))
    assert theirs.try_take()
    threading.Timer(1, theirs.release).start()
    with ours.held(threading.Event()):
        assert capsys.readouterr().err.count("waiting for another check") == 1


def test_a_script_that_must_run_alone_is_tried_together_in_only_one_case(project, tmp_path):
    script = f"open({str(tmp_path / 'shared.txt')!r}, 'w').close()\nprint('x=1')"
    checked = project.check(script, "script: train.py\nmatrix: {n: [1, 2]}\nmetrics: {x: {pattern: 'x=(.)'}}")
    assert (checked.exit_code, checked.stderr.count("starting again")) == (0, 1)
