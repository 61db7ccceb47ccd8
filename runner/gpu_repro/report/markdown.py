"""The report as Markdown, for report.md and the pull-request comment."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from gpu_repro.report import against, precision, recipes, tables, wording
from gpu_repro.report import markdown_parts as parts
from gpu_repro.report.markdown_parts import joined
from gpu_repro.report.model import ERROR, FAIL, PASS, CaseReport, Report
from gpu_repro.report.tables import ICONS, Numbered
from gpu_repro.report.text import code, prose

LEFT_OUT = "*Some detail is left out to fit. report.md, in the uploaded results, has all of it.*"
MAX_LISTED = 3


def render_markdown(report: Report, source_url: str | None = None, max_bytes: int | None = None) -> str:
    """With `source_url`, which is the project's root at the checked commit, lines become links."""
    heading = f"### {ICONS[report.verdict]} {report.verdict.upper()}: {prose(report.summary)}"
    top = joined([heading, prose(against.answer(report.cases))])
    blocks = [top, *map(parts.problem, report.problems)]
    if len(report.cases) == 1:
        blocks += _case(report, report.cases[0], source_url)
    elif report.cases:
        blocks += [parts.table(tables.cases(list(enumerate(report.cases, 1)))), *_across(report)]
        blocks += (_section(report, number, case, source_url) for number, case in _worst_first(report))
    text = joined([*blocks, _footer(report)]) + "\n"
    if max_bytes is None or _size(text) <= max_bytes:
        return text
    ending = [LEFT_OUT, _footer(report)]
    room = max_bytes - _size(joined([top, *ending])) - 1
    return joined([top, *_fitting(_abridged(report, source_url, room), room), *ending]) + "\n"


def _size(text: str) -> int:
    return len(text.encode())


def _fitting(blocks: Iterable[str], room: int) -> Iterator[str]:
    """Whole blocks only: one cut in the middle would turn what it quotes into markup."""
    for block in blocks:
        if block and (size := _size(block) + 2) <= room:
            room -= size
            yield block


def _abridged(report: Report, source_url: str | None, room: int) -> Iterator[str]:
    """What matters most comes first: the verdicts, then the cases that did not pass. The runs are left out."""
    if len(report.cases) > 1:
        yield _verdicts(report, room)
    yield from map(parts.problem, report.problems[:MAX_LISTED])
    if len(report.cases) == 1:
        yield from _case(report, replace(report.cases[0], runs=()), source_url)
        return
    yield from _across(report)
    for number, case in _worst_first(report):
        if case.verdict != PASS or case.findings:
            short = replace(case, runs=(), findings=case.findings[:MAX_LISTED], problems=case.problems[:1])
            yield _section(report, number, short, source_url)


def _verdicts(report: Report, room: int) -> str:
    """Names are shortened before any case loses its row, and passes lose theirs first."""
    cases = _worst_first(report)
    for name_length in (300, 100):
        if _size(table := parts.table(tables.cases(cases, name_length))) + 2 <= room:
            return table
    shown = len(cases)
    while True:
        rest = f"{len(cases) - shown} more cases are not listed." if shown < len(cases) else ""
        if _size(table := joined([parts.table(tables.cases(cases[:shown], 40)), rest])) + 2 <= room or not shown:
            return table
        shown = shown * 9 // 10


def _worst_first(report: Report) -> list[Numbered]:
    return sorted(enumerate(report.cases, 1), key=lambda pair: (FAIL, ERROR, PASS).index(pair[1].verdict))


def _across(report: Report) -> Iterator[str]:
    yield prose(wording.replacements(report.cases))
    yield parts.table(precision.gains(report.cases))
    yield _shared_recipe(report)


def _shared_recipe(report: Report) -> str:
    return joined([parts.recipe(recipes.shared(report)), prose(recipes.how_to_hold(report))])


def _section(report: Report, number: int, case: CaseReport, source_url: str | None) -> str:
    body = [f"{code(case.name)}: {prose(case.summary)}", prose(against.answer([case]))]
    body += _case(report, case, source_url)
    return parts.folded(f"{ICONS[case.verdict]} Case {number}", body, is_open=case.verdict != PASS)


def _case(report: Report, case: CaseReport, source_url: str | None) -> Iterator[str]:
    yield from parts.overview(report, case)
    yield from map(parts.problem, case.problems)
    yield from (parts.finding(finding, source_url) for finding in case.findings)
    yield _shared_recipe(report) if len(report.cases) == 1 else parts.recipe(recipes.own(report, case))
    yield from parts.detail(case)


def _footer(report: Report) -> str:
    commit = f" at {code(report.commit[:12])}" if report.commit else ""
    checked = f"gpu-repro {code(report.tool_version)} checked {code(report.name)}{commit}."
    return f"<sub>{checked} To repeat it: {code(report.command)}</sub>"
