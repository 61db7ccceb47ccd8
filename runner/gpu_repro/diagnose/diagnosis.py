"""Diagnose one case: run the search, and give each cause that it finds its severity and its part of the patch."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gpu_repro.compare.agreement import ComparedRuns, with_further_runs
from gpu_repro.diagnose.experiments import Execute, Experiments, Setup
from gpu_repro.diagnose.first_run import UnlikeRuns, difference_comes_back, find_unlike_runs
from gpu_repro.diagnose.patching import Attempt, Patcher, SourceOf
from gpu_repro.diagnose.rule import Cause
from gpu_repro.diagnose.rules import (
    all_rules,
    cache_dependent,
    late_variable,
    outside_file,
    overridden_switch,
    unexplained,
)
from gpu_repro.diagnose.rules.nondeterministic_op import COMPILED
from gpu_repro.diagnose.search import Search
from gpu_repro.errors import Unfinished
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import DECIDING_MODES, Agreement, Mode, Severity
from gpu_repro.model.report import NotCompared
from gpu_repro.plan.modes import intervention_for
from gpu_repro.probe.protocol.events import TracerFailed
from gpu_repro.probe.protocol.settings import Intervention
from gpu_repro.recording.run_folder import Recording, by_seed, events_in
from gpu_repro.spec.model import Spec

NOW_AND_THEN = "The follow-up runs did not show why, so its source may act only now and then."


@dataclass(frozen=True)
class Diagnosis:
    causes: list[Cause]
    # As written, only the first run differed, and so identical runs confirm no fix. None if we could not find out.
    one_off: bool | None = False
    patch: Attempt | None = None
    not_compared: Sequence[NotCompared] = ()
    tracer_faults: Sequence[TracerFailed] = ()
    revised: ComparedRuns | None = None  # if its runs showed that the compared ones had agreed by luck


def diagnose(
    spec: Spec, compared: ComparedRuns, execute: Execute, source_of: SourceOf, earlier: Sequence[Recording]
) -> Diagnosis:
    """Return all that explains the compared runs, refused ops included. `earlier` are all runs so far.

    It starts no run for a script whose runs all have the same bits, stay finite, list no directory and fill no cache.
    If runs cannot be made, it returns what it has.
    """
    every_run = [recording for mode in DECIDING_MODES for recording in compared.runs[mode]]
    causes = [Cause(finding, survives_strict=True) for finding in compared.refused]
    required = compared.agreements[spec.require].level
    unlike = None
    with contextlib.suppress(Unfinished):
        unlike = find_unlike_runs(spec, compared, execute)
    not_compared = [unlike] if isinstance(unlike, NotCompared) else []
    if isinstance(unlike, UnlikeRuns):
        tolerated = required == Agreement.WITHIN_TOLERANCE
        causes.append(
            Cause(outside_file.resumed(unlike) if unlike.resumed else cache_dependent.finding(unlike, tolerated))
        )
        if unlike.shared:  # experiments would find the files too, and get the blame for what those change
            return Diagnosis(causes)
    causes += map(Cause, outside_file.findings_in(every_run))
    overrides = list(overridden_switch.causes_in(compared.runs[Mode.DETERMINISTIC]))
    usable = _runs_to_explain(spec, compared)
    if required == Agreement.ERROR or not usable:
        return Diagnosis(causes + overrides)

    listings_of_refused = [recording for recording in earlier if recording.run.instruments.replay_ops]
    experiments = Experiments(usable[0].run, execute, [*usable, *listings_of_refused])
    patcher = Patcher(experiments, source_of, spec.repeats)
    search = Search(experiments, compared, _strictest_setup(spec, compared), patcher, all_rules())
    one_off: bool | None = None if _only_as_written_diverges(compared) else False  # until the search has ended
    finished = False
    with contextlib.suppress(Unfinished):
        search.run()
        one_off = _is_one_off(compared, search, execute)
        finished = True
    if one_off:
        search.causes, search.patch = [cause for cause in search.causes if not cause.only_by_fix], None
    revised = with_further_runs(spec, compared, experiments.made)
    found = [*_with_severities(spec, revised or compared, search.causes, finished), *overrides]
    patch = search.patch
    causes += [replace(one, finding=patch.settle(one)) if patch else patcher.with_failed_fixes(one) for one in found]
    hash_matters = any(cause.finding.code == Code.HASH_ORDER and cause.control for cause in search.causes)
    causes += map(Cause, late_variable.findings_in(every_run, hash_matters))
    return Diagnosis(causes, one_off, search.patch, not_compared, events_in(experiments.made, TracerFailed), revised)


def _only_as_written_diverges(compared: ComparedRuns) -> bool:
    written, deterministic = (compared.agreements[mode] for mode in (Mode.AS_WRITTEN, Mode.DETERMINISTIC))
    return written.seed is not None and not deterministic.comparison.first


def _is_one_off(compared: ComparedRuns, search: Search, execute: Execute) -> bool:
    """Whether runs differed as written, and no other mode, experiment or repeat shows that again."""
    seed = compared.agreements[Mode.AS_WRITTEN].seed
    if seed is None or not _only_as_written_diverges(compared):
        return False
    for cause in search.causes:
        if cause.survives_strict or (cause.finding.code != Code.UNEXPLAINED and not cause.only_by_fix):
            return False
    return not difference_comes_back(by_seed(compared.runs[Mode.AS_WRITTEN])[seed], execute)


def _with_severities(spec: Spec, compared: ComparedRuns, causes: Sequence[Cause], finished: bool) -> Iterator[Cause]:
    """Once the search is finished, runs that diverge always have an error."""
    refused = {(finding.op, finding.site) for finding in compared.refused}
    explained = bool(refused) or not finished
    for cause in causes:
        finding = replace(cause.finding, severity=_severity(spec, compared, cause))
        explained |= finding.severity == Severity.ERROR
        if (
            (finding.op or "").removesuffix(COMPILED),
            finding.site,
        ) not in refused:  # a refused op's own finding says that it differs
            yield replace(cause, finding=finding)
    required = compared.agreements[spec.require]
    if required.level == Agreement.DIVERGED and not explained and required.comparison.first:
        yield Cause(replace(unexplained.finding(required.comparison.first, [NOW_AND_THEN]), severity=Severity.ERROR))


def _runs_to_explain(spec: Spec, compared: ComparedRuns) -> list[Recording]:
    """Choose one seed, where possible one whose runs diverge or become NaN, and return its usable runs."""
    diverging = [compared.agreements[mode].seed for mode in (spec.require, *DECIDING_MODES)]
    non_finite = [recording.run.seed for recording in compared.runs[Mode.DETERMINISTIC] if recording.non_finite]
    seed = next((seed for seed in (*diverging, *non_finite) if seed is not None), spec.seeds[0])
    modes = [mode for mode in DECIDING_MODES if compared.agreements[mode].level.was_compared]
    return [recording for mode in modes for recording in by_seed(compared.usable(mode)).get(seed, [])]


def _strictest_setup(spec: Spec, compared: ComparedRuns) -> Setup:
    """The nearest to deterministic mode in which the script runs."""
    intervention = intervention_for(Mode.DETERMINISTIC, spec.env)
    if compared.agreements[Mode.DETERMINISTIC].level == Agreement.ERROR:
        return Setup(Mode.AS_WRITTEN, Intervention(variables=intervention.variables))
    return Setup(Mode.DETERMINISTIC, intervention | Intervention(permit_refused=bool(compared.refused)))


def _severity(spec: Spec, compared: ComparedRuns, cause: Cause) -> Severity:
    """A cause is an error if it breaks the required mode, and else a warning."""
    level = compared.agreements[spec.require].level
    if cause.finding.code == Code.LISTING_ORDER or level == Agreement.WITHIN_TOLERANCE:
        return Severity.WARNING
    if cause.finding.code == Code.UNINITIALIZED_MEMORY and level == Agreement.BITWISE:
        breaks = any(recording.non_finite for recording in compared.runs[spec.require])
    elif spec.require == Mode.AS_WRITTEN:
        breaks = level == Agreement.DIVERGED or cause.survives_strict  # if its runs agreed, that was luck
    else:
        breaks = cause.survives_strict
    return Severity.ERROR if breaks else Severity.WARNING
