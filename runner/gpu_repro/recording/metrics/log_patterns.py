"""Numbers that a regular expression picks out of a log."""

import itertools
import re
import time
from collections.abc import Iterator
from pathlib import Path

import regex

from gpu_repro.errors import Unreadable
from gpu_repro.util.text_files import open_text

CHUNK = 1 << 16
MAX_LINE = 1 << 16
# `regex` can be interrupted, which `re` cannot be outside the main thread.
SECONDS, SECONDS_PER_MEGABYTE = 5, 1
SIEVE_SECONDS = 0.1
LINE_BOUND = re.compile(
    r"\\[AZ]|\(\?(<?!|>|-?[a-z]*-)|[*+?}]\+"
)  # these may match a line, yet not the same line among others
COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
REST = re.compile(r"(,\d+(?![\d.]|,\d))?([eE][-+]?\d+\b)?")  # [\d.]+ stops short of a decimal comma and an exponent
NON_FINITE = re.compile(r"\b(nan|inf|infinity)\b", re.IGNORECASE)
STAND_IN = "7.07070707"
LABELLED = re.compile(r"""\b([^\W\d][\w/@.-]{0,40})['"]? ?[:=] *['"]?[-+]?\.?\d""")

Catch = tuple[str, int]  # the text of a number, and how far into the file it ends


def catches(pattern: str, path: Path, is_log: bool) -> Iterator[Catch]:
    """Raises Unreadable if the pattern is too slow."""
    expression, spent = regex.compile(pattern), 0.0
    sieve = None if LINE_BOUND.search(pattern) else regex.compile(pattern, regex.MULTILINE)
    for parts, start in _blocks(path) if is_log else _file_blocks(path):
        began, left = time.thread_time(), SECONDS + SECONDS_PER_MEGABYTE * start / 1e6 - spent
        try:
            worthwhile = sieve is None or _may_match(sieve, parts)
        except TimeoutError:  # something like [^x]* is slow across lines
            sieve, worthwhile = None, True
        found = list(_in_block(expression, parts, start, began + left)) if worthwhile else []
        spent += time.thread_time() - began
        yield from found


def _may_match(sieve: "regex.Pattern[str]", parts: list[bytes]) -> bool:
    """Most of a long log holds no metric, and one search of a block is far quicker than one for each line."""
    text = COLOURS.sub("", b"".join(parts).decode(errors="replace")).replace("\r", "\n").replace("\ufeff", "")
    lower = text.lower()
    if "nan" in lower or "inf" in lower:
        text += "\n" + NON_FINITE.sub(STAND_IN, text)
    return sieve.search(text, timeout=SIEVE_SECONDS) is not None


def _in_block(expression: "regex.Pattern[str]", parts: list[bytes], start: int, deadline: float) -> Iterator[Catch]:
    soonest = time.monotonic() + deadline - time.thread_time()  # this clock is cheaper to read
    try:
        for part in parts:
            yield from ((text, start + at) for text, at in _in_line(expression, _clean(part.decode(errors="replace"))))
            start += len(part)
            if time.monotonic() > soonest and time.thread_time() > deadline:
                raise TimeoutError
    except TimeoutError:
        advice = "remove nested repeats such as (a+)+, and a leading .*"
        raise Unreadable(f"takes more than {SECONDS} seconds; {advice}") from None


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


def _blocks(path: Path) -> Iterator[tuple[list[bytes], int]]:
    """Lines, a block at a time, with its offset. A carriage return ends a line too, as progress bars use it."""
    with path.open("rb") as file:
        held, offset = b"", 0
        while block := held + (more := file.read(CHUNK)):
            parts = block.splitlines(keepends=True)
            held = parts.pop() if more and len(parts[-1]) < MAX_LINE else b""
            if more and not held and (cut := parts[-1].rfind(b" ", -100)) > 0:  # never in the middle of a number
                parts[-1], held = parts[-1][:cut], parts[-1][cut:]
            yield parts, offset
            offset += len(block) - len(held)


def _file_blocks(path: Path) -> Iterator[tuple[list[bytes], int]]:
    with open_text(path) as text:
        offset = 0
        while lines := [line.encode() for line in itertools.islice(iter(lambda: text.readline(MAX_LINE), ""), 100)]:
            yield lines, offset
            offset += sum(map(len, lines))


def _clean(line: str) -> str:
    return (COLOURS.sub("", line) if "\x1b" in line else line).lstrip("\ufeff").rstrip("\r\n")


def labels_in(log: Path) -> list[str]:
    """What the end of a log calls its numbers."""
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - CHUNK, 0))
        return list(dict.fromkeys(LABELLED.findall(_clean(file.read().decode(errors="replace")))))
