"""Add determinism switches, or correct a line that sets one."""

import ast
import re
from collections.abc import Iterator

from gpu_repro.patch.changes import AddSwitches, SetSwitch
from gpu_repro.patch.imports import add_code, after_imports
from gpu_repro.patch.names import called_name, dotted, full_name
from gpu_repro.patch.replacements import Place, Replacement, replace
from gpu_repro.patch.source_file import CannotEdit, SourceFile, expressions_in


def add_switches(file: SourceFile, change: AddSwitches) -> list[Replacement]:
    return add_code(file, after_imports(file), change.lines, change.imports)


def set_switch(file: SourceFile, change: SetSwitch) -> list[Replacement]:
    right = SourceFile("switch.py", change.line.encode())
    statements = file.statements_at(change.site.line)
    if edits := [edit for node in statements for edit in _in_place(file, node, right)]:
        return edits
    last = statements[-1]
    if isinstance(last, ast.With | ast.For):
        place = Place(last.body[0], after=False)
    elif isinstance(last, ast.Return | ast.Raise) or hasattr(last, "body"):
        raise CannotEdit("no line can follow the statement")
    else:
        place = Place(last, after=True)
    return add_code(file, place, [change.line], re.findall(r"^(?:os|torch)\b", change.line))


def _in_place(file: SourceFile, statement: ast.stmt, right: SourceFile) -> Iterator[Replacement]:
    """Give the statement the value or the arguments of the right one, if both set the same switch."""
    match right.tree.body:
        case [ast.Assign(targets=[switch], value=value)]:
            for target, old in _assignments(statement):
                if _switch_name(file, target) == _switch_name(right, switch):
                    yield replace(file, old, _with_same_quotes(right.text_of(value), file.text_of(old)))
        case [ast.Expr(value=ast.Call() as setter)]:
            for call in expressions_in(statement):
                if isinstance(call, ast.Call) and called_name(file, call) == called_name(right, setter):
                    arguments = right.text[right.end(setter.func) : right.end(setter)]
                    yield Replacement(file.name, file.end(call.func), file.end(call), arguments)


def _assignments(statement: ast.stmt) -> list[tuple[ast.expr, ast.expr]]:
    """Each target with its own value. In `a = b = True`, neither has one."""
    match statement:
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
            return list(zip(targets, values, strict=True)) if len(targets) == len(values) else []
        case ast.Assign(targets=[target], value=value):
            return [(target, value)]
    return []


def _switch_name(file: SourceFile, target: ast.expr) -> str:
    if isinstance(target, ast.Subscript):
        return f"{_switch_name(file, target.value)}[{ast.unparse(target.slice)}]"
    return full_name(file, target) or dotted(target)


def _with_same_quotes(new: str, old: str) -> str:
    return new.replace('"', "'") if old.startswith("'") and "'" not in new and "\\" not in new else new
