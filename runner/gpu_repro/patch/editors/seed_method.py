"""Seed an object through its own method, once, just after it is made."""

import ast

from gpu_repro.patch.changes import CallSeedMethod
from gpu_repro.patch.names import (
    Comprehension,
    Function,
    Loop,
    bound_by,
    bound_within,
    dotted,
    earlier_statements,
    inner_names,
    is_main_guard,
    parameters,
    prefixes,
    scope_of,
    scopes_around,
)
from gpu_repro.patch.replacements import Place, Replacement, add_line
from gpu_repro.patch.script_seed import seed_text
from gpu_repro.patch.source_file import CannotEdit, SourceFile


def call_seed_method(file: SourceFile, change: CallSeedMethod) -> list[Replacement]:
    places: dict[str, Place] = {}  # by receiver
    reason = f"the statement does not call {change.callee} on a variable"
    for call in file.calls_at(change.site.line):
        statement = file.parents[call]
        if change.receiver:
            places[change.receiver] = _after_binding(file, change.receiver, call)
            break
        if change.callee == "__init__" and isinstance(statement, ast.Assign) and not _repeats(file, statement):
            places.update({name: Place(statement, after=True) for name in map(dotted, statement.targets[:1]) if name})
        if (receiver := _receiver(call, change.callee)) and (name := _variable(receiver)):
            try:
                places[ast.unparse(receiver)] = _after_binding(file, name, call)
            except CannotEdit as error:
                reason = str(error)
    if change.callee == "__call__" and len(places) > 1:  # what is imported is more likely a function
        places = {name: place for name, place in places.items() if not isinstance(place.statement, ast.ImportFrom)}
        if len(places) != 1:
            raise CannotEdit("the statement calls several objects")
    if not places:
        raise CannotEdit(reason)
    return [
        add_line(file, place, f"{receiver}.{change.method}({seed_text(file, place, change.seed)})")
        for receiver, place in places.items()
    ]


def _receiver(call: ast.Call, callee: str) -> ast.expr | None:
    if callee == "__call__":
        return call.func
    return call.func.value if isinstance(call.func, ast.Attribute) and call.func.attr == callee else None


def _variable(node: ast.expr) -> str:
    """The dotted name that a receiver starts with, if the rest is only attributes and constant indexes."""
    if isinstance(node, ast.Subscript):
        return _variable(node.value) if isinstance(node.slice, ast.Constant) else ""
    return dotted(node) or (_variable(node.value) if isinstance(node, ast.Attribute) else "")


def _after_binding(file: SourceFile, name: str, call: ast.Call) -> Place:
    statement, names = file.statement_of(call), set(prefixes(name))
    root = name.partition(".")[0]
    if root in inner_names(file.ancestors(call)):
        raise CannotEdit(f"{root} exists only inside the statement")
    scope = scope_of(file, root, statement)
    place = _binding_before(file, names, statement, scope)
    if place is None and scope is file.tree and scopes_around(file, statement)[0] is not scope:
        place = _last_binding(scope.body, names)
    if place is None and isinstance(scope, Function) and root in parameters(scope):
        owner = file.parents[scope]
        if isinstance(owner, ast.ClassDef) and root == parameters(scope)[0]:
            methods = sorted((node for node in owner.body if isinstance(node, Function)), key=_not_constructor)
            place = next(filter(None, (_last_binding(method.body, names - {root}) for method in methods)), None)
        elif _is_called_once(file, scope):
            place = Place(next(node for node in scope.body if node in file.ancestors(call)), after=False)
    if place is None or _is_definition(place):
        raise CannotEdit(f"no statement was found that makes {name}")
    if _repeats(file, place.statement):
        raise CannotEdit(f"{name} is made in a loop, where each would get the same seed")
    return place


def _not_constructor(method: Function) -> bool:
    return method.name != "__init__"


def _is_definition(place: Place) -> bool:
    """Whether the statement makes a function, a class or a module, and so no object with a seed of its own."""
    return place.after and isinstance(place.statement, Function | ast.ClassDef | ast.Import)


def _binding_before(file: SourceFile, names: set[str], statement: ast.stmt, scope: ast.AST) -> Place | None:
    """The place after the latest statement that assigns one of the names on the way to `statement`."""
    places = [
        Place(node, after=True)
        for node in earlier_statements(file, Place(statement, after=False), scope)
        if names & bound_within(node)
    ]
    places += [
        Place(node.body[0], after=False)
        for node in file.ancestors(file.parents[statement])
        if isinstance(node, ast.With | ast.For) and names & bound_by(node) and scopes_around(file, node)[0] is scope
    ]
    return max(places, key=lambda place: file.begin(place.statement), default=None)


def _last_binding(block: list[ast.stmt], names: set[str]) -> Place | None:
    for node in reversed(block):
        if names & bound_within(node):
            is_conditional = isinstance(node, ast.If) and (is_main_guard(node) or not node.orelse)
            return _last_binding(getattr(node, "body", []), names) if is_conditional else Place(node, after=True)
    return None


def _repeats(file: SourceFile, node: ast.AST) -> bool:
    return any(isinstance(outer, Loop | Comprehension) for outer in file.ancestors(file.parents[node]))


def _is_called_once(file: SourceFile, function: Function) -> bool:
    """Whether the file calls a function from one place, outside any loop, at module level or in `main`."""
    uses = [node for node in file.nodes if isinstance(node, ast.Name) and node.id == function.name]
    if len(uses) != 1 or getattr(file.parents[uses[0]], "func", None) is not uses[0] or _repeats(file, uses[0]):
        return False
    caller = scopes_around(file, file.statement_of(uses[0]))[0]
    return caller is file.tree or (isinstance(caller, Function) and caller.name == "main" and caller is not function)
