"""What the runs of a case say about its seeds, and which tolerance would cover them."""

import itertools
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from gpu_repro.analysis import seeds
from gpu_repro.analysis.agreement import by_seed
from gpu_repro.analysis.evidence import Evidence
from gpu_repro.analysis.metrics import metric_names, spread_of
from gpu_repro.analysis.written import differing_files
from gpu_repro.modes import AS_WRITTEN
from gpu_repro.records import Step
from gpu_repro.report.model import COMPARED, DIVERGED, CaseReport, SeedReport, SeedSpread
from gpu_repro.results import Result
from gpu_repro.spec.model import LOSS, Spec, Tolerance

ANY_SIZE = Tolerance(absolute=math.inf)
STEPS_SEEN = 1000  # a seed that has moved no batch by then is taken to move none
# These are faults of the script, which a tolerance would only hide.
FAULTS = ("unseeded-rng", "hash-order", "data-order", "uninitialized-memory", "non-finite", "seed-ignored")


def with_noise(case: CaseReport, spec: Spec, evidence: Evidence) -> CaseReport:
    sound = [mode for mode in (spec.require, AS_WRITTEN) if evidence.modes[mode].level in COMPARED]
    if not sound:
        return case
    over_seeds = _seed_report(evidence, sound[0], AS_WRITTEN in sound)
    return replace(case, over_seeds=over_seeds, suggested_tolerance=_tolerance(case, spec, evidence, sound))


def last_values(name: str, results: Sequence[Result]) -> list[Sequence[float]]:
    """Of each run, by seed. Empty if a run lacks the metric."""
    spreads = [spread_of(name, repeats, Tolerance()) for repeats in by_seed(results).values()]
    return [spread.last_values for spread in spreads if spread] if all(spreads) else []


def _seed_report(evidence: Evidence, mode: str, has_as_written: bool) -> SeedReport | None:
    results = evidence.compared[mode]
    groups = by_seed(results)
    if len(groups) < 2:
        return None
    metrics: dict[str, SeedSpread] = {}
    for name in evidence.modes[mode].metrics:
        runs = last_values(name, results)
        if runs and all(map(seeds.usable, runs)):
            as_written = last_values(name, evidence.compared[AS_WRITTEN]) if has_as_written else []
            metrics[name] = seeds.spread_over([statistics.mean(values) for values in runs], as_written)
    weights, data = _moves(groups, lambda step: step.digests("initial")), _moves(groups, lambda step: step.data)
    return SeedReport(mode, weights, data, metrics)


def _moves(groups: Mapping[int, Sequence[Result]], part: Callable[[Step], list[str]]) -> bool | None:
    """None if we did not see that part, or if it moves even while the seed stays."""

    def seen(result: Result) -> list[list[list[str]]]:
        trainers = (process for process in result.leaders if not process.pooled)
        return [list(map(part, itertools.islice(process.steps(), STEPS_SEEN))) for process in trainers]

    def differ(one: list[list[list[str]]], other: list[list[list[str]]]) -> bool:
        # A seed may also change the number of steps, and a run's last entry is its state at exit.
        return any(a != b for x, y in zip(one, other, strict=False) for a, b in zip(x[:-1], y[:-1], strict=False))

    (first, *repeats), *others = groups.values()
    ours = seen(first)
    if not any(map(any, ours)) or any(differ(ours, seen(repeat)) for repeat in repeats):
        return None
    return any(differ(ours, seen(results[0])) for results in others)


def _tolerance(case: CaseReport, spec: Spec, evidence: Evidence, sound: Sequence[str]) -> dict[str, float]:
    """For the required mode if that diverged, and else for the runs as written. Empty where none would help."""
    mode = next((mode for mode in sound if evidence.modes[mode].level == DIVERGED), None)
    if mode is None or evidence.modes[mode].comparison.inputs or any(f.code in FAULTS for f in case.findings):
        return {}
    results, gaps = evidence.compared[mode], {}
    groups = by_seed(results).values()
    if any(any(differing_files(first, other)) for first, *others in groups for other in others):
        return {}
    for name in metric_names(spec, results):
        spreads = [spread_of(name, repeats, ANY_SIZE) for repeats in groups]
        if not all(spread and spread.covered and seeds.usable([spread.delta]) for spread in spreads):
            return {}
        if gap := max(spread.delta for spread in spreads if spread):
            gaps[name] = seeds.covering_tolerance(gap, len(spec.seeds), spec.repeats)
    return gaps if gaps.keys() <= {LOSS, *(metric.name for metric in spec.metrics)} else {}  # a spec names no others
