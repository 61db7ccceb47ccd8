"""Text for people: plurals, lists, and users' text made safe to print."""

import re
from collections.abc import Sequence

ESCAPE_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\))")
# Controls, the characters that reverse text, and halves of surrogate pairs.
UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# A GitHub runner obeys `::name::` at the start of a line, and `##[name]` anywhere in one.
WORKFLOW_COMMAND = re.compile(r"^(\s*:)(?=:)|(##)(?=\[)", re.MULTILINE)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def some(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def sentence(text: str) -> str:
    """A reason may come with its full stop or without."""
    return text if text.endswith((".", "?", "!")) else f"{text}."


def printable(text: str) -> str:
    text = UNPRINTABLE.sub("", ESCAPE_SEQUENCE.sub("", text.replace("\r\n", "\n").replace("\r", "\n")))
    return WORKFLOW_COMMAND.sub(lambda match: f"{match[0]} ", text)


def one_line(text: str) -> str:
    return printable(" ".join(printable(text).split()))


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."
