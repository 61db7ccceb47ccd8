"""Split JSON, tables and other metric files by key, so that a timing in one can be told from the results.

The readers of metrics pass over titles, totals and empty cells. Here every value counts, and so does its position.
"""

import csv
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpu_repro.errors import Unreadable
from gpu_repro.probe.checkpoints.errors import PARSE_ERRORS, CannotSplit
from gpu_repro.probe.checkpoints.json_text import JSON_DECODER, check_json_size
from gpu_repro.probe.checkpoints.leaves import Leaves
from gpu_repro.probe.checkpoints.masks import Masks
from gpu_repro.probe.checkpoints.parts import Part, Parts, Place
from gpu_repro.recording.metrics.numbers import is_number
from gpu_repro.recording.metrics.sources import csv_files, is_well_known, json_files, source_for
from gpu_repro.util.text_files import lines_of, open_text

MAX_BYTES = 16 << 20  # of a JSON document or a table. Splitting takes about a second for each megabyte.


def parts_by_key(path: Path, masks: Masks) -> tuple[Part, ...]:
    """Return a part for each key or column. There are none for a file of another kind, or one that we cannot parse."""
    parts, suffix, size = Parts(masks), path.suffix.lower(), path.stat().st_size
    source = source_for(path) if is_well_known(path.name) else None
    if not size or (size > MAX_BYTES and (source is None or suffix == ".json")):
        return ()
    try:
        if suffix in json_files.SUFFIXES:
            with open_text(path) as file:
                _add_json(parts, lines_of(file) if suffix == ".jsonl" else [file.read()])
        elif suffix in csv_files.SUFFIXES:
            with open_text(path) as file:
                _add_table(parts, lines_of(file), "\t" if suffix == ".tsv" else ",")
        elif source:
            for sample in source.samples(path):
                Leaves(parts).add(sample.value, Place(sample.name).item(sample.step))
    except (Unreadable, CannotSplit, csv.Error, *PARSE_ERRORS):
        if source and source.has_timestamps:  # its bytes would differ in every run
            raise
        return ()
    return parts.finish()


def _add_json(parts: Parts, texts: Iterable[str]) -> None:
    """Add each value under its dotted path. The items of a list share their names, like the rows of a table."""
    leaves, numbers = Leaves(parts, numbered=0), itertools.count()
    for text in texts:
        check_json_size(text)
        position = 0
        while start := json_files.NOT_WHITESPACE.search(text, position):
            document, position = JSON_DECODER.raw_decode(text, start.start())
            number = next(numbers)
            leaves.add(document, Place().item(number) if number else Place())


def _add_table(parts: Parts, lines: Iterator[str], usual_delimiter: str) -> None:
    """Add each cell under the name of its column. Titles, and cells that have no column, make a part without a name."""
    head = list(itertools.islice(lines, csv_files.HEAD_LINES))
    try:
        header = csv_files.find_header(head)
    except Unreadable:  # there are no numbers, or no names
        first = next(csv.reader(head, delimiter=usual_delimiter))
        header = csv_files.Header(usual_delimiter, 1, [] if any(map(is_number, first)) else first)
    rows = csv.reader(itertools.chain(head, lines), delimiter=header.delimiter)
    for row in rows:
        names = header.names if rows.line_num > header.line else []
        for column, cell in enumerate(row):
            if column < len(names):
                parts.add_text(Place(names[column]).item(rows.line_num), cell)
            elif rows.line_num != header.line or not header.names:
                parts.add_text(Place().item((rows.line_num, column)), cell)
