"""Runs that start together: they run freely, never seed in one clock second, and go alone when they must."""

import contextlib
import itertools
import textwrap
import threading
import time
import uuid

import psutil
import pytest

from faults import TOGETHER, both_ways, spec_of
from gpu_repro.execute.scheduling import gpu_locks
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
time.sleep(2)
"""


def test_compared_runs_never_read_the_same_second_as_they_start(project):
    project.write("train.py", CLOCK)
    recordings = project.run_together(project.spec("script: train.py\nmetrics: {t: {pattern: 'late (\\d+)'}}"), 3)
    assert recordings[1].processes[0].started < recordings[0].exit.clock, "they did not overlap"
    for readings in zip(*(recording.log_tail.splitlines() for recording in recordings), strict=True):
        assert len(set(readings)) == 3


def test_no_compared_run_is_paused(project):
    training = TRAINING.replace("range(10)", "range(20)")  # longer than one run can lag in starting up
    project.write("train.py", training + "    import time; time.sleep(0.3); print(time.time())\n")
    spec = project.spec()
    with project.executor(spec) as executor:  # with two seeds, neither is repeated for seeding beside the other
        planned = [Run(cases_of(spec)[0], "as-written", seed, "run", Intervention(), None) for seed in (1, 2)]
        runs = sorted(list(map(float, recording.log_tail.split())) for recording in executor.execute(planned))
    assert runs[1][0] < runs[0][-1], "they did not overlap"
    assert max(later - earlier for times in runs for earlier, later in itertools.pairwise(times)) < 1.2


def test_no_overlap_starts_one_run_at_a_time_and_gives_the_same_verdict(project):
    project.write("train.py", "import time\nprint('x=1', time.time())\ntime.sleep(0.5)\nprint(time.time())")
    project.write("gpu-repro.yml", spec_of(TOGETHER))
    overlaps = {}
    for options in ((), ("--no-overlap",)):
        checked = project.cli("check", *options)
        assert checked.exit_code == 0, checked.stdout
        logs = [(checked.out / run["folder"] / "log.txt").read_text() for run in checked.case["runs"]]
        spans = sorted(tuple(map(float, log.split()[1:])) for log in logs)
        overlaps[options] = any(later[0] < earlier[1] for earlier, later in itertools.pairwise(spans))
    assert overlaps == {(): True, ("--no-overlap",): False}


def test_a_run_that_also_fails_alone_does_not_make_the_rest_serial(project, capsys):
    project.write("train.py", "import os\nassert os.environ['GPU_REPRO_SEED'] == '1'\nprint('x=1')")
    spec = project.spec(spec_of(TOGETHER))
    runs = [Run(cases_of(spec)[0], mode, seed, "run", Intervention(), None) for seed, mode in enumerate(DECIDING_MODES)]
    with project.executor(spec) as executor:
        assert [recording.ok for recording in executor.execute(runs)] == [False, True]
    assert "one run at a time" not in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "own_port", "overlaps"),
    [("", "", True), ("--master-port=29517", "", True), ("--standalone", "", True), ("", "29518", False)],
)
def test_launchers_overlap_unless_the_ranks_choose_their_own_port(project, capsys, options, own_port, overlaps):
    script = f"""
        import os, torch.distributed as dist
        if {own_port!r}:
            os.environ["MASTER_PORT"] = {own_port!r}
            del os.environ["TORCHELASTIC_USE_AGENT_STORE"]
        dist.init_process_group("gloo")
        dist.barrier()
    """
    project.write("train.py", textwrap.dedent(script) + TRAINING)
    spec = project.spec(f"command: torchrun --nproc-per-node=2 --local-addr=127.0.0.1 {options} train.py")
    first, second = project.run_together(spec, 2)
    assert (first.ok, second.ok, len(first.trainers)) == (True, True, 2)
    assert (second.processes[0].started < first.exit.clock) == overlaps
    assert ("one run at a time" not in capsys.readouterr().err) == overlaps


@pytest.mark.parametrize(
    ("hazard", "reason"),
    [
        ("open(OUTSIDE, 'a').write('x')", "outside its copy"),
        ("import fcntl, os; fcntl.flock(os.open(OUTSIDE, os.O_CREAT), fcntl.LOCK_EX)", "outside its copy"),
        ("import socket, time; (s := socket.socket(1)).bind(chr(0) + OUTSIDE[-99:]); time.sleep(0.5)", "failed beside"),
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
    whole_runs = 4 + checked.stderr.count("repeating a run")  # on a busy machine, two may end within one second
    assert outside.read_text() in ("", "x" * whole_runs), "the first start left nothing behind"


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


def test_a_gpu_goes_to_whoever_waited_for_it_and_the_wait_is_announced_once(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(gpu_locks, "FOLDER", str(tmp_path))
    order, is_waiting = [], threading.Event()

    def pause():
        is_waiting.set()
        time.sleep(0.05)

    def check(name, held):
        held.enter_context(gpu_locks.gpus_locked(["GPU-a"], Progress(), pause))
        order.append(name)

    def other_check():
        with contextlib.ExitStack() as held:
            check("other", held)

    with contextlib.ExitStack() as held:
        check("first case", held)
        (other := threading.Thread(target=other_check)).start()
        assert is_waiting.wait(10)
        time.sleep(0.3)
        assert capsys.readouterr().err.count("waiting for another check") == 1
    with contextlib.ExitStack() as held:
        check("second case", held)
    other.join()
    assert order == ["first case", "other", "second case"]


def test_cases_are_spread_over_gpus_of_one_model(project, monkeypatch):
    gpus = [Gpu(index, f"GPU-{index}", name, None) for index, name in enumerate(["A", "A", "B", "A", "A", "A"])]
    monkeypatch.setattr("gpu_repro.gpu.devices.all_gpus", lambda: gpus)
    monkeypatch.setattr(selection, "all_gpus", lambda: gpus)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    matrix = "command: ls {n}\nmatrix: {n: [1, 2, 3]}\n"
    assert selection.gpu_groups_for(project.spec(matrix), None) == [(f"GPU-{index}",) for index in (0, 1, 3, 4, 5)]
    assert selection.gpu_groups_for(project.spec(matrix + "gpus_per_run: 2"), None) == [
        ("GPU-0", "GPU-1"),
        ("GPU-4", "GPU-5"),
    ]
    assert selection.gpu_groups_for(project.spec(matrix), "4,2,1") == [("GPU-4",), ("GPU-1",)]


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


@pytest.mark.parametrize("use", ["random.seed(now); time.sleep(2 * first)", "pass"], ids=["seen", "unseen"])
def test_a_run_that_catches_up_and_seeds_in_the_same_second_is_repeated(project, tmp_path, capsys, use):
    # The first run waits for the second, as it might for a slow disk.
    script = f"""
        import os, random, time
        os.mkdir(f"{tmp_path}/run-{{os.getpid()}}")
        arrived = lambda: sum(name.startswith("run-") for name in os.listdir("{tmp_path}"))
        first = arrived() == 1
        while arrived() < 2:
            time.sleep(0.01)
        last = max(entry.stat().st_mtime for entry in os.scandir("{tmp_path}") if entry.name.startswith("run-"))
        time.sleep(max(int(last) + 1.2 - time.time(), 0))
        now = int(time.time())
        {use}
        print(f"x={{now}}")
    """
    project.write("train.py", script)
    assert len({recording.log_tail for recording in project.run_together(project.spec(spec_of(TOGETHER)), 2)}) == 2
    assert "seeded within a second" in capsys.readouterr().err


def test_a_script_that_freezes_its_clock_does_not_wait_for_ever(project):
    project.write("train.py", "import random, time\ntime.time = lambda: 0.0\nrandom.seed(1)\nprint('x=1')")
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
        import contextlib, fcntl, os, time
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(os.open({str(tmp_path / "lock")!r}, os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
            print("x=1")
            time.sleep(2)
    """
    project.write("train.py", script)
    assert [recording.log_tail for recording in project.run_together(project.spec(spec_of(TOGETHER)), 2)] == ["x=1"] * 2


def test_a_time_limit_that_passes_while_runs_start_up_does_not_make_them_agree(project, capsys):
    # It stands for a limit that sharing has used up after one step, whatever the load.
    beside_others = "json.load(open(os.environ['GPU_REPRO_PROBE']))['shares']"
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


def test_a_script_that_must_run_alone_is_tried_together_in_only_one_case(project, tmp_path):
    script = f"open({str(tmp_path / 'shared.txt')!r}, 'w').close()\nprint('x=1')"
    checked = project.check(script, "script: train.py\nmatrix: {n: [1, 2]}\nmetrics: {x: {pattern: 'x=(.)'}}")
    assert (checked.exit_code, checked.stderr.count("starting again")) == (0, 1)
