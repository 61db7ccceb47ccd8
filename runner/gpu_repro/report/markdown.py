"""The report as Markdown, for report.md and the pull-request comment."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from urllib.parse import quote

from gpu_repro.report import wording
from gpu_repro.report.model import ERROR, FAIL, PASS, CaseReport, Finding, Problem, Report
from gpu_repro.report.text import code, fenced, prose, shorten

ICONS = {"pass": "✅", "fail": "❌", "error": "⚠️"}
LEFT_OUT = "*Some detail is left out to fit. report.md, in the uploaded results, has all of it.*"
MAX_LISTED = 3


def render_markdown(report: Report, source_url: str | None = None, max_bytes: int | None = None) -> str:
    """With `source_url`, which is the project's root at the checked commit, lines become links."""
    heading = f"### {ICONS[report.verdict]} {report.verdict.upper()}: {prose(report.summary)}"
    blocks = [heading, *_problems(report.problems)]
    if len(report.cases) == 1:
        blocks += _case(report, report.cases[0], source_url)
    elif report.cases:
        blocks.append(_case_table(list(enumerate(report.cases, 1))))
        blocks += (_section(report, number, case, source_url) for number, case in _worst_first(report))
    text = _joined([*blocks, _footer(report)]) + "\n"
    if max_bytes is None or _size(text) <= max_bytes:
        return text
    ending = [LEFT_OUT, _footer(report)]
    room = max_bytes - _size(_joined([heading, *ending])) - 1
    return _joined([heading, *_fitting(_abridged(report, source_url, room), room), *ending]) + "\n"


def _joined(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks))


def _size(text: str) -> int:
    return len(text.encode())


def _fitting(blocks: Iterable[str], room: int) -> Iterator[str]:
    """Whole blocks only: one cut in the middle would turn what it quotes into markup."""
    for block in blocks:
        if (size := _size(block) + 2) <= room:
            room -= size
            yield block


def _abridged(report: Report, source_url: str | None, room: int) -> Iterator[str]:
    """What matters most comes first: the verdicts, then the cases that did not pass. The runs are left out."""
    if len(report.cases) > 1:
        yield _verdicts(report, room)
    yield _joined(_problems(report.problems[:MAX_LISTED]))
    if len(report.cases) == 1:
        case = report.cases[0]
        yield from _case(report, replace(case, runs=(), findings=(), problems=()), source_url)
        yield from (_joined(_problems([problem])) for problem in case.problems)
        yield from (_joined(_finding(finding, source_url)) for finding in case.findings)
        return
    for number, case in _worst_first(report):
        if case.verdict != PASS or case.findings:
            short = replace(case, runs=(), findings=case.findings[:MAX_LISTED], problems=case.problems[:1])
            yield _section(report, number, short, source_url)


def _verdicts(report: Report, room: int) -> str:
    """Names are shortened before any case loses its row, and passes lose theirs first."""
    cases = _worst_first(report)
    for name_length in (300, 100):
        if _size(table := _case_table(cases, name_length)) + 2 <= room:
            return table
    shown = len(cases)
    while True:
        rest = f"{len(cases) - shown} more cases are not listed." if shown < len(cases) else ""
        if _size(table := _joined([_case_table(cases[:shown], 40), rest])) + 2 <= room or not shown:
            return table
        shown = shown * 9 // 10


def _worst_first(report: Report) -> list[tuple[int, CaseReport]]:
    return sorted(enumerate(report.cases, 1), key=lambda pair: (FAIL, ERROR, PASS).index(pair[1].verdict))


def _section(report: Report, number: int, case: CaseReport, source_url: str | None) -> str:
    body = [f"{code(case.name)}: {prose(case.summary)}", *_case(report, case, source_url)]
    return _joined(_folded(f"{ICONS[case.verdict]} Case {number}", body, is_open=case.verdict != PASS))


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _folded(title: str, blocks: Sequence[str], is_open: bool = False) -> list[str]:
    """`title` is HTML, so it holds only our own words."""
    return [f"<details{' open' if is_open else ''}><summary>{title}</summary>", *blocks, "</details>"]


