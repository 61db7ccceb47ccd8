"""The report as Markdown, for report.md and the pull-request comment."""

from collections.abc import Iterator, Sequence
from urllib.parse import quote

from gpu_repro.report import wording
from gpu_repro.report.model import PASS, CaseReport, Finding, Problem, Report
from gpu_repro.report.text import code, fenced, prose

ICONS = {"pass": "✅", "fail": "❌", "error": "⚠️"}


def render_markdown(report: Report, source_url: str | None = None) -> str:
    """With `source_url`, which is the project's root at the checked commit, lines become links."""
    blocks = [f"### {ICONS[report.verdict]} {report.verdict.upper()}: {prose(report.summary)}"]
    blocks += _problems(report.problems)
    if len(report.cases) == 1:
        blocks += _case(report, report.cases[0], source_url)
    elif report.cases:
        blocks.append(_case_table(report))
        for number, case in sorted(enumerate(report.cases, 1), key=lambda pair: pair[1].verdict == PASS):
            title = f"{ICONS[case.verdict]} Case {number}"
            body = [f"{code(case.name)}: {prose(case.summary)}", *_case(report, case, source_url)]
            blocks += _folded(title, body, is_open=case.verdict != PASS)
    blocks.append(_footer(report))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _folded(title: str, blocks: Sequence[str], is_open: bool = False) -> list[str]:
    """`title` is HTML, so it holds only our own words."""
    return [f"<details{' open' if is_open else ''}><summary>{title}</summary>", *blocks, "</details>"]


def _case_table(report: Report) -> str:
    modes = list(dict.fromkeys(name for case in report.cases for name in case.modes))
    rows = [
        [
            str(number),
            code(case.name, in_table=True),
            f"{ICONS[case.verdict]} {case.verdict}",
            *(wording.mode_name(case.modes[name].agreement) if name in case.modes else "" for name in modes),
            next((wording.cost_text(mode.cost) for mode in case.modes.values() if mode.cost), ""),
        ]
        for number, case in enumerate(report.cases, 1)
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
        yield f"**{problem.severity}** {prose(message)}"
        if log := "\n".join(filter(None, [rest, problem.log])):
            yield fenced(log[-4000:])
        yield prose(problem.advice)


def _finding(finding: Finding, source_url: str | None) -> Iterator[str]:
    lines = [f"**{finding.severity}** {code(finding.code)} {prose(finding.message)}"]
    if finding.file:
        place = code(wording.place(finding))
        if source_url and not finding.file.startswith("/") and ".." not in finding.file.split("/"):
            place = f"[{place}]({source_url}/{quote(finding.file, errors='replace')}#L{finding.line})"
        module = f" in {code(finding.module)}" if finding.module else ""
        lines.append(f"{place}{f' {code(finding.source)}' if finding.source else ''}{module}")
    lines += map(prose, finding.evidence)
    fix = None if finding.allowed else finding.fix
    if finding.allowed:
        lines.append(f"*Allowed:* {prose(finding.allowed)}")
    elif fix:
        lines.append(f"*{wording.fix_heading(fix).capitalize()}:* {prose(fix.advice)}")
    yield "  \n".join(lines)
    if fix and fix.lines:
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
