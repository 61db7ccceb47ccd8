"""Render the report as Markdown, for report.md, the job summary and the pull-request comment."""

from collections.abc import Iterable
from urllib.parse import quote

from gpu_repro.model.enums import Agreement, Severity, Verdict
from gpu_repro.model.report import Report
from gpu_repro.report.blocks import (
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
    Location,
    Name,
    Paragraph,
    Table,
)
from gpu_repro.report.formatting import joined, spaced
from gpu_repro.report.layout import layout
from gpu_repro.report.pull_request import NO_PULL_REQUEST, PullRequest
from gpu_repro.report.render.markdown_escape import code_span, fenced, prose
from gpu_repro.report.render.size_limit import fit
from gpu_repro.util.text import plural, printable, sentence, shorten

ICONS = {Verdict.PASS: "✅", Verdict.FAIL: "❌", Verdict.ERROR: "⚠️"}
CAVEAT_ICON = "🟡"
LEFT_OUT = "*Some detail is left out to fit. report.md, in the uploaded results, has all of it.*"
MAX_LOG_CHARACTERS = 4000
MAX_DIFF_LINES, MAX_DIFF_LINE_LENGTH = 60, 240
BLOCK_BREAK, LINE_BREAK = "\n\n", "  \n"


def render_markdown(
    report: Report, source_url: str | None = None, max_bytes: int | None = None, pull: PullRequest = NO_PULL_REQUEST
) -> str:
    """Render the report in at most `max_bytes`, which must have room for the headline and the footer.

    With `source_url`, which is the project's root at the checked commit, lines of code become links.
    """

    def size(block: Block) -> int:
        text = _block(block, source_url)
        return len((text + BLOCK_BREAK).encode()) if text else 0

    blocks = layout(report, pull)
    whole = _blocks(blocks, source_url) + "\n"
    if max_bytes is None or len(whole.encode()) <= max_bytes:
        return whole
    ending = LEFT_OUT + "\n"
    return _blocks(fit(blocks, max_bytes - len(ending), size), source_url) + BLOCK_BREAK + ending


def _blocks(blocks: Iterable[Block], source_url: str | None) -> str:
    return joined(BLOCK_BREAK, (_block(block, source_url) for block in blocks))


def _block(block: Block, source_url: str | None) -> str:
    """Render one block. It is empty if Markdown has no form for it."""
    match block:
        case Headline():
            return _headline(block, f"### {_icon(block)} {block.verdict.upper()}")
        case Paragraph():
            lead = f"**{prose(block.lead.capitalize())}:**" if block.lead else ""
            return joined(" ", [lead, _lines(block.sentences)])
        case Table():
            header, *rows = ([_cell(cell) for cell in row] for row in (block.header, *block.rows))
            return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
        case Code():
            return fenced(block.text[-MAX_LOG_CHARACTERS:] if block.is_log else block.text, block.language)
        case Diff():
            return _diff(block)
        case Callout():
            return _callout(block, source_url)
        case Details():
            return _details(block.title, _blocks(block.blocks, source_url), block.is_open)
        case Case():
            body = [_headline(block.headline, code_span(block.name)), _blocks(block.blocks, source_url)]
            title = f"{_icon(block.headline)} {block.noun} {block.number}"
            return _details(title, joined(BLOCK_BREAK, body), block.is_open)
        case Chart():
            return _blocks(block.fallback, source_url)
        case CaseLinks():
            return ""
        case Footer():
            return f"<sub>{' '.join(_cell(part, in_table=False) for part in block.parts)}</sub>"


def _icon(headline: Headline) -> str:
    return CAVEAT_ICON if headline.has_caveat else ICONS[headline.verdict]


def _headline(headline: Headline, label: str) -> str:
    parts = [f"{label}: {prose(headline.summary)}", prose(headline.against_base), _lines(headline.scope)]
    return joined(BLOCK_BREAK, parts)


def _lines(sentences: Iterable[str]) -> str:
    return joined(LINE_BREAK, map(prose, sentences))


def _cell(cell: Cell, in_table: bool = True) -> str:
    match cell:
        case Name():
            return code_span(cell.text, in_table) + cell.suffix
        case Verdict():
            return f"{ICONS[cell]} {cell}"
        case Agreement():
            return spaced(cell)
    return prose(cell, in_table)


def _diff(diff: Diff) -> str:
    """Render a diff. A long one is cut, so that a comment has room for it."""
    lines = printable(diff.text).rstrip("\n").split("\n")
    shown = [shorten(line, MAX_DIFF_LINE_LENGTH) for line in lines[:MAX_DIFF_LINES]]
    left_out = len(lines) - len(shown)
    what = f"{plural(left_out, 'more line')} not shown" if left_out else "Long lines are cut"
    pointer = "" if shown == lines else f"{what}. `{diff.whole_in}`, in the results, has the whole diff."
    parts = [f"**{prose(diff.title)}**", fenced("\n".join(shown), "diff"), _lines([pointer, *diff.notes])]
    return joined(BLOCK_BREAK, parts)


def _details(title: str, body: str, is_open: bool) -> str:
    """Fold `body` away. The title is raw HTML, which is why it may hold only our own words."""
    start = "<details open>" if is_open else "<details>"
    return f"{start}<summary>{title}</summary>\n\n{body}\n\n</details>" if body else ""


def _callout(callout: Callout, source_url: str | None) -> str:
    """Render a callout. A finding gets a heading, unless it is a note with no code to show."""
    label, body = callout.label.capitalize(), _blocks(callout.blocks, source_url)
    has_code = callout.location or callout.library or any(isinstance(block, Code) for block in callout.blocks)
    if callout.label == Severity.NOTE and callout.code and not has_code:
        text = " ".join([sentence(callout.message), *callout.evidence])
        return joined(" ", [f"**{label}** ({code_span(callout.code)}):", prose(text), body])
    if callout.code:
        opening = f"#### {label}: {code_span(callout.code)}{BLOCK_BREAK}{prose(callout.message)}"
    else:
        opening = f"**{label}:** {prose(callout.message)}"
    if callout.location:
        opening += LINE_BREAK + _location(callout.location, source_url)
    if callout.library:
        opening += f"{LINE_BREAK}in {code_span(callout.library)}"
    evidence = "\n".join(f"- {prose(text)}" for text in callout.evidence)
    return joined(BLOCK_BREAK, [opening, evidence, body])


def _location(location: Location, source_url: str | None) -> str:
    """Render a line of code, with a link if its file is inside the project."""
    text = code_span(str(location))
    if source_url and not location.file.startswith("/") and ".." not in location.file.split("/"):
        anchor = "" if location.line is None else f"#L{location.line}"
        text = f"[{text}]({source_url}/{quote(location.file, errors='replace')}{anchor})"
    if location.source:
        text += f" {code_span(location.source)}"
    if location.module:
        text += f" in {code_span(location.module)}"
    return text
