"""Record a fingerprint of what each of the user's statements reads and makes, and which statement fed which.

A value is hashed when a statement assigns it. A later statement that reads it takes over that hash, so a large data set
is hashed once. Only the first step and those around `Instruments.focus` are recorded.
"""

import inspect
import os
import threading
import time
import zlib
from collections import Counter
from dataclasses import dataclass, field
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from ..context import Context
from ..patching import is_imported
from ..protocol.record import LineValue, LineValues
from ..protocol.settings import LibraryFrame, Site
from ..user_code import library_frame
from .statements import Key, Path, Statement, statements_of
from .value_hashes import CODE, GLANCE, WHOLE, Hash, attributes_of, hash_of

EACH_STATEMENT = 300  # executions that are recorded, before the first step and again near the focus
MOST_SECONDS = 20  # of hashing in one process
MOST_SOURCES = 32
WRITE_SECONDS = 0.2  # a worker may be killed at any time
MISSING = object()


class _Known(NamedTuple):
    """What we know about the value of a variable or an attribute."""

    identity: int
    hash: int | None  # None if it may have changed since
    sources: tuple[int, ...]  # the numbers of the executions that made it


Scope = dict[object, _Known]  # by a variable's name, or by an object's id and an attribute


@dataclass
class _Execution:
    """A statement in progress."""

    statement: Statement
    is_recorded: bool
    inputs: int = 0
    sources: list[int] = field(default_factory=list)
    model_use: object = None
    called: LibraryFrame | None = None


@dataclass
class _Call:
    """A frame of the user's code in progress."""

    variables: Scope
    execution: _Execution | None = None
    branches: dict[Statement, int] = field(default_factory=dict)  # the latest execution of each


class _Thread(threading.local):
    def __init__(self) -> None:
        self.calls: list[_Call] = []


def install(context: Context) -> None:
    tracer = _Tracer(context)
    context.on_user_code.append(tracer.on_event)
    context.on_library_call.append(tracer.on_library_call)
    context.on_saving.append(tracer.on_result)
    context.after_step.append(tracer.on_result)
    context.before_exit.append(tracer.write)
    context.before_new_record.extend([tracer.write, tracer.begin])


