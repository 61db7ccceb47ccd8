"""The report as Markdown, for report.md and the pull-request comment."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from gpu_repro.model.enums import Verdict
from gpu_repro.model.report import CaseReport, Report
from gpu_repro.report import against, matrix, precision, recipes, tables, wording
from gpu_repro.report import markdown_parts as parts
from gpu_repro.report.markdown_parts import joined
from gpu_repro.report.tables import ICONS
from gpu_repro.report.text import code, prose

LEFT_OUT = "*Some detail is left out to fit. report.md, in the uploaded results, has all of it.*"
MAX_LISTED = 3


def render_markdown(report: Report, source_url: str | None = None, max_bytes: int | None = None) -> str:
    """With `source_url`, which is the project's root at the checked commit, lines become links."""
    heading = f"### {ICONS[report.verdict]} {report.verdict.upper()}: {prose(report.summary)}"
    top, footer = joined([heading, prose(against.answer(report.cases))]), _footer(report)
    blocks, detail = [top, *map(parts.problem, report.problems)], ""
    if len(report.cases) == 1:
        blocks += _case(report, report.cases[0], source_url)
    elif report.cases:
        *more, detail = _matrix(report, source_url)
        blocks += more
    for ending in ([detail, footer], [LEFT_OUT, footer]):
        text = joined([*blocks, *ending]) + "\n"
        if max_bytes is None or _size(text) <= max_bytes:
            return text
    room = (max_bytes or 0) - _size(joined([top, LEFT_OUT, footer])) - 1
    return joined([top, *_fitting(_abridged(report, source_url, room), room), LEFT_OUT, footer]) + "\n"


def _size(text: str) -> int:
    return len(text.encode())


def _fitting(blocks: Iterable[str], room: int) -> Iterator[str]:
    """Whole blocks only: one cut in the middle would turn what it quotes into markup."""
    for block in blocks:
        if block and (size := _size(block) + 2) <= room:
            room -= size
            yield block


def _abridged(report: Report, source_url: str | None, room: int) -> Iterator[str]:
    """What matters most comes first: the verdicts, then what went wrong. The runs are left out."""
    if len(report.cases) > 1:
        yield _verdicts(report, room)
    yield from map(parts.problem, report.problems[:MAX_LISTED])
    if len(report.cases) == 1:
        yield from _case(report, replace(report.cases[0], runs=()), source_url)
        return
    yield parts.lines([*matrix.overview(report), wording.replacements(report.cases)])
    yield from (parts.finding(one.finding, source_url, one.where) for one in matrix.findings(report))
    yield _shared_recipe(report)
    for number, case in matrix.worst_first(report):
        if matrix.stands_out(case):
            yield _section(
                report, number, replace(case, runs=(), findings=(), problems=case.problems[:1]), "", source_url
            )


def _verdicts(report: Report, room: int) -> str:
    """Names are shortened before any case loses its row, and passes lose theirs first."""
    cases = matrix.worst_first(report)
    for name_length in (300, 100):
        if _size(table := parts.table(tables.cases(cases, name_length))) + 2 <= room:
            return table
    shown = len(cases)
    while True:
        rest = f"{len(cases) - shown} more cases are not listed." if shown < len(cases) else ""
        if _size(table := joined([parts.table(tables.cases(cases[:shown], 40)), rest])) + 2 <= room or not shown:
            return table
        shown = shown * 9 // 10


def _matrix(report: Report, source_url: str | None) -> Iterator[str]:
    """The last block holds the cases that need no attention, and is the first to go for want of room."""
    shown, rest = matrix.split(report)
    yield parts.lines([*matrix.overview(report), wording.replacements(report.cases)])
    yield parts.table(tables.cases(shown))
    yield parts.folded(matrix.rest_title(report, rest), [parts.table(tables.cases(rest))])
    yield parts.lines(matrix.troubles(report))
    shared = matrix.findings(report)
    yield from (parts.finding(one.finding, source_url, one.where) for one in shared)
    if gains := precision.gains(report.cases):
        text = parts.table(gains)
        yield text if len(gains.rows) <= matrix.FEW else parts.folded("What each precision gained", [text])
    yield _shared_recipe(report)
    told, others = {one.finding for one in shared}, []
    for place, (number, case) in enumerate(matrix.worst_first(report)):
        is_open = place < MAX_LISTED and matrix.stands_out(case) and _adds_a_cause(case)
        section = _section(report, number, *matrix.without(case, told), source_url, is_open)
        if matrix.stands_out(case) and place < matrix.FEW:
            yield section
        else:
            others.append(section)
    yield joined(others) if len(others) <= MAX_LISTED else parts.folded(f"{len(others)} cases in detail", others)


def _adds_a_cause(case: CaseReport) -> bool:
    return bool(case.problems) or case.verdict == Verdict.PASS  # a pass stands out only by differing from its base


def _shared_recipe(report: Report) -> str:
    return joined([parts.recipe(recipes.shared(report), recipes.reach(report)), prose(recipes.how_to_hold(report))])


def _section(
    report: Report, number: int, case: CaseReport, note: str, source_url: str | None, is_open: bool = False
) -> str:
    body = [f"{code(case.name)}: {prose(case.summary)}", parts.lines([against.answer([case]), note])]
    body += _case(report, case, source_url)
    return parts.folded(f"{ICONS[case.verdict]} Case {number}", body, is_open)


def _case(report: Report, case: CaseReport, source_url: str | None) -> Iterator[str]:
    yield from parts.overview(report, case)
    yield from map(parts.problem, case.problems)
    yield from (parts.finding(finding, source_url) for finding in case.findings)
    yield _shared_recipe(report) if len(report.cases) == 1 else parts.recipe(recipes.own(report, case))
    yield from parts.detail(report, case)


def _footer(report: Report) -> str:
    commit = f" at {code(report.commit[:12])}" if report.commit else ""
    checked = f"gpu-repro {code(report.tool_version)} checked {code(report.name)}{commit}."
    return f"<sub>{checked} To repeat it: {code(report.command)}</sub>"
