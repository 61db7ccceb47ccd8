"""Replace text in a file, wrap an expression or add a statement, in ways that can be combined."""

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum

from gpu_repro.patch.source_file import CannotEdit, Located, SourceFile, first_line, last_line

NOTHING_MORE = re.compile(r"\s*;?\s*(#.*)?")


class Order(IntEnum):
    """Which comes first, of several texts that are inserted at one offset."""

    CLOSING = 0
    ARGUMENT = 1
    AFTER_SEMICOLON = 2
    NEXT_LINE = 3
    PREVIOUS_LINE = 4
    OPENING = 5
    REPLACING = 6


class Kind(IntEnum):
    """Which comes first, of several lines that are added at one place."""

    IMPORT = 0
    BLANK = 1
    CODE = 2


@dataclass(frozen=True)
class Replacement:
    """New text for the characters from `begin` to `end`. Equal replacements are made once."""

    file: str
    begin: int
    end: int
    text: str
    order: tuple[int, ...] = (Order.REPLACING,)
    separator: str = ""  # goes before the text if another of the same order is inserted just before it
    imports: str = ""  # the import statement that it adds, which a file needs only once


@dataclass(frozen=True)
class Place:
    """Just before or just after a statement."""

    statement: ast.stmt
    after: bool


def replace(file: SourceFile, node: Located, text: str) -> Replacement:
    return Replacement(file.name, file.begin(node), file.end(node), text)


def replace_name(file: SourceFile, function: ast.expr, name: str) -> Replacement:
    """Replace the last part of a dotted name."""
    old = function.attr if isinstance(function, ast.Attribute) else file.text_of(function)
    return Replacement(file.name, file.end(function) - len(old), file.end(function), name)


def wrap(file: SourceFile, node: ast.expr, opening: str, closing: str) -> list[Replacement]:
    begin, end = file.begin(node), file.end(node)
    if re.match(r"\w", file.text[begin - 1 : begin]):  # as in `for x in{1, 2}`
        opening = " " + opening
    return [
        Replacement(file.name, begin, begin, opening, (Order.OPENING, -end, len(opening))),
        Replacement(file.name, end, end, closing, (Order.CLOSING, -begin, -len(opening))),
    ]


def add_line(file: SourceFile, place: Place, code: str, kind: Kind = Kind.CODE) -> Replacement:
    """Add a simple statement: on a line of its own, or with a semicolon where statements share a line."""
    statement = place.statement
    indent = file.indentation(file.block_of(statement)[0])
    if place.after:
        line, offset = last_line(statement), file.end(statement)
        if indent is not None and NOTHING_MORE.fullmatch(file.text, offset, file.line_end(line)):
            offset, text = file.line_end(line), file.newline(line) + (code and indent + code)
            order: tuple[int, ...] = (Order.NEXT_LINE, -len(indent), kind)
        else:
            text, order = code and f"; {code}", (Order.AFTER_SEMICOLON, kind)
    elif indent is not None and file.indentation(statement) is not None:
        line = _first_line_with_comments(file, statement)
        offset, text = file.line_begin(line), (code and indent + code) + file.newline(line)
        order = (Order.PREVIOUS_LINE, kind)
    else:
        offset, text, order = file.begin(statement), code and f"{code}; ", (Order.PREVIOUS_LINE, kind)
    return Replacement(file.name, offset, offset, text, order, imports=code if kind is Kind.IMPORT else "")


def _first_line_with_comments(file: SourceFile, statement: ast.stmt) -> int:
    """The first of the comment lines above a statement. Those at the top of a file are the file's, like a shebang."""
    line = first_line(statement)
    ends = (last_line(node) for node in file.nodes if isinstance(node, ast.stmt | ast.expr))
    previous = max((end for end in ends if end < line), default=line)
    while line - 1 > previous and file.lines[line - 2].lstrip().startswith("#"):
        line -= 1
    return line


def combine(replacements: Iterable[Replacement]) -> list[Replacement]:
    """Order one file's replacements, and join those that touch. Raises CannotEdit if two overlap."""
    combined: list[Replacement] = []
    imported: set[str] = set()
    for new in sorted(dict.fromkeys(replacements), key=lambda item: (item.begin, item.order)):
        if new.imports and new.imports in imported:
            continue
        imported.add(new.imports)
        if not combined or combined[-1].end < new.begin:
            combined.append(new)
            continue
        old = combined.pop()
        if old.end > new.begin:
            raise CannotEdit("another change edits the same text")
        separator = new.separator if old.order[0] == new.order[0] else ""
        combined.append(Replacement(old.file, old.begin, new.end, old.text + separator + new.text, new.order))
    return combined


def applied(text: str, combined: Iterable[Replacement]) -> str:
    for item in reversed(list(combined)):
        text = text[: item.begin] + item.text + text[item.end :]
    return text
