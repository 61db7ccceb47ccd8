"""CSV and its kin, as loggers write them and as spreadsheets save them."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from gpu_repro.errors import Unreadable
from gpu_repro.recording.metrics.numbers import is_number
from gpu_repro.recording.metrics.series import STEP_NAMES, Sample
from gpu_repro.util.text_files import lines_of, open_text

DELIMITERS = "\t;|,"  # of two that fit equally, the one that is rarer inside a cell comes first
HEAD_LINES = 50
NO_VALUE = {"", "-", "--", "\u2013", "\u2014", "n/a", "#n/a", "na", "none", "null"}
UNIT = re.compile(r"\W*|\(.*\)|\[.*\]|m?s")
SUMMARY = re.compile(r"(grand |sub)?totals?|sum|mean|average|avg|std", re.IGNORECASE)

Row = tuple[int, list[str]]  # its line, and its cells


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    header_line: int
    names: list[str]


def table_samples(path: Path) -> Iterator[Sample]:
    with open_text(path) as file:
        lines = lines_of(file)
        head = list(itertools.islice(lines, HEAD_LINES))
        layouts = [layout for delimiter in DELIMITERS if (layout := _layout(head, delimiter))]
        if not layouts:
            raise Unreadable("is not JSON, nor a table with names above numbers; for other text, add a `pattern`")
        layout = max(layouts, key=lambda layout: (len(layout.names), layout.delimiter == "," and len(layout.names) < 2))
        try:
            yield from _samples(layout, _rows(itertools.chain(head, lines), layout.delimiter))
        except csv.Error as error:
            raise Unreadable(f"is not a table ({error})") from None


def _rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip().strip("\ufeff\u200b\x1a") for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield reader.line_num, cells


def _layout(head: list[str], delimiter: str) -> _Layout | None:
    """The header is the widest row without numbers that has numbers below it. Titles are narrower."""
    try:
        rows = [(line, cells, any(map(is_number, cells))) for line, cells in _rows(head, delimiter)]
    except csv.Error:
        return None
    header = best = None
    for line, cells, numeric in rows:
        if not numeric and _has_names(cells) and len(cells) > (len(header.names) if header else 0) - (best is None):
            header = _Layout(delimiter, line, cells)
        elif numeric and header is not None and (best is None or len(header.names) > len(best.names)):
            best = header
    return best


def _has_names(cells: list[str]) -> bool:
    """A row of units, or of dashes, may lie between the header and the numbers."""
    return not all(UNIT.fullmatch(cell) for cell in cells)


def _samples(layout: _Layout, rows: Iterator[Row]) -> Iterator[Sample]:
    names = layout.names
    step = next((n for wanted in STEP_NAMES for n, name in enumerate(names) if name.lower() == wanted), None)
    columns = [f"{name} (column {n + 1})" if names.count(name) > 1 else name for n, name in enumerate(names)]
    counted = False  # whether the rows begin with a number, so that "Total" cannot be a row's name
    for line, cells in rows:
        if (
            line <= layout.header_line
            or cells == names
            or not _has_names(cells)
            or (cells[0].startswith("#") and not is_number(cells[-1]))
        ):
            continue
        if counted and SUMMARY.fullmatch(cells[0].rstrip(":")):
            continue
        counted = counted or is_number(cells[0])
        if len(cells) > len(names):
            raise Unreadable(
                f"has {len(cells)} cells on line {line}, under {len(names)} names; "
                f"name every column, and quote cells that hold {layout.delimiter!r}"
            )
        at = cells[step] if step is not None and step < len(cells) else None
        for name, cell in zip(columns, cells, strict=False):
            if name and cell.lower() not in NO_VALUE:  # Lightning leaves out what a step did not log
                yield Sample(name, cell, at, layout.delimiter == ";")
