"""Turn a patch into replacements of whole lines in the files of a pull request's head commit.

The patch was made for the merge commit, where the same lines can have other numbers.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpu_repro.report.diff_lines import HUNK

NEW_SIDE = re.compile(r"^@@ -[\d,]+ \+(\d{1,9})(?:,(\d{1,9}))? @@", re.MULTILINE)


class CannotSuggest(Exception):
    """A patch cannot be given as suggested changes, and stays a diff."""


@dataclass(frozen=True)
class Hunk:
    path: str
    rows: tuple[str, ...]  # each with its sign


@dataclass(frozen=True)
class LineEdit:
    """New lines in place of `old`, which begin at line `first`."""

    path: str
    first: int
    old: tuple[str, ...]
    new: tuple[str, ...]
    alike_before: int  # how often the file has the same old lines further up

    @property
    def last(self) -> int:
        return self.first + len(self.old) - 1


def hunks_in(diff: str) -> Iterator[Hunk]:
    """Split one of our diffs. The counts of each hunk tell its lines from headers, which begin alike."""
    path, rows = "", iter(diff.split("\n"))
    for row in rows:
        if row.startswith("+++ "):
            if not row.startswith("+++ b/"):  # a quoted name
                raise CannotSuggest
            path = row.removeprefix("+++ b/").rstrip("\t")
        elif header := HUNK.match(row):
            old, new = (int(count or 1) for count in header.groups()[1:])
            inside: list[str] = []
            while old > 0 or new > 0:
                line = next(rows, "")
                if line[:1] not in (" ", "+", "-"):  # as when the last line of a file has no line break, and changes
                    raise CannotSuggest
                inside.append(line)
                old, new = old - (line[0] != "+"), new - (line[0] != "-")
            yield Hunk(path, tuple(inside))


def shown_lines(patch: str) -> list[range]:
    """Return the head's lines in each hunk of GitHub's `patch` for a file. A suggestion must lie within one."""
    return [range(int(first), int(first) + int(count or 1)) for first, count in NEW_SIDE.findall(patch)]


def place(hunk: Hunk, lines: Sequence[str], shown: Sequence[range]) -> LineEdit:
    """Find a hunk in the head's file, by its old lines and their context, which must be there exactly once."""
    places = _places(_side(hunk.rows, "+"), lines)
    changed = [index for index, row in enumerate(hunk.rows) if row[0] != " "]
    if len(places) != 1 or not changed:
        raise CannotSuggest
    begin, end = changed[0], changed[-1] + 1
    # A suggestion always replaces a line, so new lines alone take the one before them or the one after.
    spans = [(begin, end)] if _side(hunk.rows[begin:end], "+") else [(begin - 1, end), (begin, end + 1)]
    for start, stop in spans:
        if start < 0 or stop > len(hunk.rows):
            continue
        rows, index = hunk.rows[start:stop], places[0] + start  # only context comes before `start`
        old = _side(rows, "+")
        edit = LineEdit(hunk.path, index + 1, old, _side(rows, "-"), _places(old, lines).index(index))
        if any(edit.first in part and edit.last in part for part in shown):
            return edit
    raise CannotSuggest


def _side(rows: Sequence[str], other_sign: str) -> tuple[str, ...]:
    return tuple(row[1:] for row in rows if row[0] != other_sign)


def _places(wanted: tuple[str, ...], lines: Sequence[str]) -> list[int]:
    return [index for index in range(len(lines)) if tuple(lines[index : index + len(wanted)]) == wanted]