class _Tracer:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._statements: dict[str, dict[int, Statement]] = {}
        self._thread = _Thread()
        self.begin()
        os.register_at_fork(after_in_child=self.begin)

    def begin(self) -> None:
        """A forked child and a test have records of their own, in which earlier numbers mean nothing."""
        self._lock = threading.Lock()
        self._globals: dict[int, Scope] = {}
        self._generators: dict[int, Scope] = {}
        self._attributes: Scope = {}
        self._counts: Counter[tuple[Statement, bool]] = Counter()
        self._rows: list[LineValue] = []
        self._recorded = self._results = 0
        self._seconds = self._next_write = 0.0
        self._thread.calls[:] = [_Call({}) for _ in self._thread.calls]

    def on_result(self, path: object = None) -> None:
        self._results += 1

    def on_library_call(self, frame: FrameType) -> None:
        calls = self._thread.calls
        execution = calls[-1].execution if calls else None
        if execution and execution.is_recorded and not execution.called and frame.f_code.co_filename[:1] != "<":
            called = library_frame(frame)
            # A weak reference's callback runs wherever its object happens to die.
            execution.called = None if called.package == "torch" or "weakref" in called.package else called

    def on_event(self, frame: FrameType, event: str, returned: object) -> None:
        calls = self._thread.calls
        if event == "call":
            calls.append(_Call(self._variables_for(frame)))
            return
        if not calls or event not in ("line", "return"):
            return
        call, started = calls[-1], time.perf_counter()
        if event == "return":
            self._finish(frame, call, returned)
            calls.pop()
        elif (statement := self._statement_at(frame)) is not (call.execution and call.execution.statement):
            self._finish(frame, call, MISSING)
            call.execution = self._start(frame, call, statement) if statement else None
        if call.execution and call.execution.is_recorded:
            self._seconds += time.perf_counter() - started

    def _variables_for(self, frame: FrameType) -> Scope:
        """A module's variables outlast its frame, and a generator's outlast each `yield`."""
        code = frame.f_code
        if code.co_name == "<module>":
            return self._globals.setdefault(id(frame.f_globals), {})
        if not code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE):
            return {}
        if frame.f_lineno == code.co_firstlineno:
            self._generators.pop(id(frame), None)
        return self._generators.setdefault(id(frame), {})

    def _statement_at(self, frame: FrameType) -> Statement | None:
        filename = frame.f_code.co_filename
        if filename not in self._statements:
            self._statements[filename] = statements_of(filename)
        return self._statements[filename].get(frame.f_lineno)

    def _start(self, frame: FrameType, call: _Call, statement: Statement) -> _Execution:
        steps = self._context.record.steps
        near_focus = steps > 0 and steps >= self._context.settings.instruments.focus - 2
        if (steps > 0 and not near_focus) or self._seconds > MOST_SECONDS:
            return _Execution(statement, is_recorded=False)
        self._counts[statement, near_focus] += 1
        if self._counts[statement, near_focus] > EACH_STATEMENT:
            return _Execution(statement, is_recorded=False)
        execution = _Execution(statement, is_recorded=True, model_use=self._model_use())
        for known in filter(None, (self._read(frame, call, path) for path in statement.reads)):
            execution.inputs = _combined(execution.inputs, known.hash or 0)
            execution.sources += known.sources
        if statement.within in call.branches:
            execution.sources.append(call.branches[statement.within])
        return execution

    def _model_use(self) -> object:
        """Return something that changes whenever autograd records an op, a step ends or a file is saved."""
        nodes = 0
        if is_imported("torch"):
            from .. import torch_compat

            nodes = torch_compat.next_node_number()
        return nodes, self._results

    def _scope_of(self, frame: FrameType, call: _Call, name: object) -> Scope:
        return call.variables if name in frame.f_locals else self._globals.setdefault(id(frame.f_globals), {})

    def _read(self, frame: FrameType, call: _Call, path: Path) -> _Known | None:
        """Return what we know about the longest part of the path that a statement has assigned."""
        values = _follow(frame, path)
        if not values or isinstance(values[-1], CODE):
            return None
        places = self._places(self._scope_of(frame, call, path[0]), path, values)
        for (scope, key), value in reversed(list(zip(places, values, strict=False))):
            if (known := scope.get(key)) and known.identity == id(value):
                if known.hash is None:
                    known = scope[key] = known._replace(hash=self._hash(value).value)
                return known if value is values[-1] else known._replace(hash=self._glance(values[-1]))
        callers = (other.execution for other in reversed(self._thread.calls[:-1]))
        caller = next(filter(None, callers), None)  # an argument comes from what the calling statement read
        return _Known(0, self._glance(values[-1]), tuple(caller.sources[:MOST_SOURCES]) if caller else ())

    def _places(self, scope: Scope, path: Path, values: list[object]) -> list[tuple[Scope, object]]:
        """Return where we keep what we know about each value along a path."""
        pairs = zip(values, path[1:], strict=False)
        return [(scope, path[0]), *((self._attributes, (id(owner), name)) for owner, name in pairs)]

    def _glance(self, value: object) -> int:
        return hash_of(self._context, value, GLANCE).value

    def _hash(self, value: object) -> Hash:
        return hash_of(self._context, value, WHOLE)

    def _finish(self, frame: FrameType, call: _Call, returned: object) -> None:
        """Record the statement that has just ended, and note it as the source of what it changed."""
        execution, call.execution = call.execution, None
        if execution is None:
            return
        statement = execution.statement
        paths = (*statement.assigns, *(statement.reads if statement.mutates else ()))
        changed = [(path, values) for path in paths if (values := _follow(frame, path))]
        changed = [(path, values) for path, values in changed if not isinstance(values[-1], CODE)]
        if not execution.is_recorded:
            for path, values in changed:
                scope = self._scope_of(frame, call, path[0])
                sources = known.sources if (known := scope.get(path[0])) else ()
                scope[path[0]] = _Known(id(values[0]), None, sources)
            return
        made = [values[-1] for _, values in changed]
        made += [frame.f_lineno] if statement.is_branch else []
        made += [] if returned is MISSING or returned is None else [returned]
        hashes = list(map(self._hash, made))
        number = self._add_row(frame, execution, made, hashes, returned is not MISSING)
        for (path, values), own in zip(changed, hashes, strict=False):
            self._assign(self._scope_of(frame, call, path[0]), path, values, own.value, number)
        call.branches[statement] = number
        leaves_frame = returned is not MISSING or statement.mutates or any(len(path) > 1 for path, _ in changed)
        callers = [other.execution for other in self._thread.calls[:-1] if other.execution]
        if leaves_frame and callers and len(callers[-1].sources) < MOST_SOURCES * EACH_STATEMENT:
            callers[-1].sources.append(number)

    def _assign(self, scope: Scope, path: Path, values: list[object], hash: int, number: int) -> None:
        """The end of the path has a new value, and all that hold it have changed with it."""
        for (place, key), value in zip(self._places(scope, path, values), values, strict=False):
            if value is values[-1]:
                place[key] = _Known(id(value), hash, (number,))
            elif (known := place.get(key)) and known.identity == id(value):
                sources = (*known.sources[-MOST_SOURCES:], number)
                place[key] = _Known(id(value), known.hash and _combined(known.hash, hash), sources)

    def _add_row(
        self, frame: FrameType, execution: _Execution, made: list[object], hashes: list[Hash], returns: bool
    ) -> int:
        statement = execution.statement
        changes_gradients = statement.mutates and any(one.has_gradients for one in hashes)
        row = LineValue(
            site=Site(self._context.sites[frame.f_code.co_filename] or "", statement.line),
            last_line=statement.last_line,
            thread=0 if threading.current_thread() is threading.main_thread() else threading.get_ident(),
            clock=time.time(),
            inputs=execution.inputs,
            value=_combined(*(one.value for one in hashes)),
            unordered=_combined(*(one.unordered for one in hashes)),
            types=sorted({type(value).__name__ for value in made}),
            sources=sorted(set(execution.sources)),
            uses_model=self._model_use() != execution.model_use or changes_gradients,
            is_branch=statement.is_branch,
            is_handed_on=returns or statement.mutates,
            called=execution.called,
            steps=self._context.record.steps,
        )
        with self._lock:
            self._rows.append(row)
            number, self._recorded = self._recorded, self._recorded + 1
        if row.clock > self._next_write:
            self.write()
        return number

    def write(self) -> None:
        with self._lock:
            rows, self._rows, self._next_write = self._rows, [], time.time() + WRITE_SECONDS
            if rows:
                self._context.record.write(LineValues(rows))


def _combined(*hashes: int) -> int:
    return zlib.crc32(repr(hashes).encode())


def _follow(frame: FrameType, path: Path) -> list[object]:
    """Return the values along a path, for as far as it can be followed without running any code."""

    def variable(name: Any) -> object:
        return frame.f_locals[name] if name in frame.f_locals else frame.f_globals.get(name, MISSING)

    values = [variable(path[0])]
    for part in path[1:]:
        owner = values[-1]
        key = (part.constant if part.name is None else variable(part.name)) if isinstance(part, Key) else None
        if not isinstance(part, Key):
            values.append(attributes_of(owner).get(str(part), MISSING))
        elif isinstance(owner, dict) and type(key) in (int, str):
            values.append(dict.get(owner, key, MISSING))
        elif type(owner) in (list, tuple) and type(key) is int and -len(owner) <= key < len(owner):  # type: ignore
            values.append(owner[key])  # type: ignore[index]
        else:
            break
        if values[-1] is MISSING or (isinstance(owner, ModuleType) and isinstance(values[-1], CODE)):
            break
    return [value for value in values if value is not MISSING]
