"""Parse a script, even one that was written for a newer Python than ours.

Where our parser refuses a line, the newer syntax in it is overwritten with older syntax of the same length, so that
the positions in the tree still hold for the real text.
"""

import ast
import re
import warnings
from collections.abc import Iterator

TYPE_PARAMETERS = r"\[(?:[^\[\]]|\[(?:[^\[\]]|\[[^\[\]]*\])*\])*\]"
# The group of each pattern is overwritten with the character beside it.
NEWER_SYNTAX = (
    (re.compile(r"\bexcept\s*(\*)"), " "),
    (re.compile(r"\bexcept\s+[\w.]+(\s*,[\w.,\s]+):"), " "),
    (re.compile(rf"\b(?:def|class)\s+\w+\s*({TYPE_PARAMETERS})"), " "),
    (re.compile(rf"\btype( +)\w+\s*(?:{TYPE_PARAMETERS})?\s*="), "_"),
    (re.compile(r"[\w\]]\[(?:[^\[\]]*,\s*)?(\*)"), " "),
    (re.compile(r"\w:\s*(\*)\w"), " "),
)
FORMATTED_STRING = re.compile(r"""\b(?:[ft]r?|r[ft])("{3}|'{3}|"|')""", re.IGNORECASE)
QUOTE = re.compile(r""""{3}|'{3}|"|'""")


def parse(text: str) -> ast.Module:
    """Return the syntax tree. Raises SyntaxError."""
    while True:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # such as of invalid escapes, which the user's Python has reported
                return ast.parse(text)
        except SyntaxError as error:
            older = next(_older_versions(text, error.lineno or 1), None)
            if older is None:
                raise
            text = older


def compiles(text: str, only_parse: bool = False) -> bool:
    try:
        tree = parse(text)
        if not only_parse:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                compile(tree, "<patched>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError):
        return False
    return True


def _older_versions(text: str, line: int) -> Iterator[str]:
    """Yield the text with one piece of newer syntax overwritten, on the refused line or in an f-string up to it."""
    starts = [0, *(match.end() for match in re.finditer(r"\r\n|\r|\n", text)), len(text)]
    begin, end = starts[min(line, len(starts) - 1) - 1], starts[min(line, len(starts) - 1)]
    for pattern, filler in NEWER_SYNTAX:
        if (match := pattern.search(text, begin)) and match.start() < end:
            yield text[: match.start(1)] + _filled(match[1], filler) + text[match.end(1) :]
    for match in reversed(list(FORMATTED_STRING.finditer(text, 0, end))):
        # Python may report the error at the end of the statement that holds the string.
        if (close := _string_end(text, match.end(), match[1])) and not _is_old_string(text[match.start() : close]):
            inside = _filled(text[match.start() + 1 : close - 1], " ")
            if "\n" in inside or "\r" in inside:
                yield f"{text[: match.start()]}({inside}){text[close:]}"
            else:
                yield f'{text[: match.start()]}"{inside}"{text[close:]}'


def _filled(text: str, filler: str) -> str:
    """As many bytes of `filler`, with the same line breaks."""
    return re.sub(r"[^\r\n]", lambda match: filler * len(match[0].encode()), text)


def _is_old_string(literal: str) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse(literal)
    except SyntaxError:
        return False
    return True


def _string_end(text: str, offset: int, quote: str) -> int | None:
    """Find the end of an f-string, whose fields may hold strings with the same quotes since Python 3.12."""
    depth = 0
    while offset < len(text):
        character = text[offset]
        if depth == 0:
            if text.startswith(quote, offset):
                return offset + len(quote)
            if character in "\r\n" and len(quote) == 1:
                return None
            if text.startswith("{{", offset) or (character == "\\" and not text.startswith("\\{", offset)):
                offset += 2
                continue
        elif inner := QUOTE.match(text, offset):
            close = text.find(inner[0], inner.end())
            if close < 0:
                return None
            offset = close + len(inner[0])
            continue
        depth = max(0, depth + (character == "{") - (character == "}"))
        offset += 1
    return None
