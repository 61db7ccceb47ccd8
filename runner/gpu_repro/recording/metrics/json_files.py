"""JSON, and JSON Lines."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpu_repro.errors import Unreadable
from gpu_repro.recording.metrics.series import STEP_NAMES, Sample
from gpu_repro.util.text_files import MAX_LINE, lines_of, open_text

MAX_BYTES = 64 << 20  # of a file that cannot be read line by line
BLANK = re.compile(r"\s*")


def json_samples(path: Path) -> Iterator[Sample]:
    try:
        for document in _by_line(path) if _has_lines(path) else _whole(path):
            yield from _leaves(document, "", None)
    except RecursionError:
        raise Unreadable("is nested too deeply") from None


def _has_lines(path: Path) -> bool:
    with open_text(path) as file:
        lines = (line for line in iter(lambda: file.readline(MAX_LINE), "") if line.strip())
        try:
            return isinstance(json.loads(next(lines, "")), dict | list)
        except ValueError:
            return False


def _by_line(path: Path) -> Iterator[object]:
    with open_text(path) as file:
        for number, line in enumerate(lines_of(file)):
            yield from _documents(line.lstrip("\ufeff"), number)


def _whole(path: Path) -> Iterator[object]:
    if path.stat().st_size > MAX_BYTES:
        raise Unreadable(f"is larger than {MAX_BYTES >> 20} MiB; JSON Lines may be of any size")
    with open_text(path) as file:
        return _documents(file.read(), 0)


def _documents(text: str, lines_before: int) -> Iterator[object]:
    """There are several where a script calls json.dump on a file that it appends to."""
    decoder, at = json.JSONDecoder(), 0
    while (blank := BLANK.match(text, at)) and blank.end() < len(text):
        try:
            document, at = decoder.raw_decode(text, blank.end())
        except json.JSONDecodeError as error:
            place = f"{error.msg.removesuffix(' at')} on line {lines_before + error.lineno}"
            raise Unreadable(f"is not JSON ({place}); for other text, add a `pattern`") from None
        except ValueError:
            raise Unreadable("has a number with too many digits") from None
        yield document


def _leaves(value: Any, path: str, step: object) -> Iterator[Sample]:
    """Values by dotted path. The items of a list share its path, and so make a curve."""
    if isinstance(value, dict):
        step = next((value[name] for name in STEP_NAMES if isinstance(value.get(name), int | float)), step)
        for key, item in value.items():
            yield from _leaves(item, f"{path}.{key}" if path else key, step)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, path, step)
    else:
        yield Sample(path, value, step)
