"""The statistics of step times, on made-up timings whose truth is known."""

import math
import random
from array import array
from types import SimpleNamespace

import pytest

from gpu_repro.checks.cost.check import TOO_UNEVEN, _samples_per_step, _timing
from gpu_repro.checks.cost.timing_notes import has_kernels
from gpu_repro.model.enums import Mode
from gpu_repro.probe.protocol.settings import Intervention
from gpu_repro.recording.process_record import StepSeries
from gpu_repro.timing import between_processes, within_process
from gpu_repro.timing.measure import Timer
from gpu_repro.timing.schedules import Setting, schedule_for
from gpu_repro.util.student_t import t_critical

SETTINGS = [Setting(name, Intervention()) for name in ("plain", "same", "slow")]


def series(times, aside=()):
    return StepSeries(milliseconds=array("d", times), aside=array("b", [step in aside for step in range(len(times))]))


def recording(steps, run=None, budget=900, on_gpu=True):
    return SimpleNamespace(
        ok=True,
        has_steps=True,
        stopped=False,
        on_gpu=on_gpu,
        seconds=20,
        exit=SimpleNamespace(clock=100),
        run=run or SimpleNamespace(case=None, seed=1),
        trainer=SimpleNamespace(series=steps, step_count=len(steps.milliseconds), unit=None),
        request=SimpleNamespace(spec=SimpleNamespace(warmup=5, replacements=False, budget=budget)),
        gpu_log=SimpleNamespace(samples=[SimpleNamespace(utilisation=1.0)]),
    )


def timings(**settings):
    return between_processes.estimate({name: list(map(recording, runs)) for name, runs in settings.items()}, 5)


def switching(plain, schedule, slow=1.1, aside=()):
    """Make a timing run from the step times that the script has as written."""
    factors = (slow if (one := schedule.setting_at(step)) and one.name == "slow" else 1 for step in range(len(plain)))
    times = [ms * factor for ms, factor in zip(plain, factors, strict=True)]
    return recording(series(times, aside), SimpleNamespace(schedule=schedule))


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
    assert sum((cost := trial.cost("b", "a")[0]).low <= 1 <= cost.high for trial in trials) >= 188
    assert sum(trial.cost("c", "a")[0].low > 1 for trial in trials) >= 180


def test_quiet_settings_do_not_narrow_the_interval_of_a_noisy_one():
    rng, covered = random.Random(4), 0
    for _ in range(300):
        noise = {"written": 0.1, "deterministic": 0.002, "lean": 0.002}
        found = timings(
            **{name: [series([rng.lognormvariate(2, noise[name])] * 9) for _ in range(6)] for name in noise}
        )
        cost, _ = found.cost("lean", "written")
        covered += cost.low <= 1 <= cost.high
    assert covered >= 276


@pytest.mark.parametrize("cycle", [[10, 30], [10, 10, 10, 10, 70], [5] * 15 + [80]])
def test_uneven_steps_count_in_whole_cycles(cycle):
    rng = random.Random(1)

    def run(heavy):
        times = [ms * (heavy if ms == max(cycle) else 1) * rng.uniform(0.99, 1.01) for ms in cycle * 40][:67]
        return series([math.nan if step in (11, 24) else ms for step, ms in enumerate(times)])

    found = timings(plain=[run(1), run(1)], slow=[run(2), run(2)])
    assert found.ms["plain"] == pytest.approx(sum(cycle) / len(cycle), rel=0.01)
    assert found.cost("slow", "plain")[0].ratio == pytest.approx(1 + max(cycle) / sum(cycle), rel=0.01)


def test_warm_up_compiling_and_evaluation_are_left_out():
    times = [500] * 5 + [10] * 45
    times[20], times[30], times[40] = 4000, 25, 25
    assert timings(plain=[series(times, aside=(30, 40))] * 2).ms["plain"] == pytest.approx(10)


def test_processes_that_disagree_give_a_wide_interval():
    cost, _ = timings(a=[series([10] * 20), series([13] * 20)], b=[series([14] * 20), series([10] * 20)]).cost("b", "a")
    assert cost.low < 0.6 and cost.high > 1.6


@pytest.mark.parametrize(("steps", "widest"), [(40, 0.06), (400, 0.03)])
def test_one_switching_process_covers_the_truth_whatever_its_own_luck(steps, widest):
    rng, costs = random.Random(2), []
    for trial in range(200):
        plain = noisy(rng, rng.uniform(10, 20), steps)
        found = within_process.estimate(
            [switching(plain.milliseconds, schedule_for(SETTINGS, recording(plain), trial))]
        )
        costs.append([found.cost(name, "plain")[0] for name in ("same", "slow")])
    assert sum(same.low <= 1 <= same.high for same, _ in costs) >= 190
    assert sum(slow.low <= 1.1 <= slow.high for _, slow in costs) >= 190
    assert sorted((same.high - same.low) / 2 for same, _ in costs)[100] < widest


