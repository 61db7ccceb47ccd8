"""Repeat a seeding call that comes too late, as early in its block as its arguments are known.

The call also stays where it is, because code in between may seed the generator for its own purposes.
"""

import ast

from gpu_repro.patch.changes import SeedEarlier
from gpu_repro.patch.names import Definition, Function, Import, bound_within, dotted, statements_in
from gpu_repro.patch.replacements import Place, Replacement, add_line
from gpu_repro.patch.script_seed import is_about_seed, is_seeding_call
from gpu_repro.patch.source_file import CannotEdit, Project, SourceFile


def seed_earlier(project: Project, change: SeedEarlier) -> list[Replacement]:
    file, statement, call = _seeding_statement(project, change)
    text, needed = file.text_of(statement), _names_read_by(file, call)
    outer = file.parents[statement]
    if isinstance(outer, ast.If) and statement in outer.body and is_about_seed(outer.test):
        if any(_may_change(earlier, needed, call) for earlier in outer.body[: outer.body.index(statement)]):
            raise CannotEdit("the seed is computed under a condition")
        text = file.text[file.begin(outer) : file.begin(outer.body[0])] + text
        statement, needed = outer, needed | _names_read_by(file, outer.test)
    block, first = file.block_of(statement), None
    for earlier in reversed(block[: block.index(statement)]):
        if _may_change(earlier, needed, call):
            break
        if _may_draw(file, earlier):
            first = earlier
    if first is None or file.indentation(first) is None:
        raise CannotEdit("the seeding call cannot run any earlier")
    return [add_line(file, Place(first, after=False), text)]


def _seeding_statement(project: Project, change: SeedEarlier) -> tuple[SourceFile, ast.stmt, ast.Call]:
    """Find the call of a helper such as `set_seed`, or else the call that seeds the generator itself."""
    for site in filter(None, (change.caller, change.site)):
        file = project.file(site.file)
        for node in file.statements_at(site.line):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and is_seeding_call(file, node.value):
                return file, node, node.value
    raise CannotEdit("the statement does more than seed")


def _names_read_by(file: SourceFile, node: ast.expr) -> set[str]:
    """The names and dotted names in an expression, with the globals of the file's functions that it calls."""
    names = {dotted(inner) for inner in ast.walk(node)} - {""}
    if isinstance(file.parents[file.statement_of(node)], Function):
        return names
    helpers = [inner for inner in file.tree.body if isinstance(inner, Function) and inner.name in names]
    return names | {dotted(inner) for helper in helpers for inner in ast.walk(helper)} - {""}


def _may_change(statement: ast.stmt, names: set[str], call: ast.Call) -> bool:
    """Whether a statement assigns one of the names or an item of one, or calls a method like `cfg.update(...)`."""
    if bound_within(statement) & names:
        return True
    arguments = {dotted(node) for given in (*call.args, *call.keywords) for node in ast.walk(given)} - {"", "self"}
    for inner in () if isinstance(statement, Definition) else (statement, *statements_in(statement)):
        match inner:
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=owner))) if dotted(owner) in arguments:
                return True
            case ast.Assign(targets=[ast.Subscript() as item]) | ast.AugAssign(target=ast.Subscript() as item):
                if any(ast.unparse(item) == ast.unparse(node) for node in ast.walk(call)):
                    return True
    return False


def _may_draw(file: SourceFile, statement: ast.stmt) -> bool:
    calls = (node for node in ast.walk(statement) if isinstance(node, ast.Call))
    return not isinstance(statement, Definition | Import) and any(not is_seeding_call(file, call) for call in calls)
