"""What a name in the user's file refers to, and whether it is certainly assigned at some place."""

import ast
from collections.abc import Iterable, Iterator

from gpu_repro.patch.replacements import Place
from gpu_repro.patch.source_file import SourceFile, expressions_in

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef
Import = ast.Import | ast.ImportFrom
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
Loop = ast.For | ast.AsyncFor | ast.While


def dotted(node: ast.AST) -> str:
    """Return `a.b.c` for a name with attributes, and "" for any other expression."""
    if isinstance(node, ast.Attribute):
        return f"{owner}.{node.attr}" if (owner := dotted(node.value)) else ""
    return node.id if isinstance(node, ast.Name) else ""


def prefixes(name: str) -> list[str]:
    """Return `a`, `a.b` and `a.b.c` for `a.b.c`."""
    parts = name.split(".")
    return [".".join(parts[: count + 1]) for count in range(len(parts))]


def imported_names(statement: ast.AST) -> dict[str, str]:
    """What each name that an import binds stands for: {"np": "numpy"}. It is empty for any other statement."""
    if isinstance(statement, ast.ImportFrom):
        module = "." * statement.level + (statement.module or "")
        return {alias.asname or alias.name: f"{module}.{alias.name}" for alias in statement.names}
    if isinstance(statement, ast.Import):
        roots = ((alias, alias.name.partition(".")[0]) for alias in statement.names)
        return {alias.asname or root: alias.name if alias.asname else root for alias, root in roots}
    return {}


def full_name(file: SourceFile, node: ast.AST) -> str:
    """Return `numpy.random.seed` for `np.random.seed`, and "" if the name does not come from an import."""
    root, dot, rest = dotted(node).partition(".")
    origin = next((names[root] for names in map(imported_names, file.imports) if root in names), None)
    return origin + dot + rest if origin else ""


def called_name(file: SourceFile, call: ast.Call) -> str:
    """The last part of the name that is called, as its own module spells it."""
    if isinstance(call.func, ast.Attribute):
        return call.func.attr
    return (full_name(file, call.func) or dotted(call.func)).rpartition(".")[2]


def is_main_guard(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) in ("__name__ == '__main__'", "'__main__' == __name__")


def scopes_around(file: SourceFile, statement: ast.AST) -> list[Function | ast.ClassDef | ast.Module]:
    """The scopes whose names a statement sees, from the inside out."""
    scopes = [node for node in file.ancestors(file.parents[statement]) if isinstance(node, Definition | ast.Module)]
    return scopes[:1] + [scope for scope in scopes[1:] if not isinstance(scope, ast.ClassDef)]


def parameters(scope: ast.AST) -> list[str]:
    if not isinstance(scope, Function | ast.Lambda):
        return []
    given = scope.args
    return [arg.arg for arg in (*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg) if arg]


