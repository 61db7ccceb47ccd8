"""Write a file's edits as a unified diff.

The changed lines come from the edits. `difflib` would search for them, and may then mark lines that only look alike.
"""

import bisect
import difflib
import io
import itertools
import os
import re
from collections.abc import Iterator, Sequence

from gpu_repro.probe.protocol.settings import Edit

CONTEXT_LINES = 3
NO_NEWLINE = b"\n\\ No newline at end of file\n"
NEEDS_ESCAPE = re.compile(rb'["\\\x00-\x1f\x7f]')

Row = tuple[bytes, bytes]  # " ", "-" or "+", and the line


def unified_diff(file: str, data: bytes, edits: Sequence[Edit]) -> str:
    """The diff for edits that are in order. Bytes that are not UTF-8 are kept as `surrogateescape` does."""
    rows = list(_rows(data, edits))
    changed = [index for index, (sign, _) in enumerate(rows) if sign != b" "]
    hunks: list[range] = []
    for index in changed:
        begin = max(0, index - CONTEXT_LINES)
        if hunks and begin <= hunks[-1].stop:
            begin = hunks.pop().start
        hunks.append(range(begin, index + CONTEXT_LINES + 1))
    if not hunks:
        return ""
    text = b"--- %b\n+++ %b\n" % (_path(f"a/{file}"), _path(f"b/{file}"))
    for hunk in hunks:
        before, inside = rows[: hunk.start], rows[hunk.start : hunk.stop]
        text += b"@@ -%b +%b @@\n" % (_range(before, inside, b"+"), _range(before, inside, b"-"))
        text += b"".join(sign + line + (b"" if line.endswith(b"\n") else NO_NEWLINE) for sign, line in inside)
    return text.decode(errors="surrogateescape")


def new_lines(data: bytes, edits: Sequence[Edit]) -> list[bytes]:
    """The lines that the edits add or change, whatever their line breaks."""
    rows = list(_rows(data, edits))
    old = {line for sign, text in rows if sign == b"-" for line in text.splitlines()}
    return [line for sign, text in rows if sign == b"+" for line in text.splitlines() if line not in old]


def _rows(data: bytes, edits: Sequence[Edit]) -> Iterator[Row]:
    lines = _lines(data)
    starts = list(itertools.accumulate(map(len, lines), initial=0))

    def line_of(offset: int) -> int:
        return min(bisect.bisect_right(starts, offset), len(lines)) - 1

    groups: list[tuple[int, int, list[Edit]]] = []  # edits that share lines, with the first and last of those
    for edit in edits:
        first, last, members = line_of(edit.offset), line_of(edit.offset + edit.length), [edit]
        if groups and first <= groups[-1][1] + 1:
            first, _, earlier = groups.pop()
            members = earlier + members
        groups.append((first, last, members))
    done = 0
    for first, last, members in groups:
        yield from ((b" ", line) for line in lines[done:first])
        done = last + 1
        old, new = lines[first:done], _lines(_edited(data[starts[first] : starts[done]], members, starts[first]))
        for tag, a, a_end, b, b_end in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
            yield from ((b" " if tag == "equal" else b"-", line) for line in old[a:a_end])
            yield from ((b"+", line) for line in new[b:b_end] if tag != "equal")
    yield from ((b" ", line) for line in lines[done:])


def _edited(part: bytes, edits: Sequence[Edit], start: int) -> bytes:
    for edit in reversed(edits):
        part = edit._replace(offset=edit.offset - start).applied_to(part)
    return part


def _lines(data: bytes) -> list[bytes]:
    """Split as git does, only at line feeds."""
    return io.BytesIO(data).readlines()


def _range(before: list[Row], inside: list[Row], other_side: bytes) -> bytes:
    skipped, count = (sum(sign != other_side for sign, _ in rows) for rows in (before, inside))
    return b"%d,%d" % (skipped + bool(count), count)


def _path(name: str) -> bytes:
    """A path as git writes it: quoted if it has unusual characters, and ended by a tab if it has a space."""
    path = os.fsencode(name)
    if NEEDS_ESCAPE.search(path):
        return b'"%b"' % NEEDS_ESCAPE.sub(lambda match: b"\\%03o" % match[0][0], path)
    return path + b"\t" * (b" " in path)
