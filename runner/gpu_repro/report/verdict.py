"""From agreement and findings to a case's verdict and its sentence."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from gpu_repro.compare.agreement import RunsAgreement
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Agreement, Mode, Severity, Verdict
from gpu_repro.model.finding import Finding, Problem
from gpu_repro.spec.model import Allowance


def allowance_for(code: str, op: str | None, allow: Sequence[Allowance]) -> Allowance | None:
    def bare(name: str) -> str:
        return name.rpartition("::")[2].strip("_")

    return next((a for a in allow if a.finding == code and (a.op is None or bare(a.op) == bare(op or ""))), None)


def settle(findings: Iterable[Finding], allow: Sequence[Allowance]) -> tuple[Finding, ...]:
    """One finding for each code, op and line, the gravest first, with allowed ones turned into notes."""
    unique: dict[object, Finding] = {}
    for finding in sorted(findings, key=_gravity):
        if allowance := allowance_for(finding.code, finding.op, allow):
            finding = replace(finding, severity=Severity.NOTE, allowed=allowance.reason)
        unique.setdefault((finding.code, finding.op, finding.file, finding.line), finding)
    return tuple(sorted(unique.values(), key=_gravity))


def _gravity(finding: Finding) -> int:
    return finding.severity.rank


def case_verdict(required: RunsAgreement, findings: Sequence[Finding], problems: Sequence[Problem]) -> str:
    if any(problem.severity == Severity.ERROR for problem in problems):
        return Verdict.ERROR
    if required.level in (Agreement.DIVERGED, Agreement.REFUSED) or any(
        finding.severity == Severity.ERROR for finding in findings
    ):
        return Verdict.FAIL
    return Verdict.PASS if required.level.agrees else Verdict.ERROR


def summary(verdict: Verdict, require: Mode, modes: Mapping[Mode, RunsAgreement], findings: Sequence[Finding]) -> str:
    """Made of our own words and numbers only, so that it can be a heading."""
    required = modes[require]
    where = "in deterministic mode" if require == Mode.DETERMINISTIC else "as written"
    if verdict == Verdict.ERROR:
        return "Could not check."
    if required.level == Agreement.REFUSED:
        count = sum(f.code == Code.NO_DETERMINISTIC_KERNEL and not f.allowed for f in findings)
        return f"Not reproducible: strict mode refuses {'an op' if count < 2 else f'ops in {count} places'}."
    if required.level == Agreement.DIVERGED:
        return f"Not reproducible {where}: {_parting(required)}."
    if verdict == Verdict.FAIL:
        codes = dict.fromkeys(finding.code for finding in findings if finding.severity == Severity.ERROR)
        return f"The runs agree {where}, but the check fails: {', '.join(codes)}."
    how = "Reproducible" if required.level == Agreement.BITWISE else "Reproducible within tolerance"
    written = modes[Mode.AS_WRITTEN]
    if require == Mode.AS_WRITTEN:
        return f"{how} as written."
    held = ", with a switch held against the script" if any(f.code == Code.FLAG_OVERRIDDEN for f in findings) else ""
    if required.level == written.level == Agreement.BITWISE:
        return f"Reproducible as written and in deterministic mode{held}."
    parted = (
        f" As written, {_parting(written)}."
        if written.level in (Agreement.WITHIN_TOLERANCE, Agreement.DIVERGED)
        else ""
    )
    return f"{how} {where}{held}.{parted}"


def _parting(agreement: RunsAgreement) -> str:
    return "the results differ" if agreement.first_step is None else f"runs part at step {agreement.first_step}"
