"""Read metrics from CSV and TSV, as loggers write them and as spreadsheets save them."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from gpu_repro.errors import Unreadable
from gpu_repro.recording.metrics.numbers import is_number
from gpu_repro.recording.metrics.series import STEP_NAMES, Sample, with_position
from gpu_repro.recording.metrics.sources import WELL_KNOWN_STEM, MetricSource
from gpu_repro.util.text_files import leading_text, lines_of, open_text

SUFFIXES = (".csv", ".tsv")
DELIMITERS = "\t;|,"  # of two that fit equally, the one that is rarer inside a cell comes first
HEAD_LINES = 50  # the header is looked for in these
# The BOM of a file that was appended to another, a zero-width space, and the end-of-file mark of DOS.
INVISIBLE = "\ufeff\u200b\x1a"
NO_VALUE = {"", "-", "--", "\u2013", "\u2014", "n/a", "#n/a", "na", "none", "null"}
UNIT_OR_RULE = re.compile(r"\W*|\(.*\)|\[.*\]|m?s")
SUMMARY_LABEL = re.compile(r"(grand |sub)?totals?|sum|mean|average|avg|std", re.IGNORECASE)

Row = tuple[int, list[str]]  # its line number, and its cells


@dataclass(frozen=True)
class Header:
    """The row that names the columns, and the delimiter that splits it."""

    delimiter: str
    line: int
    names: list[str]


def _samples(path: Path) -> Iterator[Sample]:
    """Yield every cell below the header, named by its column."""
    if not leading_text(path):
        raise Unreadable("is empty")
    with open_text(path) as file:
        lines = lines_of(file)
        head = list(itertools.islice(lines, HEAD_LINES))
        header = find_header(head)
        rows = _rows(itertools.chain(head, lines), header.delimiter)
        try:
            yield from _cells(header, _data_rows(header, rows))
        except csv.Error as error:
            raise Unreadable(f"is not a table ({error})") from None


def _rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """Yield the rows that are not empty, without the empty cells at their ends."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip().strip(INVISIBLE) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield reader.line_num, cells


def find_header(head: list[str]) -> Header:
    """Look for the header with each delimiter, and return the one with the most columns.

    `csv.Sniffer` cannot choose the delimiter. It wants the same number of them on nearly every line, so it gives up on
    a title above the header, on rows that end early, and on a single column.
    """
    headers = [header for delimiter in DELIMITERS if (header := _header_with(delimiter, head))]
    if not headers:
        raise Unreadable("is not JSON, nor a table with names above numbers; for other text, add a `pattern`")
    widest = max(headers, key=lambda header: len(header.names))
    if len(widest.names) == 1:  # no delimiter shows in a single column, so it is taken as plain CSV
        return next((header for header in headers if header.delimiter == ","), widest)
    return widest


def _header_with(delimiter: str, head: list[str]) -> Header | None:
    """Return the widest row without numbers that has numbers below it. Titles are narrower than the header."""
    try:
        rows = list(_rows(head, delimiter))
    except csv.Error:
        return None
    candidate: Header | None = None
    header: Header | None = None
    for line, cells in rows:
        if any(map(is_number, cells)):
            if candidate and (header is None or len(candidate.names) > len(header.names)):
                header = candidate
        elif not _is_units_or_rule(cells):
            width = len(candidate.names) if candidate else 0
            # Of two equally wide rows above the first numbers, the lower is the header.
            if len(cells) > width or (len(cells) == width and header is None):
                candidate = Header(delimiter, line, cells)
    return header


def _is_units_or_rule(cells: list[str]) -> bool:
    """Return whether a row holds only units or dashes, as may lie between the header and the numbers."""
    return all(UNIT_OR_RULE.fullmatch(cell) for cell in cells)


def _data_rows(header: Header, rows: Iterable[Row]) -> Iterator[list[str]]:
    """Yield the rows of data, passing over titles, repeated headers, units, comments and totals."""
    rows_are_numbered = False  # only then can "Total" or "Mean" not be the name of a row of data
    for line, cells in rows:
        is_comment = cells[0].startswith("#") and not is_number(cells[-1])
        if line <= header.line or cells == header.names or is_comment or _is_units_or_rule(cells):
            continue
        if rows_are_numbered and SUMMARY_LABEL.fullmatch(cells[0].rstrip(":")):
            continue
        rows_are_numbered = rows_are_numbered or is_number(cells[0])
        if len(cells) > len(header.names):
            raise Unreadable(
                f"has {len(cells)} cells on line {line}, under {len(header.names)} names; "
                f"name every column, and quote cells that hold {header.delimiter!r}"
            )
        yield cells


def _cells(header: Header, rows: Iterable[list[str]]) -> Iterator[Sample]:
    """Yield a sample for each cell that has a value. Lightning leaves empty what a step did not log."""
    names = [
        with_position(name, position) if header.names.count(name) > 1 else name
        for position, name in enumerate(header.names, 1)
    ]
    lowercase = [name.lower() for name in header.names]
    step_column = next((lowercase.index(name) for name in STEP_NAMES if name in lowercase), None)
    decimal_comma = header.delimiter == ";"
    for cells in rows:
        step = cells[step_column] if step_column is not None and step_column < len(cells) else None
        for name, cell in zip(names, cells, strict=False):
            if name and cell.lower() not in NO_VALUE:
                yield Sample(name, cell, step, decimal_comma)


SOURCE = MetricSource(
    well_known_names=rf"({WELL_KNOWN_STEM}|summary|progress)\.(csv|tsv)",  # timm and stable-baselines3 write those two
    reads=lambda path: True,  # a table may have any name
    samples=_samples,
)
