"""Escape users' text for GitHub's Markdown, so that it makes no markup, link, mention or hidden comment."""

import re

from gpu_repro.report.blocks import CODE_SPAN
from gpu_repro.util.text import one_line, printable, shorten

SPECIAL_CHARACTER = re.compile(r"[\\*\[\]<>|~&$!`]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")
# What GitHub would link or notify: mentions, references, addresses, emoji.
AUTOLINKED_WORD = re.compile(r"([^\s`]*(?:@|#\w|://|www\.|GH-\d|:[\w+-]+:)[^\s`]*)", re.IGNORECASE)
# What would make a line a heading or an item of a list.
BLOCK_MARKER = re.compile(r"^(\d*)([#+=.)-])")


def code_span(text: str, in_table: bool = False) -> str:
    """Set text as inline code, on one line and shortened."""
    text = _quotable(shorten(one_line(text), 300)) or " "
    if in_table:
        text = text.replace("\\|", "\\ |").replace("|", "\\|")
    ticks = _delimiter(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text or text.endswith("\\") else f"{ticks}{text}{ticks}"


def fenced(text: str, language: str | None) -> str:
    """Set text as a block of code, or of plain text if it has no language."""
    text = _quotable(printable(text))
    ticks = _delimiter(text, 3)
    return f"{ticks}{language or 'text'}\n{text}\n{ticks}"


def prose(text: str, in_table: bool = False) -> str:
    """Escape a sentence of ours that may hold users' text. Its `code spans` stay, and nothing else is markup."""
    escaped = ""
    for index, part in enumerate(CODE_SPAN.split(shorten(one_line(text), 1000))):
        pieces = [code_span(part, in_table)] if index % 2 else _escaped_words(part, in_table)
        for piece in pieces:
            if escaped.endswith("`") and piece.startswith("`"):
                escaped += " "  # two spans that touch would read as one run of backticks
            escaped += piece
    return escaped if in_table else BLOCK_MARKER.sub(r"\1\\\2", escaped)


def _escaped_words(text: str, in_table: bool) -> list[str]:
    """Escape special characters, and set as code the words that GitHub would link: a backslash does not stop it."""
    return [
        code_span(part, in_table) if index % 2 else SPECIAL_CHARACTER.sub(r"\\\g<0>", part)
        for index, part in enumerate(AUTOLINKED_WORD.split(text))
    ]


def _quotable(text: str) -> str:
    """Break up the two things that are not safe even between backticks.

    Our comment is found by a marker in an HTML comment, which no script may imitate. And GitHub's parser stops
    counting backticks at some length, so a longer run would end the span or the fence.
    """
    return re.sub("`{17,}", "`" * 16, text.replace("<!--", "<! --"))


def _delimiter(text: str, fewest: int) -> str:
    """Return a run of backticks that is longer than any in the text."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(fewest, longest + 1)
