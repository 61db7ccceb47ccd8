"""Turn a cell's magics and shell lines into Python, with IPython if the user has it."""

import builtins
import importlib.util
import os
import re
import tempfile
from collections.abc import Sequence
from types import ModuleType
from typing import Any

# These only change what Jupyter shows. Without them the lines below keep their numbers, for findings to point at.
WRAPPER = re.compile(r"%%(time|capture)( +--[\w-]+)* *")
COSMETIC = re.compile(r"( *)%(matplotlib|autoreload|(re)?load_ext +(autoreload|tensorboard)|tensorboard|config)\b.*")
TIMED = re.compile(r"^( *)%time +")


def _without_line_magic(line: str) -> str:
    if COSMETIC.fullmatch(line):
        return COSMETIC.sub(r"\1pass", line)
    return TIMED.sub(r"\1", line)


class Interpreter:
    """Handles cells without IPython. It can only drop the magics that change no result."""

    def to_python(self, lines: Sequence[str]) -> str:
        """Return a cell's source as Python, with each line in its place."""
        first = next(number for number, line in enumerate(lines) if line.strip())
        plain = list(map(_without_line_magic, lines))
        if WRAPPER.fullmatch(plain[first]):
            plain[first] = ""
        return "\n".join(plain)

    def after_cell(self) -> None:
        """Raise for a failure that the cell only displayed."""

    def advice(self, error: Exception) -> str:
        """Return a sentence to add to the message about a failed cell, or nothing."""
        needed = isinstance(error, SyntaxError) or "get_ipython" in str(error)
        return " If it uses a magic or a shell line, install IPython beside its other packages." if needed else ""


class _WithIPython(Interpreter):
    """Handles all magics and shell lines, through an IPython shell that shares the notebook's namespace."""

    def __init__(self, main: ModuleType) -> None:
        os.environ["IPYTHONDIR"] = tempfile.mkdtemp(prefix="ipython-")  # no history, and no start-up files
        from IPython.core.interactiveshell import InteractiveShell
        from traitlets.config import Config

        config = Config({"HistoryManager": {"enabled": False}})
        self._shell: Any = InteractiveShell.instance(user_module=main, config=config, colors="nocolor")
        self._shell.enable_gui = lambda gui=None: None
        self._shell.system = self._shell.system_raw
        # A magic that runs code, such as %run, shows an exception and carries on.
        self._failed = False
        show = self._shell.showtraceback

        def showtraceback(*args: Any, **kwargs: Any) -> None:
            self._failed = True
            show(*args, **kwargs)

        self._shell.showtraceback = self._shell.showsyntaxerror = showtraceback
        vars(builtins)["get_ipython"] = self._shell.get_ipython

    def to_python(self, lines: Sequence[str]) -> str:
        source = super().to_python(lines)
        # IPython drops the empty lines at the top.
        blank = next((number for number, line in enumerate(source.split("\n")) if line.strip()), 0)
        return "\n" * blank + str(self._shell.transform_cell(source)).rstrip()

    def after_cell(self) -> None:
        failed, self._failed = self._failed, False
        if failed:
            raise RuntimeError("code that a magic ran raised an exception")

    def advice(self, error: Exception) -> str:
        return ""


def interpreter_for(main: ModuleType) -> Interpreter:
    """Return the interpreter for a notebook whose globals are those of `main`."""
    if importlib.util.find_spec("IPython"):
        return _WithIPython(main)
    vars(builtins)["display"] = print
    return Interpreter()
