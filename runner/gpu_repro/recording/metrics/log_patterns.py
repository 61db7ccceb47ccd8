"""Find the numbers that a metric's `pattern` matches in a log or a text file.

Patterns run under `regex`, because it has a timeout. `re` cannot be interrupted outside the main thread.
"""

import itertools
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import regex

from gpu_repro.errors import Unreadable
from gpu_repro.util.redaction import redacted
from gpu_repro.util.text_files import open_text

BLOCK_BYTES = 1 << 16  # of a log
BLOCK_LINES = 100  # of a text file
MAX_LINE = 1 << 16  # a longer line is searched in pieces
TIMEOUT_SECONDS = 5
EXTRA_SECONDS_PER_MEGABYTE = 1
PREFILTER_TIMEOUT_SECONDS = 0.1

# \A, \Z, negative lookarounds, atomic groups, possessive repeats and flags that are turned off. A pattern with one of
# these may match a line alone, yet not the same line among others.
NEEDS_SINGLE_LINE = re.compile(r"\\[AZ]|\(\?(<?!|>|-?[a-z]*-)|[*+?}]\+")
ANSI_ESCAPE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
NUMBER_TAIL = re.compile(r"(?P<decimal_comma>,\d+(?![\d.]|,\d))?([eE][-+]?\d+\b)?")  # what [\d.]+ stops short of
NON_FINITE = re.compile(r"\b(nan|inf|infinity)\b", re.IGNORECASE)
NON_FINITE_AS_DIGITS = "7.07070707"  # any number that a log is unlikely to hold
LABELLED_NUMBER = re.compile(r"""\b([^\W\d][\w/@.-]{0,40})['"]? ?[:=] *['"]?[-+]?\.?\d""")


class MatchedNumber(NamedTuple):
    """The text of a number, and the offset at which it ends."""

    text: str
    end: int


class _Block(NamedTuple):
    """Consecutive lines in UTF-8, and the offset of the first."""

    lines: list[bytes]
    offset: int


def search_log(pattern: str, log: Path) -> Iterator[MatchedNumber]:
    """Yield the numbers that `pattern` matches in a run's output. Raises Unreadable if the pattern is too slow."""
    return _search(pattern, _log_blocks(log))


def search_text_file(pattern: str, path: Path) -> Iterator[MatchedNumber]:
    """Yield the numbers that `pattern` matches in a text file. Raises Unreadable if the pattern is too slow."""
    return _search(pattern, _text_file_blocks(path))


def labels_in(log: Path) -> list[str]:
    """Return the labels of the numbers near the end of a log, such as `acc` for "acc: 0.5", for an error message."""
    with log.open("rb") as file:
        if file.seek(max(log.stat().st_size - BLOCK_BYTES, 0)):
            file.readline()  # the cut may lie inside a secret
        labels = LABELLED_NUMBER.findall(redacted(_plain_text(file.read())))
    return list(dict.fromkeys(labels))


def _search(pattern: str, blocks: Iterable[_Block]) -> Iterator[MatchedNumber]:
    """Search each block line by line, within a limit on CPU time that grows with the text that has been read."""
    compiled = regex.compile(pattern)
    prefilter = None if NEEDS_SINGLE_LINE.search(pattern) else regex.compile(pattern, regex.MULTILINE)
    seconds_spent = 0.0
    for block in blocks:
        began = time.thread_time()
        seconds_left = TIMEOUT_SECONDS + EXTRA_SECONDS_PER_MEGABYTE * block.offset / 1e6 - seconds_spent
        try:
            may_match = prefilter is None or _may_match(prefilter, block)
        except TimeoutError:  # something like [^x]* is slow across lines
            prefilter = None
            may_match = True
        try:
            numbers = list(_search_block(compiled, block, began + seconds_left)) if may_match else []
        except TimeoutError:
            advice = "remove nested repeats such as (a+)+, and a leading .*"
            raise Unreadable(f"takes more than {TIMEOUT_SECONDS} seconds; {advice}") from None
        seconds_spent += time.thread_time() - began
        yield from numbers


