"""The report on a terminal. Nothing here is read as rich markup."""

from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.text import Text

from gpu_repro.model.enums import Verdict
from gpu_repro.model.finding import Finding, Problem
from gpu_repro.model.report import CaseReport, Recipe, Report
from gpu_repro.report import against, matrix, noise, precision, recipes, tables, wording
from gpu_repro.report.tables import Name, Table
from gpu_repro.util.text import one_line, printable

COLOURS = {"pass": "green", "fail": "red", "error": "red", "warning": "yellow", "note": "cyan"}

Line = str | Text


def print_report(report: Report, console: Console) -> None:
    for line in _report(report):
        console.print(Text(printable(line)) if isinstance(line, str) else line, soft_wrap=True)


def case_text(report: Report, case: CaseReport) -> str:
    lead = [_led(case.verdict.upper(), case.verdict, case.summary), *_indented(case.verdict, against.answer([case]))]
    return _plain([*lead, *_case(report, case), *(line for finding in case.findings for line in _finding(finding))])


def problems_text(problems: tuple[Problem, ...]) -> str:
    return _plain(_problems(problems))


def _plain(lines: Iterable[Line]) -> str:
    return "\n".join(map(str, lines)).strip()


def _led(lead: str, colour: str, text: str) -> Line:
    return Text.assemble((lead, f"bold {COLOURS.get(colour, '')}"), "  ", printable(text))


def _report(report: Report) -> Iterator[Line]:
    heading = [_led(report.verdict.upper(), report.verdict, report.summary)]
    heading += _indented(report.verdict, against.answer(report.cases))
    yield from heading
    yield from _problems(report.problems)
    if len(report.cases) == 1:
        yield from _case(report, report.cases[0])
        yield from (line for finding in report.cases[0].findings for line in _finding(finding))
    else:
        yield from _each_case(report)
    if recipe := recipes.shared(report):
        yield from _recipe(recipe, recipes.reach(report))
    if how := recipes.how_to_hold(report):
        yield from [f"  {how}"] if recipe else ["", _led("recipe", "", how)]
    if len(report.cases) > 1:  # the end is what stays on the screen
        yield from _table(precision.gains(report.cases))
        yield from _table(tables.cases(matrix.numbered(report), 60, icons=False))
        yield from ["", *heading]
        for text in (*matrix.overview(report), wording.replacements(report.cases)):
            yield from _indented(report.verdict, text)


def _each_case(report: Report) -> Iterator[Line]:
    """Of many cases, one that has nothing to add is only a row of the table."""
    for case in report.cases:
        adds = matrix.stands_out(case) or case.problems or case.switches or case.op_times or recipes.own(report, case)
        if adds or len(report.cases) <= matrix.FEW:
            yield from ["", _led(case.verdict.upper(), case.verdict, f"{one_line(case.name)}: {case.summary}")]
            yield from _indented(case.verdict, against.answer([case]))
            yield from _case(report, case)
    for shared in matrix.findings(report):
        yield from [*_finding(shared.finding), f"  {shared.where}"]


def _indented(verdict: Verdict, text: str) -> list[str]:
    return [" " * (len(verdict) + 2) + one_line(text)] if text else []


def _case(report: Report, case: CaseReport) -> Iterator[Line]:
    yield from _indented(case.verdict, wording.scope(report, case))
    if modes := tables.modes(case):
        yield from _table(modes)
        yield from map(one_line, [*wording.remarks(report, case), *noise.sentences(report, case, tables.MAX_METRICS)])
    if tolerance := noise.tolerance(report, case):
        yield one_line("{} is `{}`.".format(*tolerance))
    yield from map(one_line, filter(None, [wording.replacements([case])]))
    speeds = [(name, line) for name, m in case.modes.items() if (line := wording.speed_line(m.speed, m.telemetry))]
    yield from _columns([[f"{wording.mode_name(name)}:", line] for name, line in speeds], " ")
    yield from map(one_line, wording.unknown_telemetry(case))
    for table in (against.metrics(case), tables.switches(case), tables.op_times(case)):
        yield from _table(table)
    yield from _problems(case.problems)
    if recipe := recipes.own(report, case):
        yield from _recipe(recipe)


def _table(table: Table | None) -> list[str]:
    if table is None:
        return []
    rows = [table.header, *table.rows]
    return ["", *_columns([[one_line(c.text + c.after if isinstance(c, Name) else c) for c in row] for row in rows])]


def _columns(rows: list[list[str]], gap: str = "   ") -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [gap.join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _problems(problems: tuple[Problem, ...]) -> Iterator[Line]:
    for problem in problems:
        yield from ["", _led(problem.severity, problem.severity, problem.message)]
        yield from (f"  | {line}" for line in printable(problem.log).splitlines())
        yield f"  {problem.advice}"


def _recipe(recipe: Recipe, reach: str = "") -> Iterator[Line]:
    yield from ["", _led("recipe", "", recipes.heading(recipe) + reach)]
    for place, lines, _ in recipes.to_paste(recipe):
        yield from [f"  {place}:", *(f"      {line}".replace("\n", " ") for line in lines)]


def _finding(finding: Finding) -> list[Line]:
    lead = _led(f"{finding.severity}[{finding.code}]", finding.severity, one_line(finding.message))
    return ["", lead, *_details(finding)]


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
