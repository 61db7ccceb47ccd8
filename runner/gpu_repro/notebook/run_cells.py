"""Run a notebook's cells from top to bottom in this process, which is fresh and has the run's variables."""

import ast
import contextlib
import dataclasses
import functools
import inspect
import io
import itertools
import json
import linecache
import os
import sys
import traceback
from types import CodeType, ModuleType
from typing import Any

from . import EDITS_VARIABLE
from .cells import BadNotebook, Cell, read_cells
from .magics import Interpreter, interpreter_for

FOLDER = os.path.dirname(__file__)


def run_notebook(name: str) -> None:
    """Run the notebook's cells as `__main__`, and exit with a message at the first one that fails."""
    path = os.path.abspath(name)
    try:
        cells = [cell for cell in read_cells(path) if "skip-execution" not in cell.tags]
    except BadNotebook as error:
        sys.exit(f"{name} {error}")
    os.chdir(os.path.dirname(path))  # as Jupyter does
    sys.path.insert(0, os.getcwd())
    sys.argv[0] = path
    os.environ.setdefault("MPLBACKEND", "agg")  # plt.show() must not wait for a window
    main = ModuleType("__main__")
    interpreter = interpreter_for(main)
    sys.modules["__main__"] = main
    sources = [interpreter.to_python(cell.lines) for cell in cells]
    cells, sources = _edited(cells, sources)
    _fill_linecache(path, cells, sources)
    for cell, source in zip(cells, sources, strict=True):
        try:
            _run_cell(interpreter, "\n" * (cell.start - 1) + source, path, vars(main))
        except Exception as error:
            if "raises-exception" in cell.tags:
                traceback.print_exc()
            else:
                _fail(error, f"{name} failed in cell {cell.number}.{interpreter.advice(error)}")


def _code_lines(cells: list[Cell], sources: list[str]) -> list[str]:
    """Lay the cells' Python out as one file, in which each cell starts on its own line of the notebook."""
    lines: list[str] = []
    for cell, source in zip(cells, sources, strict=True):
        padding = ["\n"] * (cell.start - 1 - len(lines))
        lines[cell.start - 1 :] = padding + [f"{text}\n" for text in source.split("\n")]
    return lines


def _edited(cells: list[Cell], sources: list[str]) -> tuple[list[Cell], list[str]]:
    """Apply an experiment's edits to the cells' Python. A cell moves down only if the one before needs its lines."""
    edits = json.loads(os.environ.get(EDITS_VARIABLE, "[]"))
    if not edits:
        return cells, sources
    sizes = (len(line.encode(errors="replace")) for line in _code_lines(cells, sources))
    line_offsets = list(itertools.accumulate(sizes, initial=0))
    new_cells, new_sources, free_line = [], [], 1
    for cell, source in zip(cells, sources, strict=True):
        code, begin = source.encode(errors="replace"), line_offsets[cell.start - 1]
        own = [(offset - begin, text, length) for offset, text, length in edits if 0 <= offset - begin <= len(code)]
        for offset, text, length in sorted(own, reverse=True):
            code = code[:offset] + text.encode() + code[offset + length :]
        new_cells.append(dataclasses.replace(cell, start=max(cell.start, free_line)))
        new_sources.append(code.decode())
        free_line = new_cells[-1].start + code.count(b"\n") + 1
    return new_cells, new_sources


def _fill_linecache(path: str, cells: list[Cell], sources: list[str]) -> None:
    """Put the notebook's Python in `linecache`, where tracebacks, Triton and TorchScript would else find JSON."""
    lines = _code_lines(cells, sources)
    linecache.cache[path] = (sum(map(len, lines)), None, lines, path)


def _run_cell(interpreter: Interpreter, source: str, path: str, namespace: dict[str, Any]) -> None:
    """Run one cell, and print the value of its last expression as Jupyter does."""
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    body = compile(source, path, "exec", flags | ast.PyCF_ONLY_AST).body
    shows_value = body and isinstance(body[-1], ast.Expr) and not source.rstrip().endswith(";")
    shown = body.pop() if shows_value else None
    _evaluate(compile(ast.Module(body, []), path, "exec", flags), namespace)
    if shown is not None:
        value = _evaluate(compile(ast.Expression(shown.value), path, "eval", flags), namespace)
        if value is not None:  # so that a metric's pattern can find it
            namespace["_"] = value
            print(repr(value))
    interpreter.after_cell()


def _evaluate(code: CodeType, namespace: dict[str, Any]) -> object:
    """Evaluate compiled code, in an event loop if it has a top-level `await`."""
    value = eval(code, namespace)
    if not code.co_flags & inspect.CO_COROUTINE:
        return value
    return _event_loop().run_until_complete(value)


@functools.cache
def _event_loop() -> Any:
    import asyncio

    return asyncio.new_event_loop()


def _fail(error: Exception, message: str) -> None:
    """Print a cell's traceback without our own frames, and exit with `message`."""
    trace = error.__traceback__
    while trace is not None and trace.tb_frame.f_code.co_filename.startswith(FOLDER):
        trace = trace.tb_next
    # The probe's hook records the crash. Before Python 3.13, what it prints quotes the file's JSON and not the code.
    with contextlib.redirect_stderr(io.StringIO()):
        sys.excepthook(type(error), error.with_traceback(trace), trace)
    traceback.print_exception(error)
    sys.exit(message)
