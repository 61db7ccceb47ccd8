"""All the follow-up findings of one case, with their severities."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpu_repro.analysis import observed
from gpu_repro.analysis.evidence import Evidence
from gpu_repro.analysis.trouble import trouble_with
from gpu_repro.diagnose import hashes, portability, refusals
from gpu_repro.diagnose.investigation import Investigation
from gpu_repro.diagnose.lab import Cause, Execute, Lab, Setup, baseline_of, confirm
from gpu_repro.diagnose.locate import unexplained
from gpu_repro.diagnose.unstepped import UnsteppedInvestigation
from gpu_repro.modes import AS_WRITTEN, DETERMINISTIC, changes_for
from gpu_repro.report.model import BITWISE, COMPARED, DIVERGED, ERROR, WARNING, WITHIN_TOLERANCE, Finding
from gpu_repro.results import Result
from gpu_repro.spec.model import Spec

NOW_AND_THEN = "The follow-up runs did not show why, so its source may act only now and then."


def diagnose(spec: Spec, evidence: Evidence, execute: Execute) -> Iterator[Finding]:
    """It starts no run for a script whose runs agree, stay finite and list no directory."""
    every = [result for results in evidence.compared.values() for result in results]
    yield from portability.outside_files(every)
    planned = _sound_runs(spec, evidence)
    if evidence.modes[spec.require].level == ERROR or not any(planned.values()):
        yield from observed.flags_overridden(evidence.compared[DETERMINISTIC], {}, 0)
        return
    sound = [*planned[AS_WRITTEN], *planned[DETERMINISTIC]]
    lab = Lab(sound[0].run, execute)
    kind = Investigation if all(result.trainers for result in sound) else UnsteppedInvestigation
    investigation = kind(lab, _strict_setup(spec, evidence), planned, spec.repeats)
    investigation.run()

    refused = {
        (finding.op, finding.file, finding.line) for finding in evidence.findings if finding.code == refusals.CODE
    }
    for cause in investigation.causes:
        finding = replace(cause.finding, severity=_severity(spec, evidence, cause))
        if (finding.op, finding.file, finding.line) not in refused:  # that finding says that it differs
            yield confirm(finding, spec.repeats) if investigation.confirmed and cause.fix else finding
    required = evidence.modes[spec.require]
    explained = refused or any(_severity(spec, evidence, cause) == ERROR for cause in investigation.causes)
    if required.level == DIVERGED and not explained and required.comparison.first:
        yield unexplained(required.comparison.first, ERROR, (NOW_AND_THEN,))
    held = investigation.confirmed.flags if investigation.confirmed else {}
    yield from observed.flags_overridden(evidence.compared[DETERMINISTIC], held, spec.repeats)
    yield from observed.late_variables(every, any(c.finding.code == hashes.CODE for c in investigation.causes))

    baseline = investigation.baseline
    if baseline is None and planned[AS_WRITTEN]:
        baseline = baseline_of(Setup(AS_WRITTEN, planned[AS_WRITTEN][0].run.changes), planned[AS_WRITTEN])
    if baseline is not None:
        yield from portability.listing_order(lab, baseline)


def _sound_runs(spec: Spec, evidence: Evidence) -> dict[str, Sequence[Result]]:
    """The runs of the seed with the most to explain."""
    broken = (r.run.seed for r in evidence.compared[DETERMINISTIC] if any(p.non_finite for p in r.trainers))
    seeds = [evidence.modes[spec.require].seed, *(mode.seed for mode in evidence.modes.values()), *broken]
    seed = next((seed for seed in seeds if seed is not None), spec.seeds[0])
    return {
        mode: [r for r in results if r.run.seed == seed and not trouble_with(r)]
        if evidence.modes[mode].level in COMPARED
        else []
        for mode, results in evidence.compared.items()
    }


def _strict_setup(spec: Spec, evidence: Evidence) -> Setup:
    """The nearest to deterministic mode in which the script runs."""
    changes = changes_for(DETERMINISTIC, spec.env)
    if evidence.modes[DETERMINISTIC].level == ERROR:
        return Setup(AS_WRITTEN, replace(changes, flags={}))
    return Setup(DETERMINISTIC, replace(changes, permit_refused=bool(evidence.findings)))


def _severity(spec: Spec, evidence: Evidence, cause: Cause) -> str:
    """An error if it breaks the required mode."""
    level = evidence.modes[spec.require].level
    if cause.finding.code == "listing-order" or level == WITHIN_TOLERANCE:
        return WARNING
    if cause.finding.code == "uninitialized-memory" and level == BITWISE:
        breaks = any(p.non_finite for result in evidence.compared[spec.require] for p in result.trainers)
    elif spec.require == AS_WRITTEN:
        breaks = level == DIVERGED or cause.survives_strict  # if its runs agreed, that was luck
    else:
        breaks = cause.survives_strict
    return ERROR if breaks else WARNING
