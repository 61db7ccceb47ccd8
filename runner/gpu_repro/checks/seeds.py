"""Does the seed change the run, how far do metrics spread over seeds, and which tolerance would cover the runs?"""

import itertools
import math
import statistics
from collections.abc import Callable, Mapping, Sequence

from gpu_repro.checks.interface import CaseContext, CaseFields, Check, Outcome
from gpu_repro.compare import seed_noise
from gpu_repro.compare.agreement import ComparedRuns
from gpu_repro.compare.difference import WRITTEN, Aspect
from gpu_repro.compare.metric_gaps import last_values, metric_names, spread_of
from gpu_repro.diagnose.rules import seed_ignored
from gpu_repro.model.enums import DECIDING_MODES, Agreement, Mode
from gpu_repro.model.report import SeedReport, SeedSpread
from gpu_repro.probe.protocol.record import Tensors
from gpu_repro.recording.process_record import Step
from gpu_repro.recording.run_folder import Recording, by_seed
from gpu_repro.spec.model import LOSS, Spec, Tolerance

ANY_SIZE = Tolerance(absolute=math.inf)
STEPS_SEEN = 1000  # a seed that has changed no batch by then is taken to change none

Digests = list[list[list[str]]]  # by process and step


class Seeds(Check):
    def run(self, case: CaseContext) -> Outcome:
        spec, compared = case.spec, case.compared
        findings = [finding for mode in DECIDING_MODES for finding in seed_ignored.findings_in(compared.usable(mode))]
        modes = [mode for mode in (spec.require, Mode.AS_WRITTEN) if compared.agreements[mode].level.was_compared]
        if not modes:
            return Outcome(findings)
        diverged = next((mode for mode in modes if compared.agreements[mode].level == Agreement.DIVERGED), None)
        fields = CaseFields(
            over_seeds=_seed_report(compared, modes[0], has_as_written=Mode.AS_WRITTEN in modes),
            suggested_tolerance=_covering_tolerance(spec, compared, diverged) if diverged else {},
        )
        return Outcome(findings, fields=fields)


def _seed_report(compared: ComparedRuns, mode: Mode, has_as_written: bool) -> SeedReport | None:
    """Describe how one mode's results vary with the seed. None with a single seed."""
    groups = by_seed(compared.runs[mode])
    if len(groups) < 2:
        return None
    metrics: dict[str, SeedSpread] = {}
    for name in compared.agreements[mode].metrics:
        each_seed = last_values(name, compared.runs[mode])
        if each_seed and all(map(seed_noise.usable, each_seed)):
            as_written = last_values(name, compared.runs[Mode.AS_WRITTEN]) if has_as_written else []
            metrics[name] = seed_noise.spread_over([statistics.mean(values) for values in each_seed], as_written)
    moves_weights = _seed_changes(groups, lambda step: step.digests(Tensors.INITIAL))
    return SeedReport(mode, moves_weights, _seed_changes(groups, lambda step: step.data), metrics)


def _seed_changes(groups: Mapping[int, Sequence[Recording]], part: Callable[[Step], list[str]]) -> bool | None:
    """Whether that part of a step changes with the seed. None if we did not see it, or if it changes by itself."""

    def digests(recording: Recording) -> Digests:
        trainers = (process for process in recording.main_trainers if not process.pooled)
        return [list(map(part, itertools.islice(process.steps(), STEPS_SEEN))) for process in trainers]

    (first, *repeats), *other_seeds = groups.values()
    ours = digests(first)
    if not any(map(any, ours)) or any(_differ(ours, digests(repeat)) for repeat in repeats):
        return None
    return any(_differ(ours, digests(recordings[0])) for recordings in other_seeds)


def _differ(one: Digests, other: Digests) -> bool:
    for ours, theirs in zip(one, other, strict=False):
        # A seed may also change the number of steps, and a run's last entry is its state at exit.
        shared = min(len(ours), len(theirs)) - 1
        if ours[:shared] != theirs[:shared]:
            return True
    return False


def _covering_tolerance(spec: Spec, compared: ComparedRuns, mode: Mode) -> dict[str, float]:
    """Suggest an absolute tolerance for each metric of a mode that diverged. Empty where none would make it pass."""
    recordings = compared.runs[mode]
    groups = by_seed(recordings).values()
    comparison = compared.agreements[mode].comparison
    if comparison.inputs or any(difference.part == Aspect.FILE for difference in comparison.differences):
        return {}
    if (first := comparison.first) and first.part in WRITTEN and first.name not in recordings[0].readings:
        return {}
    tolerance = {}
    for name in metric_names(spec, recordings):
        spreads = [spread_of(name, repeats, ANY_SIZE) for repeats in groups]
        if not all(spread and spread.covered and seed_noise.usable([spread.delta]) for spread in spreads):
            return {}
        if gap := max(spread.delta for spread in spreads if spread):
            tolerance[name] = seed_noise.covering_tolerance(gap, len(spec.seeds), spec.repeats)
    nameable = {LOSS, *(metric.name for metric in spec.metrics)}  # a spec's `tolerance` takes no others
    return tolerance if tolerance.keys() <= nameable else {}
