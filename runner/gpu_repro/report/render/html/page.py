"""Render the report as an HTML page."""

import itertools
from collections.abc import Iterable
from pathlib import Path

from gpu_repro.model.enums import Agreement, Severity, Verdict
from gpu_repro.model.report import Report
from gpu_repro.report.blocks import (
    CODE_SPAN,
    Block,
    Callout,
    Case,
    CaseLinks,
    Cell,
    Chart,
    Code,
    Details,
    Diff,
    Footer,
    Headline,
    Name,
    Paragraph,
    Table,
)
from gpu_repro.report.formatting import spaced
from gpu_repro.report.layout import layout
from gpu_repro.report.render.html.charts import figure
from gpu_repro.report.render.html.tags import Content, Markup, optional_tag, tag, to_html

# The policy means that even if some text did become markup, it could neither run nor load anything.
# The output folder knows our page by its `generator`, so that comes before anything whose length varies.
HEAD = """\
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="generator" content="gpu-repro">
<meta name="viewport" content="width=device-width, initial-scale=1">
"""
DIFF_TAGS = {"+": "ins", "-": "del"}
# An agreement has the colour of the verdict that it suggests.
AGREEMENT_COLOURS = {
    Agreement.BITWISE: Verdict.PASS,
    Agreement.DIVERGED: Verdict.FAIL,
    Agreement.REFUSED: Verdict.FAIL,
    Agreement.ERROR: Verdict.ERROR,
}


def render_html(report: Report) -> str:
    """Render the whole page, with its style sheet inside."""
    style = Path(__file__).with_name("style.css").read_text(encoding="utf-8")
    title = tag("title", f"{report.verdict.upper()}: {report.name}")
    head = tag("head", Markup(HEAD), title, tag("style", Markup(style)))
    body = tag("body", tag("main", _blocks(layout(report))))
    return f"<!doctype html>\n{to_html(tag('html', head, body, lang='en'))}\n"


def _blocks(blocks: Iterable[Block]) -> Content:
    """Render blocks. Charts that follow each other share a grid."""
    rendered: list[Content] = []
    for are_charts, group in itertools.groupby(blocks, lambda block: isinstance(block, Chart)):
        content = [_block(block) for block in group]
        rendered.append(optional_tag("div.charts", content) if are_charts else content)
    return rendered


def _block(block: Block) -> Content:
    """Render one block."""
    match block:
        case Headline():
            heading = tag("h1", tag("span.verdict", block.verdict.upper()), " ", _prose(block.summary))
            return tag(
                "header.caveat" if block.has_caveat else f"header.{block.verdict}", heading, _under_headline(block)
            )
        case Paragraph() if block.lead:
            return tag("p", tag("b", f"{block.lead.capitalize()}: "), _prose(" ".join(block.sentences)))
        case Paragraph():
            return [tag("p", _prose(sentence)) for sentence in block.sentences]
        case Table():
            header = tag("tr", [tag("th", _cell(cell)) for cell in block.header])
            rows = [tag("tr", [tag("td", _cell(cell)) for cell in row]) for row in block.rows]
            return tag("div.wide", tag("table", tag("thead", header), tag("tbody", rows)))
        case Code():
            return tag("pre", block.text)
        case Diff():
            notes = [tag("p", _prose(note)) for note in block.notes]
            return tag("section.callout", tag("h3", _prose(block.title)), tag("pre", _diff_lines(block.text)), notes)
        case Callout():
            return _callout(block)
        case Details():
            return _details(block.title, _blocks(block.blocks), block.is_open)
        case Case():
            headline = block.headline
            title = [_cell(headline.verdict), f" {block.number}: ", tag("code", block.name), " ", headline.summary]
            # The link's target is inside the fold, because following such a link opens it.
            anchor = f"{block.noun.lower()}-{block.number}"
            body = tag("div.case", _under_headline(headline), _blocks(block.blocks), id=anchor)
            return _details(title, body, block.is_open)
        case CaseLinks():
            return tag("nav", itertools.starmap(_case_link, block.cases))
        case Chart():
            return figure(block)
        case Footer():
            return tag("footer", [[_cell(part), " "] for part in block.parts])


def _prose(text: str) -> Content:
    """Render a sentence, with its `code spans`."""
    return [tag("code", part) if index % 2 else part for index, part in enumerate(CODE_SPAN.split(text))]


def _diff_lines(diff: str) -> Content:
    lines = (f"{line}\n" for line in diff.replace("\r\n", "\n").rstrip("\n").split("\n"))
    return [tag(DIFF_TAGS[line[0]], line) if line[0] in DIFF_TAGS else line for line in lines]


def _under_headline(headline: Headline) -> Content:
    scope = [tag("p.quiet", _prose(line)) for line in headline.scope]
    return [optional_tag("p.against", _prose(headline.against_base)), scope]


def _case_link(number: int, verdict: Verdict, name: str) -> Content:
    return tag(f"a.{verdict}", str(number), href=f"#case-{number}", title=f"{verdict}: {name}")


def _cell(cell: Cell) -> Content:
    match cell:
        case Name():
            return [tag("code", cell.text), cell.suffix]
        case Verdict():
            return tag(f"span.word.{cell}", cell)
        case Agreement() if cell in AGREEMENT_COLOURS:
            return tag(f"span.word.{AGREEMENT_COLOURS[cell]}", spaced(cell))
        case Agreement():
            return spaced(cell)
    return _prose(cell)


def _details(title: Content, body: Content, is_open: bool) -> Content:
    """Fold `body` away, unless it is empty, as a chart with nothing to plot is."""
    inner = to_html(body)
    attributes = {"open": ""} if is_open else {}
    return tag("details", tag("summary", title), Markup(inner), **attributes) if inner else None


def _callout(callout: Callout) -> Content:
    """Render a callout as a box, whose edge has the colour of its severity."""
    title = [f"{callout.label.capitalize()}: ", _prose(callout.message), " ", optional_tag("code", callout.code)]
    place = None
    if location := callout.location:
        module: Content = [" in ", tag("code", location.module)] if location.module else None
        place = tag("p", tag("b", str(location)), " ", optional_tag("code", location.source), module)
    library = tag("p", "in ", tag("code", callout.library)) if callout.library else None
    evidence = optional_tag("p.quiet", _prose(" ".join(callout.evidence)))
    severity = f".severity-{callout.label}" if isinstance(callout.label, Severity) else ""
    return tag(f"section.callout{severity}", tag("h3", title), place, library, evidence, _blocks(callout.blocks))
