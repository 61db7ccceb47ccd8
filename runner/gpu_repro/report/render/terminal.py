"""Render the report on a terminal, or as plain text. Nothing here is read as rich markup."""

import io
import sys
from collections.abc import Iterable, Iterator, Sequence

import rich.table
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from gpu_repro.model.enums import Agreement, Severity, Verdict
from gpu_repro.model.report import Report
from gpu_repro.report.blocks import (
    Block,
    Callout,
    Case,
    Cell,
    Code,
    Details,
    Diff,
    Headline,
    Name,
    Paragraph,
    Priority,
    Table,
)
from gpu_repro.report.diff_lines import changed_lines
from gpu_repro.report.formatting import joined, spaced
from gpu_repro.report.layout import layout
from gpu_repro.util.text import one_line, printable

VERDICT_COLOURS = {Verdict.PASS: "green", Verdict.FAIL: "red", Verdict.ERROR: "red"}
SEVERITY_COLOURS = {Severity.ERROR: "red", Severity.WARNING: "yellow", Severity.NOTE: "cyan"}
DIFF_COLOURS = {"+": "green", "-": "red"}


def print_report(report: Report, console: Console) -> None:
    """Print the report without its charts and low-priority detail.

    The end is what stays on the screen. So a report with a table of verdicts, which is a long one, is printed with
    the most important last, and ends with its headline again. Lines are never wrapped, because that could put a
    user's `::` at the start of one, where a GitHub runner would obey it.
    """
    headline, *blocks = _unfolded(layout(report))
    if any(isinstance(block, Table) and block.priority == Priority.VERDICT for block in blocks):
        blocks = [*sorted(blocks, key=lambda block: block.priority, reverse=True), headline]
    for line in _lines([headline, *blocks]):
        console.print(line, soft_wrap=True)


def plain_text(blocks: Iterable[Block]) -> str:
    """Return what a terminal shows of these blocks, without colours."""
    return "\n".join(line.plain for line in _lines(_unfolded(blocks)))


def _unfolded(blocks: Iterable[Block]) -> Iterator[Block]:
    """Yield the blocks that a terminal shows. It cannot fold, so details become their content or their digest."""
    for block in blocks:
        if isinstance(block, Details):
            yield from _unfolded(block.digest if block.priority == Priority.LOW else block.blocks)
        elif block.priority != Priority.LOW:
            yield block


def _lines(blocks: Iterable[Block]) -> Iterator[Text]:
    """Render blocks with a blank line between them. A paragraph stays with the table or paragraph before it."""
    previous = None
    for block in blocks:
        if lines := list(_block(block)):
            continues = isinstance(block, Paragraph) and isinstance(previous, Table | Paragraph)
            if previous is not None and not continues:
                yield Text()
            yield from lines
            previous = block


def _block(block: Block, indent: str = "") -> Iterator[Text]:
    """Render one block. Charts, links and the footer have no form here."""
    match block:
        case Headline():
            yield from _headline(block, block.summary)
        case Case():
            yield from _headline(block.headline, f"{block.name}: {block.headline.summary}")
            if body := list(_lines(_unfolded(block.blocks))):
                yield from [Text(), *body]
        case Callout():
            yield from _callout(block)
        case Paragraph():
            text = joined(": ", [block.lead, "\n".join(map(one_line, block.sentences))])
            yield from _indented(text.splitlines(), indent)
        case Code():
            yield from _indented(printable(block.text).splitlines(), indent + ("| " if block.is_log else "    "))
        case Diff():
            yield from _diff(block)
        case Table():
            yield from _indented(_columns(block), indent)


def _indented(lines: Iterable[str], indent: str) -> list[Text]:
    return [Text(printable(indent + line).rstrip()) for line in lines]


def _labelled(label: str, colour: str, text: str) -> Text:
    return Text.assemble((label, f"bold {colour}"), "  ", one_line(text))


def _headline(headline: Headline, summary: str) -> Iterator[Text]:
    colour = "yellow" if headline.has_caveat else VERDICT_COLOURS[headline.verdict]
    yield _labelled(headline.verdict.upper(), colour, summary)
    sentences = [one_line(text) for text in (headline.against_base, *headline.scope) if text]
    yield from _indented(sentences, " " * (len(headline.verdict) + 2))


def _callout(callout: Callout) -> Iterator[Text]:
    """Render a callout as a compiler would: `error[code]`, the message, and an arrow to the line."""
    label = f"{callout.label}[{callout.code}]" if callout.code else str(callout.label)
    colour = SEVERITY_COLOURS[callout.label] if isinstance(callout.label, Severity) else ""
    yield _labelled(label, colour, callout.message)
    if location := callout.location:
        parts = [f"--> {location}", location.source, f"({location.module})" if location.module else ""]
        yield from _indented(["   ".join(one_line(part) for part in parts if part)], "  ")
    if callout.library:
        yield from _indented([f"in {one_line(callout.library)}"], "      " if callout.location else "  ")
    yield from _indented(map(one_line, callout.evidence), "  ")
    for block in _unfolded(callout.blocks):
        yield from _block(block, "  ")


def _diff(diff: Diff) -> Iterator[Text]:
    """Render only the changed lines that are not blank, each run of them beside its place in the unpatched file."""
    yield Text(one_line(diff.title), "bold")
    changed = [line for line in changed_lines(diff.text) if line.text.strip()]
    places = [one_line(f"{line.file}:{line.line}") for line in changed]
    width = max(map(cell_len, places), default=0)
    for place, previous, line in zip(places, ["", *places], changed, strict=False):
        for text in printable(line.text).split("\n"):
            (label,) = _indented([place if place != previous else ""], "  ")
            label.pad_right(width + 4 - label.cell_len)
            yield label + Text(printable(f"{line.sign} {text}").rstrip(), DIFF_COLOURS[line.sign])
    yield from _indented(map(one_line, diff.notes), "  ")


def _columns(table: Table) -> list[str]:
    """Align a table's columns at their full width, however narrow the terminal is. An empty header is left out."""
    rows: Sequence[Sequence[Cell]] = [table.header, *table.rows] if any(table.header) else table.rows
    grid = rich.table.Table.grid(padding=(0, 3, 0, 0))
    for row in rows:
        grid.add_row(*(Text(one_line(_cell(cell))) for cell in row))
    unlimited = Console(file=io.StringIO(), width=sys.maxsize, height=len(rows))
    return ["".join(segment.text for segment in line) for line in unlimited.render_lines(grid, pad=False)]


def _cell(cell: Cell) -> str:
    if isinstance(cell, Name):
        return cell.text + cell.suffix
    return spaced(cell) if isinstance(cell, Agreement) else str(cell)
