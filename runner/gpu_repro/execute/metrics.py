"""Read a run's declared metrics from its log and its files, before its view is deleted."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpu_repro.results import Reading
from gpu_repro.spec.model import Metric

MAX_LINE = 1 << 16
MAX_JSON_BYTES = 64 << 20
EXPONENT = re.compile(r"[eE][-+]?\d+\b")
COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")

FileState = tuple[int, int, int] | None


def file_state(path: Path) -> FileState:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_mtime_ns, status.st_ctime_ns


def read_metric(metric: Metric, log: Path, cwd: Path, before: FileState) -> Reading:
    """`metric` has its placeholders filled. `before` is its file's state when the run began."""
    if metric.file is None:
        return _last_match(metric.pattern or "", log, "the script's output")
    path = cwd / metric.file
    state, name = file_state(path), os.path.basename(metric.file)
    if state is None:
        return Reading(missing=f"the run wrote no {name}")
    if state == before:
        return Reading(missing=f"{name} was there before the run, which did not write it")
    try:
        found = _last_match(metric.pattern, path, name) if metric.pattern else _from_json(metric, path)
    except OSError as error:
        return Reading(missing=f"{name} cannot be read: {error.strerror}")
    return Reading(found.value, written=state[1] / 1e9, missing=found.missing)


def _number(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        # [\d.]+ also takes the full stop that ends a sentence.
        return float(value.strip().rstrip("%.,;") if isinstance(value, str) else value)
    except (ValueError, OverflowError):
        return None


def _last_match(pattern: str, path: Path, place: str) -> Reading:
    expression, last, offset = re.compile(pattern), None, 0
    with path.open("rb") as file:
        while raw := file.readline(MAX_LINE):
            start = offset
            for part in raw.split(b"\r"):  # progress bars redraw one line
                line = COLOURS.sub("", part.decode(errors="replace")).lstrip("\ufeff").rstrip("\n")
                for match in expression.finditer(line):
                    if match[1] is not None:
                        exponent = EXPONENT.match(line, match.end(1))  # [\d.]+ stops short of it
                        last = (match[1] + (exponent[0] if exponent else ""), start + match.end(1))
                start += len(part) + 1
            offset += len(raw)
    if last is None:
        return Reading(missing=f"its pattern matches no line of {place}")
    value = _number(last[0])
    if value is None:
        return Reading(missing=f"its pattern caught {last[0][:40]!r}, which is not a number")
    return Reading(value, log_offset=last[1])


def _from_json(metric: Metric, path: Path) -> Reading:
    if path.stat().st_size > MAX_JSON_BYTES:
        return Reading(missing=f"{path.name} is larger than {MAX_JSON_BYTES >> 20} MiB")
    try:
        leaves = dict(_leaves(json.loads(path.read_bytes()), ""))
    except (ValueError, RecursionError) as error:
        return Reading(missing=f"{path.name} is not JSON ({error}); for other text, add a `pattern`")
    key = metric.key or metric.name
    if key not in leaves:
        numbers = [name for name, value in leaves.items() if _number(value) is not None]
        return Reading(missing=f"{path.name} has no key '{key}'; its numbers are: {', '.join(numbers[:20]) or 'none'}")
    value = _number(leaves[key])
    if value is None:
        return Reading(missing=f"'{key}' in {path.name} is {str(leaves[key])[:40]!r}, not a number")
    return Reading(value)


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Values by dotted path. The items of a list share its path, so the last one counts."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, path)
    else:
        yield path, value
