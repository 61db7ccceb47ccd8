"""Read the changed lines out of a unified diff, to show them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@")


class ChangedLine(NamedTuple):
    file: str
    line: int  # in the unpatched file, where this run of changed lines begins
    sign: str  # + or -
    text: str


def changed_lines(diff: str) -> Iterator[ChangedLine]:
    """Yield the added and removed lines. The counts of each hunk tell them from headers, which begin alike."""
    file, line, begin, old_left, new_left = "", 0, 0, 0, 0
    for row in diff.split("\n"):
        sign = row[:1]
        if old_left <= 0 and new_left <= 0:
            if row.startswith("+++ "):
                file = row[4:].rstrip("\t").strip('"').removeprefix("b/")
            elif hunk := HUNK.match(row):
                line, old_left, new_left = (int(number or 1) for number in hunk.groups())
                begin = line
        elif sign != "\\":
            line, old_left, new_left = line + (sign != "+"), old_left - (sign != "+"), new_left - (sign != "-")
            if sign in ("+", "-"):
                yield ChangedLine(file, begin, sign, row[1:].removesuffix("\r"))
            else:
                begin = line
