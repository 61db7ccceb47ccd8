"""Findings about the script with their fixes, and problems with the check itself."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from gpu_repro.model.finding import Finding, Fix, Problem
from gpu_repro.model.report import CaseReport, Report
from gpu_repro.report.blocks import Block, Callout, Code, Location, Paragraph, Priority
from gpu_repro.report.case_order import case_list, worst_first
from gpu_repro.report.formatting import joined

MAX_URGENT_PROBLEMS = 3  # under a size limit, the logs of more would crowd out the findings


def of_case(report: Report, case: CaseReport) -> Iterator[Block]:
    yield from problems(case.problems)
    yield from _callouts(_listed(case))


def of_test(case: CaseReport, test: str) -> Iterator[Block]:
    """Yield the findings of one pytest test, each with its own fix."""
    return _callouts(finding for finding in case.findings if finding.test == test)


def of_matrix(report: Report) -> Iterator[Block]:
    """Yield each finding once, with the cases that have it."""
    yield from _callouts(
        replace(finding, evidence=(f"In {case_list(numbers)}.", *finding.evidence))
        for finding, numbers in grouped(report).items()
    )


def remaining(case: CaseReport, shown_above: Collection[Finding]) -> Iterator[Block]:
    """Name a case's findings that `of_matrix` has shown, and yield those that it showed in another case's words."""
    listed = _listed(case)
    if codes := dict.fromkeys(finding.code for finding in listed if finding in shown_above):
        yield Paragraph([f"Its findings above: {', '.join(codes)}."], priority=Priority.LOW)
    for callout in _callouts(finding for finding in listed if finding not in shown_above):
        yield replace(callout, priority=Priority.LOW)


def grouped(report: Report) -> dict[Finding, list[int]]:
    """Map one finding for each code and line to the numbers of its cases. The most severe come first."""
    first_seen: dict[object, Finding] = {}
    numbers: dict[Finding, set[int]] = {}
    for number, case in worst_first(report):
        for finding in _listed(case):
            # A fix that was confirmed in one case says nothing about another.
            is_confirmed = finding.fix and bool(finding.fix.confirmed_by)
            key = (finding.severity, finding.code, finding.op, finding.file, finding.line, finding.state, is_confirmed)
            first = first_seen.setdefault(key, finding)
            numbers.setdefault(first, set()).add(number)
    return {finding: sorted(numbers[finding]) for finding in sorted(numbers, key=lambda one: one.severity.rank)}


def problems(listed: Sequence[Problem]) -> Iterator[Block]:
    """Yield each problem. Lines of its message after the first are quoted output, and go with its log."""
    for place, problem in enumerate(listed):
        message, _, quoted = problem.message.partition("\n")
        blocks: list[Block] = [Code(joined("\n", [quoted, problem.log]), is_log=True), Paragraph([problem.advice])]
        priority = Priority.HIGH if place < MAX_URGENT_PROBLEMS else Priority.NORMAL
        yield Callout(problem.severity, message, blocks, priority=priority)


def _listed(case: CaseReport) -> list[Finding]:
    """Return a case's findings, without the fixes that its patch shows."""
    has_patch = case.patch and case.patch.diff
    return [replace(one, fix=None) if has_patch and one.fix and one.fix.in_patch else one for one in case.findings]


def _callouts(listed: Iterable[Finding]) -> Iterator[Callout]:
    """Show findings. Of those that have the same fix, the first shows it."""
    first_with: dict[Fix, Finding] = {}
    for finding in listed:
        fix = None if finding.allowed else finding.fix
        if fix and (first := first_with.get(fix)):
            place = f" at {first.site}" if first.site else ""
            finding = replace(finding, fix=replace(fix, advice=f"The same as for {first.code}{place}.", lines=()))
        elif fix:
            first_with[fix] = finding
        yield _callout(finding)


def _callout(finding: Finding) -> Callout:
    """Show a finding with its fix, or with the reason why the spec allows it."""
    remedy: list[Block] = []
    if finding.allowed:
        remedy = [Paragraph([finding.allowed], lead="allowed")]
    elif fix := finding.fix:
        lead = f"fix, confirmed by {fix.confirmed_by} identical runs" if fix.confirmed_by else "next step"
        remedy = [Paragraph([fix.advice], lead), Code("\n".join(fix.lines), fix.language)]
    location = Location(finding.file, finding.line, finding.source, finding.module) if finding.file else None
    library = str(finding.library or "")
    evidence = (*([f"In the test {finding.test}."] if finding.test else []), *finding.evidence)
    return Callout(finding.severity, finding.message, remedy, finding.code, location, evidence, library)
