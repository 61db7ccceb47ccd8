"""The blocks of Markdown that tell about one case."""

from collections.abc import Iterable, Iterator
from urllib.parse import quote

from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Finding, Problem
from gpu_repro.model.report import CaseReport, Recipe, Report
from gpu_repro.report import against, noise, parting, recipes, tables, wording
from gpu_repro.report.tables import Cell, Name, Table
from gpu_repro.report.text import code, fenced, prose
from gpu_repro.util.text import sentence


def joined(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks))


def lines(sentences: Iterable[str]) -> str:
    return "  \n".join(filter(None, map(prose, sentences)))


def table(content: Table | None) -> str:
    if content is None:
        return ""
    header, *rows = ([_cell(cell) for cell in row] for row in [content.header, *content.rows])
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _cell(cell: Cell) -> str:
    return code(cell.text, in_table=True) + cell.after if isinstance(cell, Name) else prose(cell, in_table=True)


def folded(title: str, blocks: Iterable[str], is_open: bool = False) -> str:
    """`title` is HTML, so it holds only our own words. Empty if the blocks are."""
    body = joined(blocks)
    return body and f"<details{' open' if is_open else ''}><summary>{title}</summary>\n\n{body}\n\n</details>"


def overview(report: Report, case: CaseReport) -> Iterator[str]:
    yield prose(wording.scope(report, case))
    modes = tables.modes(case)
    yield table(modes)
    yield lines([*(wording.remarks(report, case) if modes else ()), wording.replacements([case])])
    yield from map(table, (parting.gaps(case), against.metrics(case)))


def problem(problem: Problem) -> str:
    message, _, rest = problem.message.partition("\n")
    log = "\n".join(filter(None, [rest, problem.log]))
    return joined(
        [f"**{problem.severity.capitalize()}:** {prose(message)}", log and fenced(log[-4000:]), prose(problem.advice)]
    )


def finding(finding: Finding, source_url: str | None, where: str = "") -> str:
    if finding.severity == Severity.NOTE and not (
        finding.file or finding.allowed or (finding.fix and finding.fix.lines)
    ):
        text = [sentence(finding.message), *finding.evidence, finding.fix.advice if finding.fix else "", where]
        return f"**Note** ({code(finding.code)}): {prose(' '.join(filter(None, text)))}"
    said = [prose(finding.message)]
    if finding.file:
        place = code(wording.place(finding))
        if source_url and not finding.file.startswith("/") and ".." not in finding.file.split("/"):
            place = f"[{place}]({source_url}/{quote(finding.file, errors='replace')}#L{finding.line})"
        module = f" in {code(finding.module)}" if finding.module else ""
        said.append(f"{place}{f' {code(finding.source)}' if finding.source else ''}{module}")
    blocks = [f"#### {finding.severity.capitalize()}: {code(finding.code)}", "  \n".join(filter(None, [*said, where]))]
    blocks.append("\n".join(f"- {prose(sentence)}" for sentence in finding.evidence))
    if finding.allowed:
        blocks.append(f"**Allowed:** {prose(finding.allowed)}")
    elif fix := finding.fix:
        blocks.append(f"**{wording.fix_heading(fix).capitalize()}.** {prose(fix.advice)}")
        if fix.lines:
            blocks.append(fenced("\n".join(fix.lines), "sh" if fix.lines[0].startswith("export ") else "python"))
    return joined(blocks)


def recipe(recipe: Recipe | None, reach: str = "") -> str:
    if recipe is None:
        return ""
    pasted = (fenced("\n".join([f"# {place}", *text]), language) for place, text, language in recipes.to_paste(recipe))
    return joined([f"#### Recipe: {recipes.heading(recipe)}{reach}", *pasted])


def detail(report: Report, case: CaseReport) -> Iterator[str]:
    yield lines(noise.sentences(report, case))
    yield from map(table, (tables.switches(case), tables.op_times(case)))
    tolerance = noise.tolerance(report, case)
    to_paste = [f"{tolerance[0]}:", fenced(tolerance[1], "yaml")] if tolerance else []
    yield folded("Metrics and their noise", [table(tables.all_metrics(case)), table(noise.spreads(case)), *to_paste])
    speed = [table(tables.speed(case)), table(tables.telemetry(case)), lines(wording.unknown_telemetry(case))]
    yield folded("Speed and telemetry", speed)
    facts = "\n".join(tables.facts(case))
    yield folded("Runs and environment", [table(tables.runs(case)), facts and fenced(facts)] if case.runs else [])
