"""Try our kernels for the ops that strict mode refuses or misses, and offer them as the fix."""

from collections.abc import Sequence
from dataclasses import replace

from gpu_repro.checks.cost.cheapest_mode import INSTALL, replacements_in
from gpu_repro.checks.cost.gpu_activity import on_gpu
from gpu_repro.checks.evidence import Evidence
from gpu_repro.compare.agreement import agreement_of
from gpu_repro.compare.speed import measure
from gpu_repro.diagnose.experiments import Execute
from gpu_repro.diagnose.rules import nondeterministic_op, refused_op
from gpu_repro.model.enums import Agreement, Mode
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.plan.runs import runs_of
from gpu_repro.replacements.catalog import COVERED
from gpu_repro.report.verdict import allowance_for
from gpu_repro.spec.model import Spec

ADVICE = "Use our deterministic kernel for it: add this to the spec, and train with `gpu-repro exec`"
KEY = ("replacements: true",)


def offer_replacements(spec: Spec, evidence: Evidence, allowed_ops: Sequence[str], execute: Execute) -> list[Finding]:
    """All the findings, some of them with a better fix."""
    if spec.replacements:
        used = replacements_in(evidence.compared[Mode.DETERMINISTIC])
        return [_with_install(finding) if used else finding for finding in evidence.findings]
    covered = [finding for finding in evidence.findings if _is_covered(spec, finding)]
    if not covered:
        return list(evidence.findings)
    mode = Mode.LEAN if any(map(on_gpu, evidence.compared[Mode.AS_WRITTEN])) else Mode.DETERMINISTIC
    runs = [
        run
        if run.mode == Mode.AS_WRITTEN
        else replace(run, changes=replace(run.changes, replacements=True, allowed_ops=tuple(allowed_ops)))
        for run in runs_of(replace(spec, seeds=spec.seeds[:1]), evidence.case, (Mode.AS_WRITTEN, mode))
    ]
    results = execute([replace(run, purpose="try our kernels") for run in runs])
    by_mode = {name: [result for result in results if result.run.mode == name] for name in (Mode.AS_WRITTEN, mode)}
    if not replacements_in(by_mode[mode]):
        return list(evidence.findings)
    if agreement_of(spec, by_mode[mode]).level == Agreement.BITWISE:
        cost, _ = measure(by_mode, spec.warmup).cost(mode, Mode.AS_WRITTEN)
        price = f". With it, {mode} mode cost {cost}" if cost else ""
        fix = Fix(f"{ADVICE}{price}.", KEY, spec.repeats)
    else:
        fix = Fix(f"{ADVICE}. That alone did not give identical runs.", KEY)
    return [replace(finding, fix=fix) if finding in covered else finding for finding in evidence.findings]


def _is_covered(spec: Spec, finding: Finding) -> bool:
    left_by_strict = finding.code == refused_op.CODE or nondeterministic_op.SURVIVES in finding.evidence
    return left_by_strict and finding.op in COVERED and not allowance_for(finding.code, finding.op, spec.allow)


def _with_install(finding: Finding) -> Finding:
    """The runs that confirmed strict mode had our kernels too."""
    if finding.fix is None or nondeterministic_op.STRICT_LINE not in finding.fix.lines:
        return finding
    return replace(finding, fix=replace(finding.fix, lines=(*finding.fix.lines, *INSTALL)))
