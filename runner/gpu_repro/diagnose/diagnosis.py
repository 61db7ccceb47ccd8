"""All the follow-up findings of one case, with their severities."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpu_repro.checks.evidence import Evidence
from gpu_repro.diagnose.experiments import Cause, Execute, Experiments, Setup, baseline_of, confirm
from gpu_repro.diagnose.rules import hash_order, listing_order, overridden_switch, refused_op
from gpu_repro.diagnose.rules.unexplained import unexplained
from gpu_repro.diagnose.search import Search
from gpu_repro.diagnose.search_without_steps import SearchWithoutSteps
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Agreement, Mode, Severity
from gpu_repro.model.finding import Finding
from gpu_repro.plan.modes import changes_for
from gpu_repro.recording.failure import trouble_with
from gpu_repro.recording.run_folder import Recording
from gpu_repro.spec.model import Spec

NOW_AND_THEN = "The follow-up runs did not show why, so its source may act only now and then."


def diagnose(spec: Spec, evidence: Evidence, execute: Execute) -> Iterator[Finding]:
    """It starts no run for a script whose runs agree, stay finite and list no directory."""
    every = [result for results in evidence.compared.values() for result in results]
    yield from listing_order.outside_files(every)
    planned = _sound_runs(spec, evidence)
    if evidence.modes[spec.require].level == Agreement.ERROR or not any(planned.values()):
        yield from overridden_switch.flags_overridden(evidence.compared[Mode.DETERMINISTIC], {}, 0)
        return
    sound = [*planned[Mode.AS_WRITTEN], *planned[Mode.DETERMINISTIC]]
    experiments = Experiments(sound[0].run, execute)
    kind = Search if all(result.trainers for result in sound) else SearchWithoutSteps
    search = kind(experiments, _strict_setup(spec, evidence), planned, spec.repeats)
    search.run()

    refused = {
        (finding.op, finding.file, finding.line) for finding in evidence.findings if finding.code == refused_op.CODE
    }
    for cause in search.causes:
        finding = replace(cause.finding, severity=_severity(spec, evidence, cause))
        if (finding.op, finding.file, finding.line) not in refused:  # that finding says that it differs
            yield confirm(finding, spec.repeats) if search.confirmed and cause.fix else finding
    required = evidence.modes[spec.require]
    explained = refused or any(_severity(spec, evidence, cause) == Severity.ERROR for cause in search.causes)
    if required.level == Agreement.DIVERGED and not explained and required.comparison.first:
        yield unexplained(required.comparison.first, Severity.ERROR, (NOW_AND_THEN,))
    held = search.confirmed.flags if search.confirmed else {}
    yield from overridden_switch.flags_overridden(evidence.compared[Mode.DETERMINISTIC], held, spec.repeats)
    yield from overridden_switch.late_variables(every, any(c.finding.code == hash_order.CODE for c in search.causes))

    baseline = search.baseline
    if baseline is None and planned[Mode.AS_WRITTEN]:
        baseline = baseline_of(
            Setup(Mode.AS_WRITTEN, planned[Mode.AS_WRITTEN][0].run.changes), planned[Mode.AS_WRITTEN]
        )
    if baseline is not None:
        yield from listing_order.listing_order(experiments, baseline)


def _sound_runs(spec: Spec, evidence: Evidence) -> dict[Mode, Sequence[Recording]]:
    """The runs of the seed with the most to explain."""
    broken = (r.run.seed for r in evidence.compared[Mode.DETERMINISTIC] if any(p.non_finite for p in r.trainers))
    seeds = [evidence.modes[spec.require].seed, *(mode.seed for mode in evidence.modes.values()), *broken]
    seed = next((seed for seed in seeds if seed is not None), spec.seeds[0])
    return {
        mode: [r for r in results if r.run.seed == seed and not trouble_with(r)]
        if evidence.modes[mode].level.was_compared
        else []
        for mode, results in evidence.compared.items()
    }


def _strict_setup(spec: Spec, evidence: Evidence) -> Setup:
    """The nearest to deterministic mode in which the script runs."""
    changes = changes_for(Mode.DETERMINISTIC, spec.env)
    if evidence.modes[Mode.DETERMINISTIC].level == Agreement.ERROR:
        return Setup(Mode.AS_WRITTEN, replace(changes, flags={}))
    return Setup(Mode.DETERMINISTIC, replace(changes, permit_refused=bool(evidence.findings)))


def _severity(spec: Spec, evidence: Evidence, cause: Cause) -> str:
    """An error if it breaks the required mode."""
    level = evidence.modes[spec.require].level
    if cause.finding.code == Code.LISTING_ORDER or level == Agreement.WITHIN_TOLERANCE:
        return Severity.WARNING
    if cause.finding.code == Code.UNINITIALIZED_MEMORY and level == Agreement.BITWISE:
        breaks = any(p.non_finite for result in evidence.compared[spec.require] for p in result.trainers)
    elif spec.require == Mode.AS_WRITTEN:
        breaks = level == Agreement.DIVERGED or cause.survives_strict  # if its runs agreed, that was luck
    else:
        breaks = cause.survives_strict
    return Severity.ERROR if breaks else Severity.WARNING
