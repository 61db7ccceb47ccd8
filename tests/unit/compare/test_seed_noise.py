"""The statistics over seeds, against SciPy's and against simulation, and on real runs."""

import math
import random
import re
from array import array

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from gpu_repro.checks.evidence import Evidence
from gpu_repro.checks.loss_curves import BUDGET, thinned
from gpu_repro.compare import seed_noise
from gpu_repro.compare.agreement import agreement_of
from gpu_repro.model.enums import DECIDING_MODES
from gpu_repro.report.build import case_report, whole_report
from gpu_repro.report.render.markdown import render_markdown
from gpu_repro.util.student_t import t_critical

SIDE = st.lists(st.integers(-1000, 1000).map(lambda n: n / 100), min_size=3, max_size=12, unique=True)


@pytest.mark.parametrize("freedom", [1, 2, 2.37, 5, 30.5, 1000, 250_000])
def test_critical_values(freedom):
    for confidence in (0.6, 0.95, 0.9999):
        assert t_critical(freedom, confidence) == pytest.approx(stats.t.ppf((1 + confidence) / 2, freedom), rel=1e-6)


@given(SIDE, SIDE, st.sampled_from([0, 3, 8]))
def test_a_change_is_judged_by_welchs_test(base, head, shift):
    head = [value + shift for value in head]
    change, welch = seed_noise.change_between(base, head), stats.ttest_ind(head, base, equal_var=False)
    interval = (change.head - change.base - change.noise, change.head - change.base + change.noise)
    assert interval == pytest.approx(tuple(welch.confidence_interval()), abs=1e-6)
    assert change.significant == (welch.pvalue < 0.05)


@pytest.mark.parametrize(
    ("base", "head"), [([1, 1.01], [9, 9.01]), ([1, 1.1, 1.2], [9]), ([1, 2, math.nan], [7, 8, 9]), ([], [])]
)
def test_too_few_seeds_are_never_significant(base, head):
    assert seed_noise.noise_between(base, head) == (None, None)


def test_a_metric_that_no_seed_moves_has_no_noise():
    assert seed_noise.noise_between([0.1] * 3, [0.1] * 3) == (0, False)
    assert seed_noise.spread_over([0.1] * 3, []).seeds_needed is None


def test_the_spread_over_seeds():
    runs = [[0.714, 0.733], [0.705, 0.709], [0.741, 0.728], [0.719, 0.722]]
    values = [sum(pair) / 2 for pair in runs]
    spread = seed_noise.spread_over(values, runs)
    assert spread.std == pytest.approx(stats.tstd(values))
    assert (spread.low, spread.high) == pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))
    assert 2 * spread.std**2 / spread.run_std**2 == pytest.approx(stats.f_oneway(*runs).statistic)
    assert stats.ttest_ind(values, [value + spread.noise for value in values]).pvalue == pytest.approx(0.05)
    assert spread.noise / 4 < spread.smaller <= spread.noise / 2


@pytest.mark.parametrize("size", [0.1, 0.3, 0.8, 1.1, 2])
def test_the_seeds_needed_give_a_power_of_80_percent(size):
    def power(count):
        return stats.nct.sf(stats.t.ppf(0.975, 2 * count - 2), 2 * count - 2, size * math.sqrt(count / 2))

    needed = seed_noise.seeds_to_see(size, 1.0)
    assert power(needed) > 0.795 and power(needed - 1) < 0.805


@pytest.mark.parametrize(("count", "repeats"), [(1, 2), (1, 3), (3, 2)])
def test_the_suggested_tolerance_covers_the_next_check_19_times_in_20(count, repeats):
    rng = random.Random(0)

    def largest_gap():
        return max(max(runs) - min(runs) for runs in ([rng.gauss(0, 1) for _ in range(repeats)] for _ in range(count)))

    assert (
        1880
        <= sum(largest_gap() <= seed_noise.covering_tolerance(largest_gap(), count, repeats) for _ in range(2000))
        < 2000
    )


@pytest.mark.parametrize(("steps", "cases"), [(100_000, 1), (500, 200), (3, 1)])
def test_thinned_curves_are_small_and_lose_no_gap(steps, cases):
    one = array("d", (1 / step for step in range(1, steps + 1)))
    other = array("d", one)
    other[steps // 2] += 1e-9
    curves = thinned({("as-written", 1): [one, other], ("deterministic", 1): [one, one]}, cases)
    assert curves.steps[-1] == steps and len(curves.steps) <= min(200, BUDGET / 4 / cases)
    (place,) = [index for index, gap in enumerate(curves.gaps["as-written"]) if gap]
    assert curves.steps[place - 1] < steps // 2 + 1 <= curves.steps[place] and not any(curves.gaps["deterministic"])


def test_a_curve_that_ends_early_or_is_not_finite_has_holes():
    curves = thinned({("as-written", 1): [[1.0, math.nan, 3.0], [1.0, 2.0]]}, 1)
    assert [curve.values for curve in curves.losses] == [(1, None, 3), (1, 2, None)]
    assert curves.gaps == {"as-written": (0, None, None)}


SEEDED_WEIGHTS = """
import os, torch
torch.manual_seed(int(os.environ["GPU_REPRO_SEED"]))
model = torch.nn.Linear(4, 1)
for batch in torch.arange(40.0).view(5, 2, 4):
    loss = model(batch).mean()
    loss.backward()
    print("value", loss.item())
"""


@pytest.mark.slow
def test_real_runs_show_what_the_seed_moves_and_leave_their_losses(project):
    project.write("train.py", SEEDED_WEIGHTS)
    spec = project.spec("script: train.py\nseeds: [1, 2]")
    with project.runner(spec) as run:
        results = [run(seed=seed) for seed in (1, 1, 2, 2)]
    agreements = dict.fromkeys(DECIDING_MODES, agreement_of(spec, results))
    evidence = Evidence(results[0].run.case, dict.fromkeys(DECIDING_MODES, results), agreements)
    case = case_report(spec, evidence, False, project.root)
    text = render_markdown(whole_report(spec, "", 1, [case], []))
    assert "The seed moves the initial weights, but not the data order." in text
    assert "2 seeds are too few" in text and "means nothing" not in text
    assert [curve.runs for curve in case.curves.losses] == [2] * 4 and not any(case.curves.gaps["as-written"])
    printed = [float(value) for value in re.findall("value (.+)", results[-1].log_tail)]
    assert case.curves.losses[1].values == pytest.approx(printed, rel=1e-4)
    assert case.over_seeds.metrics["loss"].values[1] == printed[-1]


@pytest.mark.slow
def test_the_suggested_tolerance_can_be_pasted_into_the_spec(project):
    # The wobble comes from a counter outside the project, so that the gaps are of one size in every check.
    script = f"""
        import fcntl, os
        seed = int(os.environ["GPU_REPRO_SEED"])
        with open("{project.root.parent}/count", "a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(".")
            file.flush()
            print("score", seed / 10 + os.fstat(file.fileno()).st_size * 1e-6)
    """
    spec = "script: train.py\nseeds: [1, 2, 3]\nmetrics: {'top-1: val': {pattern: 'score (.+)'}}\n"
    checked = project.check(script, spec)
    assert checked.exit_code == 1 and "under 0.23 means nothing" in checked.stdout and "small beside" in checked.stdout
    assert project.check(None, spec + re.search("`(tolerance: .+)`", checked.stdout)[1]).exit_code == 0
