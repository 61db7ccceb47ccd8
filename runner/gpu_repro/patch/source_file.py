"""One of the user's files: its text, its syntax tree, and where each node lies in the text."""

import ast
import io
import itertools
import re
import tokenize
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath

from gpu_repro.notebook.cells import is_notebook
from gpu_repro.patch.syntax import compiles, parse

LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")  # `splitlines` also splits where Python does not
BOM = "\ufeff"

Located = ast.stmt | ast.expr | ast.keyword


class CannotEdit(Exception):
    """A change cannot be made. The message says why, for `--verbose`."""


class SourceFile:
    """A parsed file. Offsets count the characters of `text`."""

    def __init__(self, name: str, data: bytes) -> None:
        self.name, self.data = name, data
        try:
            encoding = "utf-8" if is_notebook(name) else tokenize.detect_encoding(io.BytesIO(data).readline)[0]
            self.encoding = encoding.removesuffix("-sig")  # so that a BOM stays in the text
            self.text = data.decode(self.encoding)
            self.tree = parse(self.text.removeprefix(BOM))
        except (SyntaxError, ValueError, LookupError, RecursionError, MemoryError) as error:
            raise CannotEdit(f"{name} cannot be parsed: {error}") from None
        if self.encode(self.text) != data:
            raise CannotEdit(f"{name} would not keep its bytes in {self.encoding}")
        self.lines: list[str] = LINE.findall(self.text.removeprefix(BOM))
        self._starts = list(itertools.accumulate(map(len, self.lines), initial=int(self.text.startswith(BOM))))
        self.nodes = list(ast.walk(self.tree))
        self.imports = [node for node in self.nodes if isinstance(node, ast.Import | ast.ImportFrom)]
        self.parents = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}

    def encode(self, text: str) -> bytes:
        try:
            return text.encode(self.encoding)
        except UnicodeError:
            raise CannotEdit(f"the new text cannot be written in {self.encoding}") from None

    def accepts(self, text: str) -> bool:
        """Whether `text`, an edited version, is valid Python. A notebook's cells may compile only one by one."""
        new, old = text.removeprefix(BOM), self.text.removeprefix(BOM)
        return compiles(new) or (not compiles(old) and compiles(new, only_parse=True))

    def begin(self, node: Located) -> int:
        return self._offset(node.lineno, node.col_offset)

    def end(self, node: Located) -> int:
        return self._offset(last_line(node), node.end_col_offset or 0)

    def _offset(self, line: int, column: int) -> int:
        """`ast` counts columns in bytes of UTF-8, whatever the file's encoding."""
        return self.line_begin(line) + len(self.lines[line - 1].encode()[:column].decode())

    def line_begin(self, line: int) -> int:
        return self._starts[line - 1]

    def line_end(self, line: int) -> int:
        """The offset before the line break."""
        return self.line_begin(line) + len(self.lines[line - 1].rstrip("\r\n"))

    def newline(self, line: int) -> str:
        """The line break of this line, or of the one before if it has none."""
        breaks = (text[len(text.rstrip("\r\n")) :] for text in reversed(self.lines[:line]))
        return next(filter(None, breaks), "\n")

    def text_of(self, node: Located) -> str:
        return self.text[self.begin(node) : self.end(node)]

    def indentation(self, node: Located) -> str | None:
        """The white space before a node, or None if it does not begin its line."""
        before = self.text[self.line_begin(node.lineno) : self.begin(node)]
        return None if before.strip() else before.rpartition("\f")[2]

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        """Yield the node, then the nodes around it, from the inside out."""
        yield node
        while node in self.parents:
            node = self.parents[node]
            yield node

    def statement_of(self, node: ast.AST) -> ast.stmt:
        return next(outer for outer in self.ancestors(node) if isinstance(outer, ast.stmt))

    def block_of(self, statement: ast.stmt) -> list[ast.stmt]:
        fields = (value for _, value in ast.iter_fields(self.parents[statement]))
        return next(value for value in fields if isinstance(value, list) and statement in value)

    def statements_at(self, line: int) -> list[ast.stmt]:
        """The statements that have this line, in order. The lines of a compound statement are those of its header."""
        found = [
            node
            for node in self.nodes
            if isinstance(node, ast.stmt)
            and first_line(node) <= line <= last_line(node)
            and (not hasattr(node, "body") or line <= max(map(last_line, expressions_in(node)), default=node.lineno))
        ]
        if not found:
            raise CannotEdit(f"{self.name} has no statement on line {line}")
        return sorted(found, key=self.begin)

    def expressions_at(self, line: int) -> list[ast.expr]:
        return [node for statement in self.statements_at(line) for node in expressions_in(statement)]

    def calls_at(self, line: int) -> list[ast.Call]:
        return [node for node in self.expressions_at(line) if isinstance(node, ast.Call)]


class Project:
    """Parses each file once."""

    def __init__(self, source_of: Callable[[str], bytes | None]) -> None:
        self._source_of = source_of
        self._files: dict[str, SourceFile] = {}

    def file(self, name: str) -> SourceFile:
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts:
            raise CannotEdit(f"{name} is outside the project")
        name = str(path)
        if name not in self._files:
            try:
                data = self._source_of(name)
            except OSError:
                data = None
            if data is None:
                raise CannotEdit(f"{name} cannot be read")
            self._files[name] = SourceFile(name, data)
        return self._files[name]


def first_line(statement: ast.stmt) -> int:
    """A statement's first line, which may be that of a decorator."""
    return min(int(node.lineno) for node in (statement, *getattr(statement, "decorator_list", ())))


def last_line(node: Located) -> int:
    return node.end_lineno or node.lineno


def expressions_in(node: ast.AST) -> Iterator[ast.expr]:
    """Yield the expressions of a statement, outer ones first, without those of the blocks inside it."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.expr):
            yield child
        if not isinstance(child, ast.stmt | ast.ExceptHandler | ast.match_case):
            yield from expressions_in(child)
