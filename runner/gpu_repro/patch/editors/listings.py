"""Sort a directory listing."""

import ast

from gpu_repro.patch.changes import SortListing
from gpu_repro.patch.names import bound_by, called_name, dotted, earlier_statements, scope_of
from gpu_repro.patch.replacements import Place, Replacement, add_line, wrap
from gpu_repro.patch.source_file import CannotEdit, SourceFile, expressions_in

LISTINGS = {"listdir", "glob", "iglob", "iterdir", "rglob", "scandir", "walk"}
BY_NAME = ", key=lambda entry: entry.name"  # the entries of `scandir` cannot be compared


def sort_listing(file: SourceFile, change: SortListing) -> list[Replacement]:
    expressions = file.expressions_at(change.site.line)
    # A lazy listing reads the folder where it is looped over, which may be after the statement that makes it.
    calls = _unsorted_listings(file, expressions) or _unsorted_listings(file, _assigned_values(file, expressions))
    if not calls:
        raise CannotEdit("the statement lists no folder itself")
    return [item for call in calls for item in _sorted(file, call)]


def _unsorted_listings(file: SourceFile, expressions: list[ast.expr]) -> list[ast.Call]:
    calls = [node for node in expressions if isinstance(node, ast.Call) and called_name(file, node) in LISTINGS]
    return [call for call in calls if not _is_sorted(file, call)]


def _is_sorted(file: SourceFile, call: ast.Call) -> bool:
    """With a key, ties keep the listing's order. For `walk`, the names in each folder keep theirs."""
    user = file.parents[call]
    is_plain = isinstance(user, ast.Call) and dotted(user.func) == "sorted" and not user.keywords
    return is_plain and called_name(file, call) != "walk"


def _assigned_values(file: SourceFile, expressions: list[ast.expr]) -> list[ast.expr]:
    """The expressions of the statements that last assigned the variables among `expressions`."""
    found: list[ast.expr] = []
    for node in expressions:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            statement = file.statement_of(node)
            earlier = earlier_statements(file, Place(statement, after=False), scope_of(file, node.id, statement))
            if binding := next((other for other in earlier if node.id in bound_by(other)), None):
                found += expressions_in(binding)
    return found


def _sorted(file: SourceFile, call: ast.Call) -> list[Replacement]:
    name, user = called_name(file, call), file.parents[call]
    if name == "walk":
        return _sorted_walk(file, call)
    key = BY_NAME if name == "scandir" else ""
    if isinstance(user, ast.withitem):
        block = file.statement_of(call)
        if not (isinstance(user.optional_vars, ast.Name) and isinstance(block, ast.With)):
            raise CannotEdit("the listing has no name")
        entries = user.optional_vars.id
        return [add_line(file, Place(block.body[0], after=False), f"{entries} = sorted({entries}{key})")]
    if isinstance(user, ast.Call) and dotted(user.func) == "next":
        return wrap(file, call, "iter(sorted(", f"{key}))")
    return wrap(file, call, "sorted(", f"{key})")


def _sorted_walk(file: SourceFile, call: ast.Call) -> list[Replacement]:
    """Sort the folders and files of each step. `walk` descends in the order in which the loop leaves the folders.

    Where the loop cannot steer it, the steps themselves are sorted, and in reverse if it goes from the bottom up.
    """
    loop = file.parents[call]
    if not isinstance(loop, ast.For | ast.comprehension) or not isinstance(loop.target, ast.Tuple):
        raise CannotEdit("the result of walk is not unpacked in a loop")
    names = [dotted(node) for node in loop.target.elts]
    if len(names) != 3 or not all(names):
        raise CannotEdit("the result of walk is not unpacked into three names")
    _, folders, files = names
    top_down = [*call.args[1:2], *(item.value for item in call.keywords if item.arg in ("topdown", "top_down"))]
    is_bottom_up = any(ast.unparse(value) != "True" for value in top_down)
    whole = wrap(file, call, "sorted(", ", reverse=True)" if is_bottom_up else ")")
    if isinstance(loop, ast.For):
        sorts = [add_line(file, Place(loop.body[0], after=False), f"{name}.sort()") for name in (folders, files)]
        return sorts + whole if is_bottom_up or folders == files else sorts  # both may be `_`
    reads = [node for node in ast.walk(file.parents[loop]) if isinstance(node, ast.Name) and node.id in names[1:]]
    lists = [node for node in reads if isinstance(node.ctx, ast.Load)]
    return whole + [item for node in lists for item in wrap(file, node, "sorted(", ")")]
