"""Text for people: plurals, lists, and users' text made safe to print."""

import os
import re
from collections.abc import Iterable, Sequence

from gpu_repro.util.redaction import redacted

ESCAPE_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))")
# Controls, the characters that reverse text, and halves of surrogate pairs.
UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# A GitHub runner obeys `::name::` at the start of a line, and `##[name]` anywhere in one.
WORKFLOW_COMMAND = re.compile(r"^(\s*:)(?=:)|(##)(?=\[)", re.MULTILINE)


def plural(count: int, noun: str) -> str:
    """Return a count with its noun, as in "1 run" or "2 passes"."""
    if count == 1:
        return f"{count} {noun}"
    return f"{count} {noun}es" if noun.endswith("s") else f"{count} {noun}s"


def some(names: Sequence[str], most: int = 3) -> str:
    """List the first few names and count the rest, as in "a, b, c and 2 more"."""
    listed = ", ".join(names[:most])
    return f"{listed} and {len(names) - most} more" if len(names) > most else listed


def sentence(text: str) -> str:
    """Add a full stop, unless the text already ends a sentence."""
    return text if text.endswith((".", "?", "!")) else f"{text}."


def printable(text: str) -> str:
    """Remove escape sequences and control characters, and break up what a GitHub runner would take for a command."""
    text = UNPRINTABLE.sub("", ESCAPE_SEQUENCE.sub("", text.replace("\r\n", "\n").replace("\r", "\n")))
    return WORKFLOW_COMMAND.sub(lambda match: f"{match[0]} ", text)


def one_line(text: str) -> str:
    """Make text printable, and collapse all its whitespace into single spaces."""
    return printable(" ".join(printable(text).split()))


def shorten(text: str, limit: int) -> str:
    """Redact text, and then cut it to `limit` characters. Slicing it instead could leave most of a secret."""
    text = redacted(text)
    return text if len(text) <= limit else text[: limit - 3] + "..."


def some_files(paths: Iterable[str]) -> str:
    """Name a few files, or count them if they lie in one folder, since a cache's paths are long."""
    names = sorted(set(paths))
    folders = set(map(os.path.dirname, names))
    return f"{len(names)} files in {folders.pop()}" if names[1:] and len(folders) == 1 and all(folders) else some(names)
