"""What the runs of a case say about its seeds, and which tolerance would cover them."""

import itertools
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from gpu_repro.checks.evidence import Evidence
from gpu_repro.compare import seed_noise
from gpu_repro.compare.agreement import by_seed
from gpu_repro.compare.metric_gaps import metric_names, spread_of
from gpu_repro.compare.saved_results import differing_files
from gpu_repro.model.codes import SCRIPT_FAULTS
from gpu_repro.model.enums import Agreement, Mode
from gpu_repro.model.report import CaseReport, SeedReport, SeedSpread
from gpu_repro.recording.process_record import Step
from gpu_repro.recording.run_folder import Recording
from gpu_repro.spec.model import LOSS, Spec, Tolerance

ANY_SIZE = Tolerance(absolute=math.inf)
STEPS_SEEN = 1000  # a seed that has moved no batch by then is taken to move none


def with_noise(case: CaseReport, spec: Spec, evidence: Evidence) -> CaseReport:
    sound = [mode for mode in (spec.require, Mode.AS_WRITTEN) if evidence.modes[mode].level.was_compared]
    if not sound:
        return case
    over_seeds = _seed_report(evidence, sound[0], Mode.AS_WRITTEN in sound)
    return replace(case, over_seeds=over_seeds, suggested_tolerance=_tolerance(case, spec, evidence, sound))


def last_values(name: str, results: Sequence[Recording]) -> list[Sequence[float]]:
    """Of each run, by seed. Empty if a run lacks the metric."""
    spreads = [spread_of(name, repeats, Tolerance()) for repeats in by_seed(results).values()]
    return [spread.last_values for spread in spreads if spread] if all(spreads) else []


def _seed_report(evidence: Evidence, mode: Mode, has_as_written: bool) -> SeedReport | None:
    results = evidence.compared[mode]
    groups = by_seed(results)
    if len(groups) < 2:
        return None
    metrics: dict[str, SeedSpread] = {}
    for name in evidence.modes[mode].metrics:
        runs = last_values(name, results)
        if runs and all(map(seed_noise.usable, runs)):
            as_written = last_values(name, evidence.compared[Mode.AS_WRITTEN]) if has_as_written else []
            metrics[name] = seed_noise.spread_over([statistics.mean(values) for values in runs], as_written)
    weights, data = _moves(groups, lambda step: step.digests("initial")), _moves(groups, lambda step: step.data)
    return SeedReport(mode, weights, data, metrics)


def _moves(groups: Mapping[int, Sequence[Recording]], part: Callable[[Step], list[str]]) -> bool | None:
    """None if we did not see that part, or if it moves even while the seed stays."""

    def seen(result: Recording) -> list[list[list[str]]]:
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
    mode = next((mode for mode in sound if evidence.modes[mode].level == Agreement.DIVERGED), None)
    if mode is None or evidence.modes[mode].comparison.inputs or any(f.code in SCRIPT_FAULTS for f in case.findings):
        return {}
    results, gaps = evidence.compared[mode], {}
    groups = by_seed(results).values()
    if any(any(differing_files(first, other)) for first, *others in groups for other in others):
        return {}
    for name in metric_names(spec, results):
        spreads = [spread_of(name, repeats, ANY_SIZE) for repeats in groups]
        if not all(spread and spread.covered and seed_noise.usable([spread.delta]) for spread in spreads):
            return {}
        if gap := max(spread.delta for spread in spreads if spread):
            gaps[name] = seed_noise.covering_tolerance(gap, len(spec.seeds), spec.repeats)
    return gaps if gaps.keys() <= {LOSS, *(metric.name for metric in spec.metrics)} else {}  # a spec names no others
