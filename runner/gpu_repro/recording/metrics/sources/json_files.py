"""Read metrics from JSON and JSON Lines."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gpu_repro.errors import Unreadable
from gpu_repro.recording.metrics.series import STEP_NAMES, Sample
from gpu_repro.recording.metrics.sources import WELL_KNOWN_STEM, MetricSource, csv_files
from gpu_repro.util.text_files import MAX_LINE, leading_text, lines_of, open_text

SUFFIXES = (".json", ".jsonl")
MAX_BYTES = 64 << 20  # of a file that cannot be read line by line
MAX_UNDECLARED_BYTES = 20 << 20
NOT_WHITESPACE = re.compile(r"\S")


def _is_json(path: Path) -> bool:
    """Tell JSON by its suffix, or by its first character if the suffix names no format."""
    suffix = path.suffix.lower()
    if suffix in SUFFIXES:
        return True
    return suffix not in csv_files.SUFFIXES and leading_text(path).startswith(("{", "["))


def _large_files(paths: Sequence[Path]) -> Iterator[Path]:
    """Yield the .json files that are too large to load unasked. A results.json may hold every prediction."""
    for path in paths:
        with contextlib.suppress(OSError):
            if path.suffix == ".json" and path.stat().st_size > MAX_UNDECLARED_BYTES:
                yield path


def _samples(path: Path) -> Iterator[Sample]:
    """Yield every value in the file, named by its dotted path."""
    if not leading_text(path):
        raise Unreadable("is empty")
    try:
        documents = _read_by_line(path) if _is_json_lines(path) else _read_whole(path)
        for document in documents:
            yield from _flatten(document, name="", step=None)
    except RecursionError:
        raise Unreadable("is nested too deeply") from None


def _is_json_lines(path: Path) -> bool:
    """Return whether the first line that is not blank is a whole object or list."""
    with open_text(path) as file:
        line = file.readline(MAX_LINE)
        while line.isspace():
            line = file.readline(MAX_LINE)
    try:
        return isinstance(json.loads(line), dict | list)
    except ValueError:
        return False


def _read_by_line(path: Path) -> Iterator[object]:
    with open_text(path) as file:
        for lines_before, line in enumerate(lines_of(file)):
            # Files that were concatenated keep their BOMs, and a decoder removes only the first.
            yield from _parse_documents(line.lstrip("\ufeff"), lines_before)


def _read_whole(path: Path) -> Iterator[object]:
    if path.stat().st_size > MAX_BYTES:
        raise Unreadable(f"is larger than {MAX_BYTES >> 20} MiB; JSON Lines may be of any size")
    with open_text(path) as file:
        return _parse_documents(file.read(), lines_before=0)


def _parse_documents(text: str, lines_before: int) -> Iterator[object]:
    """Yield each JSON document in `text`. There are several if a script calls json.dump on a file it appends to."""
    decoder = json.JSONDecoder()
    position = 0
    while first_character := NOT_WHITESPACE.search(text, position):
        try:
            document, position = decoder.raw_decode(text, first_character.start())
        except json.JSONDecodeError as error:
            place = f"{error.msg.removesuffix(' at')} on line {lines_before + error.lineno}"
            raise Unreadable(f"is not JSON ({place}); for other text, add a `pattern`") from None
        except ValueError:
            raise Unreadable("has a number with too many digits") from None
        yield document


def _flatten(value: Any, name: str, step: object) -> Iterator[Sample]:
    """Yield the scalars in `value` by dotted path. The items of a list share its path, and so make a curve."""
    if isinstance(value, dict):
        step = next((value[key] for key in STEP_NAMES if isinstance(value.get(key), int | float)), step)
        for key, item in value.items():
            yield from _flatten(item, f"{name}.{key}" if name else key, step)
    elif isinstance(value, list):
        for item in value:
            yield from _flatten(item, name, step)
    else:
        yield Sample(name, value, step)


SOURCE = MetricSource(
    well_known_names=rf"{WELL_KNOWN_STEM}\.jsonl?",
    reads=_is_json,
    samples=_samples,
    skipped_files=_large_files,
)
