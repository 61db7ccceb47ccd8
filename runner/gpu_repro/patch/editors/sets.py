"""Give the items of a set an order that is the same in every run."""

import ast
import itertools
from codecs import BOM_UTF8

from gpu_repro.patch.changes import KeepInsertionOrder, SortSet
from gpu_repro.patch.names import bound_by, dotted
from gpu_repro.patch.replacements import Replacement, replace, wrap
from gpu_repro.patch.source_file import CannotEdit, SourceFile, last_line

SET_ONLY_METHODS = set(dir(set)) - set(dir(dict)) | {"update", "pop"}  # a dict's take other arguments


def sort_set(file: SourceFile, change: SortSet) -> list[Replacement]:
    # The probe adds `ast`'s columns to the offset of the line, which is not the true offset outside UTF-8.
    starts = list(itertools.accumulate(map(len, file.data.splitlines(keepends=True)), initial=0))
    starts[0] = len(BOM_UTF8) if file.data.startswith(BOM_UTF8) else 0
    for node in file.expressions_at(change.site.line):
        probed = starts[node.lineno - 1] + node.col_offset, starts[last_line(node) - 1] + (node.end_col_offset or 0)
        true = tuple(len(file.encode(file.text[:offset])) for offset in (file.begin(node), file.end(node)))
        if (change.begin, change.end) in (probed, true):
            return wrap(file, node, "sorted(", ")")
    raise CannotEdit("no expression lies at those offsets")


def keep_insertion_order(file: SourceFile, change: KeepInsertionOrder) -> list[Replacement]:
    statements = file.statements_at(change.site.line)
    sets = [node for node in file.expressions_at(change.site.line) if _is_set(node) and not _is_lookup(file, node)]
    if not sets:
        raise CannotEdit("the statement makes no set")
    names = {name for node in statements if getattr(node, "value", None) for name in bound_by(node)}
    uses = [node for node in file.nodes if dotted(node) in names]
    if any(_needs_set(file, node) for node in (*sets, *uses)):
        raise CannotEdit("the script uses an operation that only sets have")
    return [item for node in sets for item in _as_dict(file, node)]


def _is_set(node: ast.expr) -> bool:
    if isinstance(node, ast.Call):
        return dotted(node.func) in ("set", "frozenset") and bool(node.args)
    return isinstance(node, ast.Set | ast.SetComp)


def _is_lookup(file: SourceFile, node: ast.expr) -> bool:
    """Whether the set is only compared or searched, as in `x in {1, 2}`."""
    return isinstance(file.parents[node], ast.Compare)


def _needs_set(file: SourceFile, node: ast.AST) -> bool:
    user = file.parents[node]
    if isinstance(user, ast.BinOp | ast.AugAssign):
        return not isinstance(user.op, ast.BitOr) or (isinstance(user, ast.BinOp) and _needs_set(file, user))
    return isinstance(user, ast.Attribute) and user.attr in SET_ONLY_METHODS


def _as_dict(file: SourceFile, node: ast.expr) -> list[Replacement]:
    if isinstance(node, ast.Call):
        return [replace(file, node.func, "dict.fromkeys")]
    begin, end = file.begin(node), file.end(node)
    opening, closing = ("dict.fromkeys([", "])") if isinstance(node, ast.Set) else ("dict.fromkeys(", ")")
    space = " " * file.text[begin - 1 : begin].isalnum()
    return [Replacement(file.name, begin, begin + 1, space + opening), Replacement(file.name, end - 1, end, closing)]
