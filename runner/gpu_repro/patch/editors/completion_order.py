"""Take workers' results in the order of submission."""

import ast
from collections.abc import Iterator

from gpu_repro.patch.changes import TakeInOrder
from gpu_repro.patch.names import called_name, dotted
from gpu_repro.patch.replacements import Replacement, replace, replace_name
from gpu_repro.patch.source_file import CannotEdit, SourceFile

BRACKETED = ast.List | ast.ListComp | ast.DictComp


def take_in_order(file: SourceFile, change: TakeInOrder) -> list[Replacement]:
    if edits := [item for call in file.calls_at(change.site.line) for item in _in_order(file, call)]:
        return edits
    raise CannotEdit("the statement does not ask for the order of completion itself")


def _in_order(file: SourceFile, call: ast.Call) -> Iterator[Replacement]:
    yield from (replace(file, item.value, "True") for item in call.keywords if item.arg == "in_order")
    name = called_name(file, call)
    if name == "imap_unordered":
        yield replace_name(file, call.func, "imap")
    futures = next(iter([*call.args, *(item.value for item in call.keywords if item.arg == "fs")]), None)
    if name == "as_completed" and futures is not None:
        begin, end = file.begin(futures), file.end(futures)
        if end == file.end(call):  # a generator, which must submit all its work before the first result is awaited
            yield replace(file, call.func, "list")
        else:
            opening, closing = ("", "") if dotted(futures) or isinstance(futures, BRACKETED) else ("list(", ")")
            yield Replacement(file.name, file.begin(call), begin, opening)
            yield Replacement(file.name, end, file.end(call), closing)
