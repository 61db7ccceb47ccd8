"""Try our kernels for the ops that strict mode refuses or misses, and offer them as the fix."""

from collections.abc import Sequence
from dataclasses import replace

from gpu_repro.analysis.agreement import agreement_of
from gpu_repro.analysis.card import on_gpu
from gpu_repro.analysis.confirmed import INSTALL, replacements_in
from gpu_repro.analysis.cost import measure
from gpu_repro.analysis.evidence import Evidence
from gpu_repro.analysis.verdict import allowance_for
from gpu_repro.diagnose import ops, refusals
from gpu_repro.diagnose.lab import Execute
from gpu_repro.modes import AS_WRITTEN, DETERMINISTIC, LEAN
from gpu_repro.plan import runs_of
from gpu_repro.replacements.catalog import COVERED
from gpu_repro.report.model import BITWISE, Finding, Fix
from gpu_repro.report.wording import cost_text
from gpu_repro.spec.model import Spec

ADVICE = "Use our deterministic kernel for it: add this to the spec, and train with `gpu-repro exec`"
KEY = ("replacements: true",)


def offer_replacements(spec: Spec, evidence: Evidence, allowed_ops: Sequence[str], execute: Execute) -> list[Finding]:
    """All the findings, some of them with a better fix."""
    if spec.replacements:
        used = replacements_in(evidence.compared[DETERMINISTIC])
        return [_with_install(finding) if used else finding for finding in evidence.findings]
    covered = [finding for finding in evidence.findings if _is_covered(spec, finding)]
    if not covered:
        return list(evidence.findings)
    mode = LEAN if any(map(on_gpu, evidence.compared[AS_WRITTEN])) else DETERMINISTIC
    runs = [
        run
        if run.mode == AS_WRITTEN
        else replace(run, changes=replace(run.changes, replacements=True, allowed_ops=tuple(allowed_ops)))
        for run in runs_of(replace(spec, seeds=spec.seeds[:1]), evidence.case, (AS_WRITTEN, mode))
    ]
    results = execute([replace(run, purpose="try our kernels") for run in runs])
    by_mode = {name: [result for result in results if result.run.mode == name] for name in (AS_WRITTEN, mode)}
    if not replacements_in(by_mode[mode]):
        return list(evidence.findings)
    if agreement_of(spec, by_mode[mode]).level == BITWISE:
        cost, _ = measure(by_mode, spec.warmup).cost(mode, AS_WRITTEN)
        price = f". With it, {mode} mode cost {cost_text(cost)}" if cost else ""
        fix = Fix(f"{ADVICE}{price}.", KEY, spec.repeats)
    else:
        fix = Fix(f"{ADVICE}. That alone did not give identical runs.", KEY)
    return [replace(finding, fix=fix) if finding in covered else finding for finding in evidence.findings]


def _is_covered(spec: Spec, finding: Finding) -> bool:
    left_by_strict = finding.code == refusals.CODE or ops.SURVIVES in finding.evidence
    return left_by_strict and finding.op in COVERED and not allowance_for(finding.code, finding.op, spec.allow)


def _with_install(finding: Finding) -> Finding:
    """The runs that confirmed strict mode had our kernels too."""
    if finding.fix is None or ops.STRICT_LINE not in finding.fix.lines:
        return finding
    return replace(finding, fix=replace(finding.fix, lines=(*finding.fix.lines, *INSTALL)))