@pytest.mark.parametrize("cycle", [[10, 30], [10, 10, 10, 10, 70]])
def test_a_cycle_of_uneven_steps_favours_no_setting(cycle):
    plain = cycle * (300 // len(cycle))
    found = within_process.estimate([switching(plain, schedule_for(SETTINGS, recording(series(plain)), 0))])
    assert found.ms["plain"] == pytest.approx(sum(cycle) / len(cycle), rel=0.02)
    assert found.cost("slow", "plain")[0].ratio == pytest.approx(1.1, abs=0.01)


@pytest.mark.parametrize("every", [2, 3, 4, 6, 8])
def test_an_evaluation_that_falls_in_every_round_leaves_a_cost(every):
    plain = [10, 13] * 20  # the first step of each block is unlike the second, so only the second is timed
    schedule = schedule_for([SETTINGS[0], SETTINGS[2]], recording(series(plain)), 0)
    found = within_process.estimate([switching(plain, schedule, aside=range(0, 40, every))])
    assert found.cost("slow", "plain")[0].ratio == pytest.approx(1.1, abs=0.01)


@pytest.mark.parametrize(
    ("noise", "options", "fewest", "most"),
    [(0.002, {}, 1, 1), (0.04, {}, 2, 8), (0.3, {}, 8, 8), (0.3, {"budget": 30}, 1, 1), (0.3, {"on_gpu": False}, 1, 1)],
)
def test_timing_runs_are_added_until_the_interval_is_narrow_or_the_budget_says_no(noise, options, fewest, most):
    rng, started = random.Random(3), []

    def execute(runs):
        started.extend(runs)
        return [switching([10 * rng.lognormvariate(0, noise) for _ in range(40)], run.schedule) for run in runs]

    cost, _ = Timer(recording(series([10] * 40), **options), execute).in_one_process(SETTINGS).cost("slow", "plain")
    assert fewest <= len(started) <= most
    assert (cost.high - cost.low <= 0.06) == (noise < 0.1)


def test_runs_that_wait_beside_each_other_use_the_budget_once():
    rng, started = random.Random(5), []

    def execute(runs):
        started.extend(runs)
        return [recording(series([rng.uniform(5, 20)] * 40), run) for run in runs]

    settings = [Setting(mode, Intervention(), mode) for mode in Mode]
    Timer(recording(series([10] * 40), budget=150), execute).in_separate_processes(settings)
    assert len(started) == 3 * 6  # three batches of 20 s each


@pytest.mark.parametrize(("rows", "usual"), [([16, 8, 8, 8], 8), ([8, 0, 0, 0], 2), ([0] * 4, 0)])
def test_samples_count_once_with_a_loader_that_fetches_ahead_and_with_several_optimizers(rows, usual):
    steps = series([10] * 8)
    steps.rows.extend(rows * 2)
    trainer = SimpleNamespace(series=steps, step_count=8, role=SimpleNamespace(rank=None))
    assert _samples_per_step(SimpleNamespace(trainer=trainer, main_trainers=[trainer]), range(8)) == usual


def test_an_interval_that_says_nothing_is_not_given_as_a_cost():
    found = timings(**{Mode.AS_WRITTEN: [series([1] * 20), series([9] * 20)], Mode.LEAN: [series([5] * 20)] * 2})
    assert _timing(Mode.LEAN, [recording(series([5] * 20))], found, None) == {"inconclusive": TOO_UNEVEN}


def test_too_few_steps_start_no_run_and_the_reason_says_how_many_are_needed():
    found = Timer(recording(series([10] * 22)), execute=None).in_one_process(SETTINGS)
    assert found.cost("slow", "plain") == (None, "timing needs 23 steps, and the script takes 22")


@pytest.mark.parametrize(
    ("built", "capability", "runs"),
    [("sm_80 sm_86", (8, 9), True), ("sm_86 compute_90", (8, 0), False), ("sm_90a", (9, 0), True),
     ("sm_90 sm_100a", (10, 3), False), ("sm_90 compute_90", (12, 0), False), ("sm_120", (12, 1), True)],
)  # fmt: skip
def test_which_builds_have_kernels_for_a_gpu(built, capability, runs):
    assert has_kernels(built.split(), *capability) == runs


@pytest.mark.parametrize("on_gpu", [True, False])
def test_slow_first_steps_of_blocks_count_only_on_a_cpu(on_gpu):
    schedule = schedule_for(SETTINGS, recording(series([10] * 40)), 0)
    firsts = {schedule.steps_of(block)[0] for block in range(len(schedule.order))}
    timed = within_process.typical_times(series([12 if step in firsts else 10 for step in range(40)]), schedule, on_gpu)
    assert bool(firsts & timed.keys()) != on_gpu
