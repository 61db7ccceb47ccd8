"""From agreement and findings to a case's verdict and its sentence."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from gpu_repro.analysis.agreement import Agreement
from gpu_repro.modes import AS_WRITTEN, DETERMINISTIC
from gpu_repro.report.model import (
    AGREEING,
    BITWISE,
    DIVERGED,
    ERROR,
    FAIL,
    NOTE,
    PASS,
    REFUSED,
    SEVERITIES,
    WITHIN_TOLERANCE,
    Finding,
    Problem,
)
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
            finding = replace(finding, severity=NOTE, allowed=allowance.reason)
        unique.setdefault((finding.code, finding.op, finding.file, finding.line), finding)
    return tuple(sorted(unique.values(), key=_gravity))


def _gravity(finding: Finding) -> int:
    return SEVERITIES.index(finding.severity)


def case_verdict(required: Agreement, findings: Sequence[Finding], problems: Sequence[Problem]) -> str:
    if any(problem.severity == ERROR for problem in problems):
        return ERROR
    if required.level in (DIVERGED, REFUSED) or any(finding.severity == ERROR for finding in findings):
        return FAIL
    return PASS if required.level in AGREEING else ERROR


def overall_verdict(verdicts: Iterable[str]) -> str:
    seen = set(verdicts)
    return FAIL if FAIL in seen else PASS if seen == {PASS} else ERROR


def summary(verdict: str, require: str, modes: Mapping[str, Agreement], findings: Sequence[Finding]) -> str:
    """Made of our own words and numbers only, so that it can be a heading."""
    required = modes[require]
    where = "in deterministic mode" if require == DETERMINISTIC else "as written"
    if verdict == ERROR:
        return "Could not check."
    if required.level == REFUSED:
        count = sum(f.code == "no-deterministic-kernel" and not f.allowed for f in findings)
        return f"Not reproducible: strict mode refuses {'an op' if count < 2 else f'ops in {count} places'}."
    if required.level == DIVERGED:
        return f"Not reproducible {where}: {_parting(required)}."
    if verdict == FAIL:
        codes = dict.fromkeys(finding.code for finding in findings if finding.severity == ERROR)
        return f"The runs agree {where}, but the check fails: {', '.join(codes)}."
    how = "Reproducible" if required.level == BITWISE else "Reproducible within tolerance"
    written = modes[AS_WRITTEN]
    if require == AS_WRITTEN:
        return f"{how} as written."
    held = ", with a switch held against the script" if any(f.code == "flag-overridden" for f in findings) else ""
    if required.level == written.level == BITWISE:
        return f"Reproducible as written and in deterministic mode{held}."
    parted = f" As written, {_parting(written)}." if written.level in (WITHIN_TOLERANCE, DIVERGED) else ""
    return f"{how} {where}{held}.{parted}"


def _parting(agreement: Agreement) -> str:
    return "the results differ" if agreement.first_step is None else f"runs part at step {agreement.first_step}"
