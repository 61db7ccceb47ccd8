"""Which variables each statement of a source file reads and assigns."""

import ast
import linecache
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

Path = tuple[object, ...]  # a variable's name, followed by attributes (str) and subscripts (`Key`)


@dataclass(frozen=True)
class Key:
    """A subscript that is a constant, or the variable `name`."""

    constant: object = None
    name: str | None = None


@dataclass(frozen=True, eq=False)
class Statement:
    """A simple statement, or the first line of a block."""

    line: int
    last_line: int
    reads: tuple[Path, ...]
    assigns: tuple[Path, ...]
    mutates: bool  # it is there for its side effects, which may be on anything that it reads
    is_branch: bool
    within: "Statement | None"  # the `if`, `for` or `while` that decides whether it runs


def statements_of(filename: str) -> dict[int, Statement]:
    """Return the statement that each line of a file belongs to. Of several on one line, all count as one."""
    found: dict[int, Statement] = {}
    _add(ast.parse("".join(linecache.getlines(filename))).body, None, found)
    return found


def _add(nodes: Iterable[ast.AST], within: Statement | None, found: dict[int, Statement]) -> None:
    for node in nodes:
        children = list(ast.iter_child_nodes(node))
        blocks = [child for child in children if isinstance(child, ast.stmt | ast.ExceptHandler | ast.match_case)]
        inner = within
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            inner = None
        elif isinstance(node, ast.stmt) and not isinstance(node, ast.Import | ast.ImportFrom | ast.Pass):
            own = [child for child in children if child not in blocks]
            statement = _statement(node, own, within, found.get(node.lineno))
            found.update(dict.fromkeys(range(statement.line, statement.last_line + 1), statement))
            inner = statement if isinstance(node, ast.If | ast.While | ast.For) else within
        _add(blocks, inner, found)


def _statement(node: ast.stmt, own: list[ast.AST], within: Statement | None, same_line: Statement | None) -> Statement:
    paths = [pair for child in own for pair in _paths(child)]
    reads = [path for path, is_assigned in paths if path and (not is_assigned or isinstance(node, ast.AugAssign))]
    assigns = [path for path, is_assigned in paths if path and is_assigned]
    ends = (getattr(part, "end_lineno", 0) for child in own for part in ast.walk(child))
    last_line = max(node.lineno, *ends, 0)
    mutates = isinstance(node, ast.Expr) or any(is_assigned and not path for path, is_assigned in paths)
    is_branch = isinstance(node, ast.If | ast.While)
    if same_line:
        reads, assigns = [*same_line.reads, *reads], [*same_line.assigns, *assigns]
        mutates, is_branch, within = mutates or same_line.mutates, is_branch or same_line.is_branch, same_line.within
    first_line = same_line.line if same_line else node.lineno
    return Statement(first_line, last_line, tuple(dict.fromkeys(reads)), tuple(assigns), mutates, is_branch, within)


def _paths(node: ast.AST) -> Iterator[tuple[Path, bool]]:
    """Yield each path in an expression, and whether it is assigned. It is empty where we cannot follow a target."""
    if isinstance(node, ast.comprehension):  # its variables are its own
        children = [node.iter, *node.ifs]
    elif isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
        path, is_assigned = _path_of(node), isinstance(node.ctx, ast.Store)
        if path or is_assigned:
            yield path, is_assigned
        subscripts = [part.slice for part in _parts(node) if isinstance(part, ast.Subscript)]
        children = subscripts if path else [*subscripts, _parts(node)[-1]]
    else:
        children = list(ast.iter_child_nodes(node))  # type: ignore[arg-type]
    for child in children:
        yield from _paths(child)


def _parts(node: ast.expr) -> list[ast.expr]:
    """Return `a.b[c]`, `a.b` and `a`."""
    return [node, *_parts(node.value)] if isinstance(node, ast.Attribute | ast.Subscript) else [node]


def _path_of(node: ast.expr) -> Path:
    root, *rest = reversed(_parts(node))
    if not isinstance(root, ast.Name):
        return ()
    path: list[object] = [root.id]
    for part in rest:
        if isinstance(part, ast.Attribute):
            path.append(part.attr)
        elif isinstance(part, ast.Subscript) and isinstance(part.slice, ast.Constant):
            path.append(Key(constant=part.slice.value))
        elif isinstance(part, ast.Subscript) and isinstance(part.slice, ast.Name):
            path.append(Key(name=part.slice.id))
        else:
            break
    return tuple(path)