def statements_in(node: ast.AST) -> Iterator[ast.stmt]:
    """Yield the statements inside a node at any depth, in order, without the bodies of functions and classes."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        if not isinstance(child, Definition | ast.expr):
            yield from statements_in(child)


def bound_by(statement: ast.stmt) -> set[str]:
    """The names and dotted names that a statement or its header assigns."""
    if isinstance(statement, Definition):
        return {statement.name}
    if isinstance(statement, ast.AnnAssign) and statement.value is None:
        return set()
    nodes = list(expressions_in(statement))
    stored = {dotted(node) for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)}
    return (stored - inner_names(nodes) - {""}) | set(imported_names(statement))


def bound_within(statement: ast.stmt) -> set[str]:
    """The names that a statement may assign, in its blocks too."""
    inside = () if isinstance(statement, Definition) else statements_in(statement)
    return bound_by(statement).union(*map(bound_by, inside))


def inner_names(nodes: Iterable[ast.AST]) -> set[str]:
    """The variables of those nodes that are comprehensions or lambdas."""
    names: set[str] = set()
    for node in nodes:
        names.update(parameters(node) if isinstance(node, ast.Lambda) else ())
        for generator in node.generators if isinstance(node, Comprehension) else ():
            names.update(name.id for name in ast.walk(generator.target) if isinstance(name, ast.Name))
    return names


def scope_of(file: SourceFile, name: str, statement: ast.stmt) -> Function | ast.ClassDef | ast.Module:
    """The scope that holds a name as this statement sees it."""
    for scope in scopes_around(file, statement)[:-1]:
        inside = list(statements_in(scope))
        shared = any(isinstance(node, ast.Global | ast.Nonlocal) and name in node.names for node in inside)
        if not shared and (name in parameters(scope) or any(name in bound_by(node) for node in inside)):
            return scope
    return file.tree


def earlier_statements(file: SourceFile, place: Place, scope: ast.AST) -> Iterator[ast.stmt]:
    """Yield the statements of a scope that have run whenever a place inside it is reached, the latest first."""
    if place.after and scopes_around(file, place.statement)[0] is scope:
        yield place.statement
    for node in file.ancestors(place.statement):
        if node is scope:
            return
        if isinstance(node, ast.stmt) and scopes_around(file, node)[0] is scope:
            block = file.block_of(node)
            yield from reversed(block[: block.index(node)])


def is_assigned(file: SourceFile, name: str, place: Place) -> bool:
    """Whether a name, which may be dotted, has certainly been assigned when the place is reached."""
    scope = scope_of(file, name.partition(".")[0], place.statement)
    if name in parameters(scope):
        return True
    around = [node for node in file.ancestors(file.parents[place.statement]) if isinstance(node, ast.With | ast.For)]
    if any(name in bound_by(node) and scopes_around(file, node)[0] is scope for node in around):
        return True
    earlier = list(earlier_statements(file, place, scope))
    if scope is file.tree and scopes_around(file, place.statement)[0] is not scope:
        earlier += _before_first_call(file, place.statement)
    deleted = any(isinstance(node, ast.Delete) and name in map(dotted, node.targets) for node in statements_in(scope))
    return not deleted and _assigns(earlier, name)


def _assigns(block: Iterable[ast.stmt], name: str) -> bool:
    """Whether every way through these statements assigns the name."""
    for node in block:
        if isinstance(node, ast.If):
            assigns = _assigns(node.body, name) and _assigns(node.orelse, name)
        elif isinstance(node, ast.With):
            assigns = name in bound_by(node) or _assigns(node.body, name)
        else:
            assigns = not isinstance(node, Loop) and name in bound_by(node)
        if assigns:
            return True
    return False


def _before_first_call(file: SourceFile, statement: ast.stmt) -> Iterator[ast.stmt]:
    """Yield the module's statements up to the first that may call the function around `statement`."""
    callers = names_leading_to(file, enclosing_names(file, statement))
    for node in file.tree.body:
        if not isinstance(node, Definition) and mentions(node, callers):
            return
        yield node


def enclosing_names(file: SourceFile, statement: ast.stmt) -> set[str]:
    """The names of the functions and classes around a statement, without those like `__init__`."""
    around = file.ancestors(file.parents[statement])
    return {node.name for node in around if isinstance(node, Definition) and not node.name.startswith("__")}


def names_leading_to(file: SourceFile, names: set[str]) -> set[str]:
    """Add the file's functions, classes and import aliases through which one of `names` may be called."""
    found = set(names)
    for statement in file.imports:
        found |= {name for name, origin in imported_names(statement).items() if origin.rpartition(".")[2] in names}
    definitions = [node for node in statements_in(file.tree) if isinstance(node, Definition)]
    while callers := {node.name for node in definitions if node.name not in found and mentions(node, found)}:
        found |= callers
    return found


def mentions(node: ast.AST, names: set[str]) -> bool:
    return any((getattr(inner, "id", None) or getattr(inner, "attr", None)) in names for inner in ast.walk(node))
