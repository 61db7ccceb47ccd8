"""Find where the user's source may depend on the order of a set. These are only suspects: the host tries each one."""

import ast
import itertools
from codecs import BOM_UTF8
from collections.abc import Iterator

from ..context import Context
from ..protocol.events import HashCall, SetIteration
from ..protocol.settings import Site

SET_METHODS = {"union", "intersection", "difference", "symmetric_difference"}
SET_OPERATORS = (ast.BitOr, ast.BitAnd, ast.BitXor, ast.Sub)
ORDER_DEPENDENT = {"list", "tuple", "enumerate", "zip", "iter", "map", "filter", "fromkeys", "join", "extend", "array"}


def record_set_uses(context: Context) -> None:
    """Record each iteration over a set, and each call of `hash()`, in the user's loaded modules."""
    for name, source in sorted(context.sites.loaded_sources().items()):
        lines = source.splitlines(keepends=True)
        starts = list(itertools.accumulate(map(len, lines), initial=0))
        starts[0] = len(BOM_UTF8) if source.startswith(BOM_UTF8) else 0
        tree = ast.parse(source)
        for node in _iterated_sets(tree):
            begin = starts[node.lineno - 1] + node.col_offset
            end = starts[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0)
            context.record.event(SetIteration(begin, end, site=Site(name, node.lineno)))
        for call in ast.walk(tree):
            if isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and call.func.id == "hash":
                context.record.event(HashCall(site=Site(name, call.lineno)))


def _called_name(node: ast.AST | None) -> str:
    """Return the name of the function or method that `node` calls, or "" if there is none."""
    function = node.func if isinstance(node, ast.Call) else None
    return getattr(function, "id", "") or getattr(function, "attr", "")


def _iterated_sets(tree: ast.AST) -> Iterator[ast.expr]:
    """Yield the expressions that look like sets and are looped over, unpacked or passed on in order."""
    names: set[str] = set()

    def is_set(node: ast.AST | None) -> bool:
        if isinstance(node, ast.BinOp) and isinstance(node.op, SET_OPERATORS):
            return any(is_set(side) or _called_name(side) == "keys" for side in (node.left, node.right))
        if isinstance(node, ast.Name | ast.Attribute):
            return ast.unparse(node) in names
        return isinstance(node, ast.Set | ast.SetComp) or _called_name(node) in {"set", "frozenset", *SET_METHODS}

    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.AnnAssign) and is_set(node.value):
            names.update(map(ast.unparse, node.targets if isinstance(node, ast.Assign) else [node.target]))
    for node in ast.walk(tree):
        iterated: list[ast.expr] = []
        if isinstance(node, ast.For | ast.comprehension):
            iterated = [node.iter]
        elif isinstance(node, ast.Starred):
            iterated = [node.value]
        elif isinstance(node, ast.Call) and _called_name(node) in ORDER_DEPENDENT:
            iterated = node.args
        yield from filter(is_set, iterated)
