"""The report on a terminal. Nothing here is read as rich markup."""

from rich.console import Console
from rich.text import Text

from gpu_repro.report import wording
from gpu_repro.report.model import CaseReport, Finding, Problem, Report
from gpu_repro.report.text import one_line, printable

COLOURS = {"pass": "green", "fail": "red", "error": "red", "warning": "yellow", "note": "cyan"}


def print_report(report: Report, console: Console) -> None:
    def say(text: str = "", lead: str = "", colour: str = "") -> None:
        console.print(Text.assemble((lead, f"bold {COLOURS.get(colour, '')}"), printable(text)), soft_wrap=True)

    def heading(verdict: str, summary: str) -> None:
        say(f"  {summary}", verdict.upper(), verdict)

    def problems(listed: tuple[Problem, ...]) -> None:
        for problem in listed:
            say()
            say(f"  {problem.message}", problem.severity, problem.severity)
            for line in [*(f"  | {line}" for line in printable(problem.log).splitlines()), f"  {problem.advice}"]:
                say(line)

    heading(report.verdict, report.summary)
    problems(report.problems)
    for case in report.cases:
        if len(report.cases) > 1:
            say()
            heading(case.verdict, f"{one_line(case.name)}: {case.summary}")
        for line in _overview(report, case):
            say(line)
        problems(case.problems)
        for finding in case.findings:
            say()
            say(f"  {one_line(finding.message)}", f"{finding.severity}[{finding.code}]", finding.severity)
            for line in _details(finding):
                say(line)


def _overview(report: Report, case: CaseReport) -> list[str]:
    lines = [" " * (len(case.verdict) + 2) + scope] if (scope := one_line(wording.scope(report, case))) else []
    if all(mode.agreement == "error" for mode in case.modes.values()):
        return lines
    metrics = wording.metric_columns(case)
    rows = [["mode", "agreement", *(f"{one_line(name)} run to run" for name in metrics), "step time", "cost"]]
    rows += [wording.mode_row(name, mode, metrics) for name, mode in case.modes.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return [*lines, "", *table, *map(one_line, wording.remarks(report, case))]


def _details(finding: Finding) -> list[str]:
    lines = []
    if finding.file:
        module = f"   ({finding.module})" if finding.module else ""
        lines.append(f"  --> {wording.place(finding)}   {finding.source or ''}{module}".rstrip())
    lines += [f"  {sentence}" for sentence in finding.evidence]
    if finding.allowed:
        lines.append(f"  allowed: {finding.allowed}")
    elif finding.fix:
        lines.append(f"  {wording.fix_heading(finding.fix)}: {finding.fix.advice}")
        lines += [f"      {line}" for line in finding.fix.lines]
    return [line.replace("\n", " ") for line in lines]
