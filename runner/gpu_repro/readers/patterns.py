"""Numbers that a regular expression picks out of a log."""

import re
import time
from collections.abc import Iterator
from pathlib import Path

import regex

from gpu_repro.readers import Unreadable
from gpu_repro.readers.text import encoding_of, open_text

CHUNK = 1 << 16
MAX_LINE = 1 << 16
# `regex` can be interrupted, which `re` cannot be outside the main thread.
SECONDS, SECONDS_PER_MEGABYTE = 5, 1
COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
REST = re.compile(r"(,\d+(?![\d.]|,\d))?([eE][-+]?\d+\b)?")  # [\d.]+ stops short of a decimal comma and an exponent
NON_FINITE = re.compile(r"\b(nan|inf|infinity)\b", re.IGNORECASE)
STAND_IN = "7.07070707"
LABELLED = re.compile(r"""\b([^\W\d][\w/@.-]{0,40})['"]? ?[:=] *['"]?[-+]?\.?\d""")

Catch = tuple[str, int]  # the text of a number, and how far into the file it ends


def catches(pattern: str, path: Path, is_log: bool) -> Iterator[Catch]:
    """Raises Unreadable if the pattern is too slow."""
    expression, spent = regex.compile(pattern), 0.0
    for lines, end in _log_blocks(path) if is_log else _file_blocks(path):
        began, allowed = time.thread_time(), SECONDS + SECONDS_PER_MEGABYTE * end / 1e6
        found: list[Catch] = []
        try:
            for line, start in lines:
                found += ((text, start + at) for text, at in _in_line(expression, line))
                if spent + time.thread_time() - began > allowed:
                    raise TimeoutError
        except TimeoutError:
            raise Unreadable(
                f"takes more than {SECONDS} seconds; remove nested repeats such as (a+)+, and a leading .*"
            ) from None
        spent += time.thread_time() - began
        yield from found


def _in_line(expression: "regex.Pattern[str]", line: str) -> Iterator[Catch]:
    end = 0
    for match in expression.finditer(line, timeout=SECONDS):
        if match[1] is not None:
            end, rest = match.end(1), REST.match(line, match.end(1))
            whole = match[1].lstrip("+-").isdigit() and end == match.end()
            yield match[1] + (rest[0] if rest and (whole or not rest[1]) else ""), end
    # A pattern for digits passes over "nan", and the last good value would hide that training broke down.
    if not end and (word := NON_FINITE.search(line)):
        for match in expression.finditer(NON_FINITE.sub(STAND_IN, line), timeout=SECONDS):
            if (match[1] or "").lstrip("+-").startswith(STAND_IN):
                yield word[0], word.end()


def _log_blocks(path: Path) -> Iterator[tuple[list[tuple[str, int]], int]]:
    """Lines with their offsets, a block at a time. A carriage return ends one too, as progress bars use it."""
    with path.open("rb") as file:
        held, offset = b"", 0
        while block := held + (more := file.read(CHUNK)):
            parts = block.splitlines(keepends=True)
            held = parts.pop() if more and len(parts[-1]) < MAX_LINE else b""
            if more and not held and (cut := parts[-1].rfind(b" ", -100)) > 0:  # never in the middle of a number
                parts[-1], held = parts[-1][:cut], parts[-1][cut:]
            lines = []
            for part in parts:
                lines.append((_clean(part.decode(errors="replace")), offset))
                offset += len(part)
            yield lines, offset


def _file_blocks(path: Path) -> Iterator[tuple[list[tuple[str, int]], int]]:
    with path.open("rb") as file:
        is_wide = encoding_of(file.read(CHUNK)) != "utf-8-sig"
    if not is_wide:
        yield from _log_blocks(path)
        return
    with open_text(path) as text:
        offset = 0
        while line := text.readline(MAX_LINE):
            yield [(_clean(line), offset)], (offset := offset + len(line))


def _clean(line: str) -> str:
    return (COLOURS.sub("", line) if "\x1b" in line else line).lstrip("\ufeff").rstrip("\r\n")


def labels_in(log: Path) -> list[str]:
    """What the end of a log calls its numbers."""
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - CHUNK, 0))
        return list(dict.fromkeys(LABELLED.findall(_clean(file.read().decode(errors="replace")))))