def _case_table(cases: Sequence[tuple[int, CaseReport]], name_length: int = 300) -> str:
    modes = list(dict.fromkeys(name for _, case in cases for name in case.modes))
    rows = [
        [
            str(number),
            code(shorten(case.name, name_length), in_table=True),
            f"{ICONS[case.verdict]} {case.verdict}",
            *(wording.mode_name(case.modes[name].agreement) if name in case.modes else "" for name in modes),
            next((wording.cost_text(mode.cost) for mode in case.modes.values() if mode.cost), ""),
        ]
        for number, case in cases
    ]
    return _table(["", "case", "verdict", *map(wording.mode_name, modes), "cost"], rows)


def _case(report: Report, case: CaseReport, source_url: str | None) -> list[str]:
    blocks = [prose(wording.scope(report, case))]
    if any(mode.agreement != "error" for mode in case.modes.values()):
        metrics = wording.metric_columns(case)
        header = ["mode", "agreement", *(f"{code(m, in_table=True)} run to run" for m in metrics), "step time", "cost"]
        blocks.append(_table(header, [wording.mode_row(name, mode, metrics) for name, mode in case.modes.items()]))
        blocks.append("  \n".join(map(prose, wording.remarks(report, case))))
    blocks += _problems(case.problems)
    for finding in case.findings:
        blocks += _finding(finding, source_url)
    return blocks + (_folded("Runs and environment", _detail(case)) if case.runs else [])


def _problems(problems: Sequence[Problem]) -> Iterator[str]:
    for problem in problems:
        message, _, rest = problem.message.partition("\n")
        yield f"**{problem.severity.capitalize()}:** {prose(message)}"
        if log := "\n".join(filter(None, [rest, problem.log])):
            yield fenced(log[-4000:])
        yield prose(problem.advice)


def _finding(finding: Finding, source_url: str | None) -> Iterator[str]:
    yield f"#### {finding.severity.capitalize()}: {code(finding.code)}"
    lines = [prose(finding.message)]
    if finding.file:
        place = code(wording.place(finding))
        if source_url and not finding.file.startswith("/") and ".." not in finding.file.split("/"):
            place = f"[{place}]({source_url}/{quote(finding.file, errors='replace')}#L{finding.line})"
        module = f" in {code(finding.module)}" if finding.module else ""
        lines.append(f"{place}{f' {code(finding.source)}' if finding.source else ''}{module}")
    yield "  \n".join(lines)
    yield "\n".join(f"- {prose(sentence)}" for sentence in finding.evidence)
    if finding.allowed:
        yield f"**Allowed:** {prose(finding.allowed)}"
    elif fix := finding.fix:
        yield f"**{wording.fix_heading(fix).capitalize()}.** {prose(fix.advice)}"
        if fix.lines:
            yield fenced("\n".join(fix.lines), "sh" if fix.lines[0].startswith("export ") else "python")


def _detail(case: CaseReport) -> list[str]:
    runs = [
        [
            wording.mode_name(r.mode),
            str(r.seed),
            code(r.purpose, in_table=True),
            r.outcome,
            str(r.steps),
            f"{r.seconds:.0f} s",
        ]
        for r in case.runs
    ]
    facts = [f"{key}: {value}" for key, value in case.environment.items()]
    for name, mode in case.modes.items():
        if mode.flags:
            facts.append(f"{name} flags: {', '.join(f'{flag}={value}' for flag, value in mode.flags.items())}")
    return [
        _table(["mode", "seed", "purpose", "outcome", "steps", "time"], runs),
        fenced("\n".join(facts)) if facts else "",
    ]


def _footer(report: Report) -> str:
    commit = f" at {code(report.commit[:12])}" if report.commit else ""
    checked = f"gpu-repro {code(report.tool_version)} checked {code(report.name)}{commit}."
    return f"<sub>{checked} To repeat it: {code(report.command)}</sub>"
