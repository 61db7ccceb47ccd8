"""Set an argument of a call."""

import ast
import re

from gpu_repro.patch.changes import Seed, SetArgument
from gpu_repro.patch.names import called_name, dotted
from gpu_repro.patch.replacements import Order, Place, Replacement, replace
from gpu_repro.patch.script_seed import seed_text
from gpu_repro.patch.source_file import CannotEdit, Located, SourceFile, last_line

COMMENT = re.compile(r"#[^\r\n]*")


def set_argument(file: SourceFile, change: SetArgument) -> list[Replacement]:
    calls = file.calls_at(change.site.line)
    named = [call for call in calls if change.callee in (called_name(file, call), dotted(call.func))]
    if not named and len(calls) != 1:
        raise CannotEdit(f"the statement does not call {change.callee}")
    return [item for call in named or calls for item in _set_in(file, call, change)]


def _set_in(file: SourceFile, call: ast.Call, change: SetArgument) -> list[Replacement]:
    old = next((item.value for item in call.keywords if item.arg == change.keyword), None)
    if old is None and change.position is not None:
        if any(isinstance(arg, ast.Starred) for arg in call.args[: change.position + 1]):
            raise CannotEdit("the call unpacks its arguments")
        old = call.args[change.position] if change.position < len(call.args) else None
        if old is None and not change.keyword and change.position != len(call.args):
            raise CannotEdit("the call lacks the arguments before this one")
    value = change.value
    if isinstance(value, Seed):
        value = seed_text(file, Place(file.statement_of(call), after=False), value, replaced=old)
    if old is not None:
        return [replace(file, old, f"({value})" if file.end(old) == file.end(call) else value)]
    if change.keyword:
        return _append(file, call, f"{change.keyword}={value}")
    if call.keywords:
        offset = file.begin(call.keywords[0])
        return [Replacement(file.name, offset, offset, f"{value}, ", (Order.ARGUMENT, 0))]
    return _append(file, call, value, is_positional=True)


def _append(file: SourceFile, call: ast.Call, argument: str, is_positional: bool = False) -> list[Replacement]:
    """Add a last argument, on a line of its own if the one before it has one."""
    close = file.end(call) - 1

    def insert(offset: int, text: str, separator: str = "") -> Replacement:
        return Replacement(file.name, offset, offset, text, (Order.ARGUMENT, not is_positional), separator)

    given: list[Located] = [*call.args, *call.keywords]
    if not given:
        return [insert(close, argument, separator=", ")]
    last = max(given, key=file.end)
    if isinstance(last, ast.GeneratorExp) and file.end(last) > close:  # it shares the call's parentheses
        begin, end = file.begin(last), file.end(last)
        opening = Replacement(file.name, begin, begin, "(", (Order.OPENING,))
        return [opening, insert(end, f", {argument}"), Replacement(file.name, end, end, ")", (Order.ARGUMENT, 2))]
    # Only parentheses, a comma and comments can follow the last argument.
    rest = COMMENT.sub(lambda match: " " * len(match[0]), file.text[file.end(last) : close]).rstrip(" \t\r\n\\")
    offset = file.end(last) + len(rest)
    if not rest.endswith(","):
        return [insert(offset, f", {argument}")]
    line, indent = last_line(last), file.indentation(last)
    if indent is not None and offset <= file.line_end(line) < close:
        return [insert(file.line_end(line), f"{file.newline(line)}{indent}{argument},")]
    return [insert(offset, f" {argument},")]