def _may_match(prefilter: "regex.Pattern[str]", block: _Block) -> bool:
    """Search a whole block at once, to tell whether any of its lines can match.

    Most of a long log holds no metric. Skipping such blocks cuts the time for 47 MB of progress bars from 4.0 s to
    0.5 s, for each metric of each run.
    """
    text = b"".join(block.lines).decode(errors="replace")
    text = ANSI_ESCAPE.sub("", text).replace("\r", "\n").replace("\ufeff", "")
    lowercase = text.lower()
    if "nan" in lowercase or "inf" in lowercase:
        text += "\n" + NON_FINITE.sub(NON_FINITE_AS_DIGITS, text)
    return prefilter.search(text, timeout=PREFILTER_TIMEOUT_SECONDS) is not None


def _search_block(pattern: "regex.Pattern[str]", block: _Block, cpu_deadline: float) -> Iterator[MatchedNumber]:
    """Yield the numbers in a block's lines. Raises TimeoutError once this thread's CPU time passes the deadline."""
    # The wall clock is cheaper to read, and the deadline cannot pass on it any later than on the CPU clock.
    wall_deadline = time.monotonic() + cpu_deadline - time.thread_time()
    offset = block.offset
    for line in block.lines:
        for number in _search_line(pattern, _plain_text(line)):
            yield MatchedNumber(number.text, offset + number.end)
        offset += len(line)
        if time.monotonic() > wall_deadline and time.thread_time() > cpu_deadline:
            raise TimeoutError


def _search_line(pattern: "regex.Pattern[str]", line: str) -> Iterator[MatchedNumber]:
    """Yield the numbers in one line, or else a `nan` or `inf` that stands where the pattern expects digits."""
    end = 0
    for match in pattern.finditer(line, timeout=TIMEOUT_SECONDS):
        if match[1] is not None:
            end = match.end(1)
            yield MatchedNumber(match[1] + _number_tail(match), end)
    # A pattern for digits passes over "nan", and the last good value would hide that training broke down.
    if not end and (word := NON_FINITE.search(line)):
        for match in pattern.finditer(NON_FINITE.sub(NON_FINITE_AS_DIGITS, line), timeout=TIMEOUT_SECONDS):
            if (match[1] or "").lstrip("+-").startswith(NON_FINITE_AS_DIGITS):
                yield MatchedNumber(word[0], word.end())


def _number_tail(match: "regex.Match[str]") -> str:
    """Return the decimal comma and the exponent that follow the pattern's group, if they belong to its number."""
    tail = NUMBER_TAIL.match(match.string, match.end(1))
    if tail is None:
        return ""
    ends_in_integer = match[1].lstrip("+-").isdigit() and match.end(1) == match.end()
    if tail["decimal_comma"] and not ends_in_integer:  # then the comma separates two numbers
        return ""
    return tail[0]


def _log_blocks(log: Path) -> Iterator[_Block]:
    """Read a log in blocks, keeping byte offsets. A carriage return ends a line too, as progress bars use it."""
    with log.open("rb") as file:
        carried = b""  # the end of the last block, whose line may go on
        offset = 0
        while True:
            chunk = file.read(BLOCK_BYTES)
            data = carried + chunk
            if not data:
                return
            lines = data.splitlines(keepends=True)
            carried = b""
            if chunk and len(lines[-1]) < MAX_LINE:
                carried = lines.pop()
            elif chunk and (space := lines[-1].rfind(b" ", -100)) > 0:  # never cut a long line inside a number
                lines[-1], carried = lines[-1][:space], lines[-1][space:]
            yield _Block(lines, offset)
            offset += len(data) - len(carried)


def _text_file_blocks(path: Path) -> Iterator[_Block]:
    """Read a text file of any encoding in blocks."""
    with open_text(path) as file:
        all_lines = iter(lambda: file.readline(MAX_LINE), "")
        offset = 0
        while lines := [line.encode() for line in itertools.islice(all_lines, BLOCK_LINES)]:
            yield _Block(lines, offset)
            offset += sum(map(len, lines))


def _plain_text(line: bytes) -> str:
    """Decode a line, and remove its colours, its line ending, and a BOM that was printed or concatenated into it."""
    text = line.decode(errors="replace")
    if "\x1b" in text:
        text = ANSI_ESCAPE.sub("", text)
    return text.lstrip("\ufeff").rstrip("\r\n")
