"""Runs that start together: they take turns, never share a clock second, and go alone when they must."""

import fcntl
import itertools
import math
import threading
import uuid

import pytest

from gpu_repro.execute import gpus, locks
from gpu_repro.execute.cards import Card
from gpu_repro.execute.lanes import spread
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
    results = project.run_together(project.spec("script: train.py\nmetrics: {t: {pattern: 'late (\\d+)'}}"), 3)
    assert results[0].seconds > 2, "they did not overlap"
    for readings in zip(*(result.log_tail.splitlines() for result in results), strict=True):
        assert len(set(readings)) == 3


def test_timed_steps_run_one_at_a_time_in_turns_and_a_second_apart(project):
    body = "    import time; began = time.time(); time.sleep(0.02); print(began, time.time())\n"
    project.write("train.py", TRAINING.replace("range(10)", "range(40)") + body)
    results = project.run_together(project.spec(), 2)
    spans = [[tuple(map(float, line.split())) for line in result.log_tail.splitlines()] for result in results]
    ordered = sorted((*span, run) for run, found in enumerate(spans) for span in found)
    assert all(earlier[1] <= later[0] for earlier, later in itertools.pairwise(ordered))
    assert all(int(a[1]) < int(b[0]) for a, b in zip(*spans, strict=True))
    untimed = [[math.isnan(ms) for ms in result.trainers[0].curves.milliseconds] for result in results]
    assert untimed[0] == untimed[1]
    assert 6 <= sum(untimed[0]) <= 12, "the warm-up, and the first step of each turn"
    assert all(ms < 200 for result in results for ms in result.trainers[0].curves.milliseconds if ms > 0)


@pytest.mark.parametrize(
    ("hazard", "reason"),
    [
        ("open(OUTSIDE, 'a').write('x')", "outside its copy"),
        ("import fcntl, os; fcntl.flock(os.open(OUTSIDE, os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)", "failed beside"),
    ],
    ids=["a shared file", "a failure"],
)
def test_runs_that_would_disturb_each_other_start_again_alone(project, tmp_path, hazard, reason):
    outside = tmp_path / "outside"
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
    curves = project.run(TRAINING.replace("range(10)", "range(14)") + body).trainers[0].curves
    assert [step for step, aside in enumerate(curves.aside) if aside] == [2, 4, 6, 8, 10, 12]
    assert max(ms for ms in curves.milliseconds if ms > 0) < 100
    assert set(curves.rows) == {8}


def test_a_lock_goes_to_whoever_waited_first(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "FOLDER", str(tmp_path))
    card = [f"GPU-{uuid.uuid4()}"]
    ours, theirs = locks.CardLock(card, "turn"), locks.CardLock(card, "turn")
    assert (ours.try_take(), theirs.try_take()) == (True, False)
    ours.release()
    assert (ours.try_take(), theirs.try_take()) == (False, True)
    ours.release(), theirs.release()
    assert ours.try_take(fcntl.LOCK_SH) and theirs.try_take(fcntl.LOCK_SH)
    assert not locks.CardLock(card, "turn").try_take()


def test_cases_are_spread_over_cards_of_one_model(project, monkeypatch):
    cards = [Card(index, f"GPU-{index}", name, None) for index, name in enumerate(["A", "A", "B", "A", "A", "A"])]
    monkeypatch.setattr("gpu_repro.execute.cards.all_cards", lambda: cards)
    monkeypatch.setattr(gpus, "all_cards", lambda: cards)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    matrix = "command: ls {n}\nmatrix: {n: [1, 2, 3]}\n"
    assert gpus.lanes_for(project.spec(matrix), None) == [("0",), ("1",), ("3",), ("4",), ("5",)]
    assert gpus.lanes_for(project.spec(matrix + "gpus_per_run: 2"), None) == [("0", "1"), ("4", "5")]
    assert gpus.lanes_for(project.spec(matrix), "4,2,1") == [("4",), ("1",)]


def test_all_runs_of_a_case_stay_on_one_card(project):
    script = "import os\nprint('card', os.environ['CUDA_VISIBLE_DEVICES'])"
    spec = "script: train.py\nmatrix: {n: [1, 2]}\nmetrics: {card: {pattern: 'card (\\d)'}}"
    checked = project.check(script, spec, env={"CUDA_VISIBLE_DEVICES": "6,7"})
    assert checked.exit_code == 0, checked.stdout
    assert {case["modes"]["as-written"]["metrics"]["card"]["seed_mean"] for case in checked.report["cases"]} == {6, 7}


def test_a_failure_in_one_lane_stops_the_others():
    stop, started = threading.Event(), []

    def work(job, lane):
        started.append(job)
        if job == 1:
            raise OSError("full")
        assert stop.wait(10)

    with pytest.raises(OSError, match="full"):
        spread(range(5), "ab", work, stop)
    assert sorted(started) == [0, 1]
