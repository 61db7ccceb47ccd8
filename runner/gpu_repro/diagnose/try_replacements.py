"""Try our kernels for the ops that strict mode refuses or misses, and offer them as the fix."""

from collections.abc import Sequence
from dataclasses import replace

from gpu_repro.compare.agreement import ComparedRuns, agreement_of
from gpu_repro.diagnose.experiments import Execute
from gpu_repro.diagnose.rule import Cause
from gpu_repro.errors import Unfinished
from gpu_repro.model.enums import Agreement, Mode
from gpu_repro.model.finding import Finding, Fix, Language
from gpu_repro.plan.runs import runs_of
from gpu_repro.probe.protocol.events import ReplacementUsed
from gpu_repro.probe.protocol.settings import Intervention
from gpu_repro.recording.run_folder import events_in
from gpu_repro.replacements.catalog import COVERED
from gpu_repro.spec.allowed_findings import allowance_for
from gpu_repro.spec.model import Spec
from gpu_repro.timing.measure import Timer
from gpu_repro.timing.schedules import Setting

ADVICE = "Use our deterministic kernel for it: add this to the spec, and train with `gpu-repro exec`"
SPEC_LINE = "replacements: true"


def offer_replacements(spec: Spec, compared: ComparedRuns, causes: Sequence[Cause], execute: Execute) -> list[Finding]:
    """Return the causes' findings, with our kernels as the fix for those that they cover."""
    findings = [cause.finding for cause in causes]
    if spec.replacements:
        return findings
    covered = [cause.finding for cause in causes if _is_covered(spec, cause)]
    fix = _try_kernels(spec, compared, execute) if covered else None
    return [replace(finding, fix=fix) if fix and finding in covered else finding for finding in findings]


def _is_covered(spec: Spec, cause: Cause) -> bool:
    return cause.survives_strict and cause.finding.op in COVERED and not allowance_for(cause.finding, spec.allow)


def _try_kernels(spec: Spec, compared: ComparedRuns, execute: Execute) -> Fix | None:
    """Run one seed with our kernels, and time them if the runs agree. None if none of them was used."""
    as_written = compared.usable(Mode.AS_WRITTEN)
    mode = Mode.LEAN if any(recording.on_gpu for recording in as_written) else Mode.DETERMINISTIC
    kernels = Intervention(replacements=True, allowed_ops=compared.allowed_ops)
    planned = runs_of(replace(spec, seeds=spec.seeds[:1]), compared.runs[Mode.AS_WRITTEN][0].run.case, (mode,))
    try:
        recordings = execute([replace(run.plus(kernels), purpose="try our kernels") for run in planned])
    except Unfinished:
        return None
    if not events_in(recordings, ReplacementUsed):
        return None
    if agreement_of(spec, recordings).level != Agreement.BITWISE:
        return Fix(f"{ADVICE}. That alone did not give identical runs.", (SPEC_LINE,), language=Language.YAML)
    settings = [Setting(Mode.AS_WRITTEN, Intervention()), Setting(mode, recordings[0].run.intervention, mode)]
    cost, _ = Timer(recordings[0], execute, most_repeats=4).in_fewest_processes(settings).cost(mode, Mode.AS_WRITTEN)
    price = f". With it, {mode} mode cost {cost}" if cost else ""
    return Fix(f"{ADVICE}{price}.", (SPEC_LINE,), spec.repeats, Language.YAML)
