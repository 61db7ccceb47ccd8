"""Put the analyses of a check together as its report."""

import linecache
from collections import Counter
from dataclasses import replace
from pathlib import Path

from gpu_repro import __version__
from gpu_repro.checks.cost.check import with_speed
from gpu_repro.checks.evidence import Evidence
from gpu_repro.checks.loss_curves import with_curves
from gpu_repro.checks.repeatability import report_case
from gpu_repro.checks.seeds import with_noise
from gpu_repro.errors import UserError
from gpu_repro.model.enums import Verdict
from gpu_repro.model.finding import Finding, Problem
from gpu_repro.model.report import SCHEMA_VERSION, CaseReport, Report
from gpu_repro.spec.model import Spec
from gpu_repro.util.git import git
from gpu_repro.util.text import shorten

SEEDING = {
    "runner": " We seeded the script (seeding: runner).",
    "override": " We seeded the script and shifted its own seeds (seeding: override).",
}


def case_report(spec: Spec, evidence: Evidence, needs_gpu: bool, root: Path) -> CaseReport:
    done = with_speed(report_case(spec, evidence, needs_gpu), spec, evidence)
    done = with_curves(with_noise(done, spec, evidence), evidence, len(spec.cases))
    findings = tuple(_with_source(finding, root) for finding in done.findings)
    return replace(done, findings=findings, values=dict(evidence.case.values), number=evidence.case.number)


def unchecked(error: UserError, name: str, command: str) -> Report:
    """The report of a check that never began, to take the place of an older one."""
    problem = Problem(error.cause, error.advice)
    return Report(SCHEMA_VERSION, __version__, name, Verdict.ERROR, "Could not check.", command, problems=(problem,))


def _with_source(finding: Finding, root: Path) -> Finding:
    if finding.file is None or finding.line is None or finding.source:
        return finding
    source = linecache.getline(str(root / finding.file), finding.line).strip()
    return replace(finding, source=shorten(source, 200) or None)


def whole_report(spec: Spec, command: str, planned: int, cases: list[CaseReport], problems: list[Problem]) -> Report:
    """Of the `planned` cases, those that are missing could not be checked."""
    verdicts = [case.verdict for case in cases] + [Verdict.ERROR] * (planned - len(cases))
    return Report(
        schema_version=SCHEMA_VERSION,
        tool_version=__version__,
        name=spec.name,
        verdict=Verdict.overall(verdicts),
        summary=summary_of(cases, verdicts, spec.seeding),
        command=command,
        commit=git(spec.workdir, "rev-parse", "HEAD"),
        require=spec.require,
        seeding=spec.seeding,
        seeds=spec.seeds,
        repeats=spec.repeats,
        cases=tuple(cases),
        problems=tuple(problems),
    )


def summary_of(cases: list[CaseReport], verdicts: list[Verdict], seeding: str | None) -> str:
    return _summary(cases, verdicts) + SEEDING.get(seeding or "", "")


def _summary(cases: list[CaseReport], verdicts: list[Verdict]) -> str:
    if not cases:
        return "Could not check."
    if len(verdicts) == 1:
        return cases[0].summary
    counts = Counter(verdicts)
    if counts[Verdict.PASS] == len(verdicts):
        same = {case.summary for case in cases}
        return f"All {len(cases)} cases pass.{f' {same.pop()}' if len(same) == 1 else ''}"
    outcomes = ((Verdict.FAIL, "failed"), (Verdict.ERROR, "could not be checked"), (Verdict.PASS, "passed"))
    return f"Of {len(verdicts)} cases, {', '.join(f'{counts[v]} {text}' for v, text in outcomes if counts[v])}."
