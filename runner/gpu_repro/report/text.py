"""Keep users' text as text, on a terminal and in Markdown."""

import re

from gpu_repro.util.text import one_line, printable, shorten

MARKDOWN = re.compile(r"[\\*\[\]<>|~&$!`]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")
# What GitHub would link or notify: mentions, references, addresses, emoji.
ACTIVE_WORD = re.compile(r"[^\s`]*(?:@|#\w|://|www\.|GH-\d|:[\w+-]+:)[^\s`]*", re.IGNORECASE)
CODE_SPAN = re.compile(r"`([^`]+)`")


def _few_ticks(text: str) -> str:
    """GitHub's parser stops counting backticks at some length, and a longer run would end the span or fence."""
    return re.sub("`{17,}", "`" * 16, text)


def _ticks(text: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])


def code(text: str, in_table: bool = False) -> str:
    """An inline code span."""
    text = _few_ticks(_no_comment(shorten(one_line(text), 300))) or " "
    if in_table:
        text = text.replace("\\|", "\\ |").replace("|", "\\|")
    ticks = _ticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text or text.endswith("\\") else f"{ticks}{text}{ticks}"


def fenced(text: str, language: str = "text") -> str:
    text = _few_ticks(_no_comment(printable(text)))
    ticks = _ticks(text, 3)
    return f"{ticks}{language}\n{text}\n{ticks}"


def prose(text: str, in_table: bool = False) -> str:
    """A sentence of ours that may hold users' text. Its `code spans` stay, and nothing else is markup."""
    parts = CODE_SPAN.split(shorten(one_line(text), 1000))
    pieces = []
    for index, part in enumerate(parts):
        pieces += [code(part, in_table)] if index % 2 else _inert(part, in_table)
    # Two spans that touch would read as one run of backticks.
    joined = ""
    for piece in pieces:
        joined += " " + piece if joined.endswith("`") and piece.startswith("`") else piece
    return joined if in_table else re.sub(r"^(\d*)([#+=.)-])", r"\1\\\2", joined)


def _inert(text: str, in_table: bool) -> list[str]:
    pieces, start = [], 0
    for match in ACTIVE_WORD.finditer(text):
        pieces += [MARKDOWN.sub(r"\\\g<0>", text[start : match.start()]), code(match[0], in_table)]
        start = match.end()
    return [*pieces, MARKDOWN.sub(r"\\\g<0>", text[start:])]


def _no_comment(text: str) -> str:
    """Our comment is found by a marker in an HTML comment, which no script may imitate."""
    return text.replace("<!--", "<! --")
