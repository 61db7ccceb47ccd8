"""The statistics of step times, on made-up timings whose truth is known."""

import math
import random
from array import array

import pytest

from gpu_repro.checks.cost.timing_notes import has_kernels
from gpu_repro.compare.speed import Timings
from gpu_repro.compare.step_times import run_times, timed_steps
from gpu_repro.recording.process_record import StepSeries
from gpu_repro.util.student_t import t_critical


def series(times, aside=()):
    return StepSeries(milliseconds=array("d", times), aside=array("b", [step in aside for step in range(len(times))]))


def timings(**settings):
    runs = [run for found in settings.values() for run in found]
    times = iter(run_times(runs, timed_steps(runs, 5)))
    return Timings({name: {1: [next(times) for _ in found]} for name, found in settings.items()})


def noisy(rng, ms, steps=50):
    """Make step times with noise for the whole process, a slow drift, and a few outliers."""
    level, drift, times = rng.gauss(0, 0.01), 0, []
    for _ in range(steps):
        drift = 0.8 * drift + rng.gauss(0, 0.01)
        times.append(ms * math.exp(level + drift) * (3 if rng.random() < 0.03 else 1))
    return series(times)


@pytest.mark.parametrize(("freedom", "tabled"), [(1, 12.706), (2, 4.303), (3, 3.182), (10, 2.228), (99, 1.984)])
def test_critical_values_match_the_tables(freedom, tabled):
    assert t_critical(freedom) == pytest.approx(tabled, abs=1e-3)


def test_the_interval_covers_the_truth_and_shows_a_tenth():
    rng = random.Random(0)
    trials = [
        timings(**{name: [noisy(rng, ms), noisy(rng, ms)] for name, ms in zip("abc", (10, 10, 11), strict=True)})
        for _ in range(200)
    ]
    assert sum((cost := trial.interval("b", "a")).low <= 1 <= cost.high for trial in trials) >= 188
    assert sum(trial.interval("c", "a").low > 1 for trial in trials) >= 180


@pytest.mark.parametrize("cycle", [[10, 30], [10, 10, 10, 10, 70], [5] * 15 + [80]])
def test_uneven_steps_count_in_whole_cycles(cycle):
    rng = random.Random(1)

    def run(heavy):
        times = [ms * (heavy if ms == max(cycle) else 1) * rng.uniform(0.99, 1.01) for ms in cycle * 40][:67]
        return series([math.nan if step in (11, 24) else ms for step, ms in enumerate(times)])

    found = timings(plain=[run(1), run(1)], slow=[run(2), run(2)])
    assert found.ms("plain") == pytest.approx(sum(cycle) / len(cycle), rel=0.01)
    assert found.interval("slow", "plain").ratio == pytest.approx(1 + max(cycle) / sum(cycle), rel=0.01)


def test_warm_up_compiling_and_evaluation_are_left_out():
    times = [500] * 5 + [10] * 45
    times[20], times[30], times[40] = 4000, 25, 25
    assert timings(plain=[series(times, aside=(30, 40))] * 2).ms("plain") == pytest.approx(10)


def test_runs_that_disagree_give_no_number():
    found = timings(a=[series([10] * 20), series([13] * 20)], b=[series([14] * 20), series([10] * 20)])
    cost, why = found.cost("b", "a")
    assert cost is None
    assert "vary too much" in why


def test_a_wide_interval_still_decides_a_limit_that_all_of_it_exceeds():
    found = timings(a=[series([10] * 20), series([12] * 20)], b=[series([90] * 20), series([108] * 20)])
    assert found.cost("b", "a")[0] is found.cost("b", "a", limit=6)[0] is None
    assert found.cost("b", "a", limit=0.5)[0].low > 1.5


@pytest.mark.parametrize(
    ("built", "capability", "runs"),
    [("sm_80 sm_86", (8, 9), True), ("sm_86 compute_90", (8, 0), False), ("sm_90a", (9, 0), True),
     ("sm_90 sm_100a", (10, 3), False), ("sm_90 compute_90", (12, 0), False), ("sm_120", (12, 1), True)],
)  # fmt: skip
def test_which_builds_have_kernels_for_a_gpu(built, capability, runs):
    assert has_kernels(built.split(), *capability) == runs
