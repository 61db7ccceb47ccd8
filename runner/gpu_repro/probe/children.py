"""Carry the probe into the processes that the script starts, whatever environment it gives them.

A child without the probe would train unseen, and without the mode's switches. Only what is handed to the operating
system changes: `os.environ` and the script's own dicts stay as the script made them.

That cannot reach `python -I`, or a shell that replaces PYTHONPATH. In a check the host finds those by their lack of a
mark, and under `exec` we warn of them.
"""

import _posixsubprocess
import contextlib
import os
import sys
from collections.abc import Mapping
from typing import Any

from .context import Context
from .patching import Function, around
from .protocol.events import ChildStarted
from .protocol.hidden_probe import warning_for
from .protocol.settings import PROBE_MARK
from .user_code import PROBE

BOOT = os.fsencode(os.path.join(PROBE, "boot"))
PYTHON_PATH = b"PYTHONPATH"
OUR_PREFIX = b"GPU_REPRO_"
FORK_EXEC_ENVIRONMENT = 5  # its place among the arguments


def install(context: Context) -> None:
    """Patch the calls that change this process's environment, and those that take one for a child."""
    # The script may give a child other values. One that restarts itself until it has its own hash seed needs that.
    needed = {name: value for name, value in os.environb.items() if name.startswith(OUR_PREFIX)}
    needed |= _encoded(context.settings.intervention.variables)
    put = os.putenv

    def with_probe(environment: Mapping[Any, Any]) -> dict[bytes, bytes]:
        given = _encoded(environment)
        return needed | given | {PYTHON_PATH: _with_boot(given.get(PYTHON_PATH, b""))}

    def putenv(original: Function, name: Any, value: Any, /) -> None:
        original(name, _with_boot(os.fsencode(value)) if os.fsencode(name) == PYTHON_PATH else value)

    def unsetenv(original: Function, name: Any, /) -> None:
        original(name)
        if (value := with_probe({}).get(os.fsencode(name))) is not None:
            put(name, value)

    def start_program(original: Function, *args: Any, **kwargs: Any) -> Any:
        if len(args) > 2 and hasattr(args[2], "items"):
            args = (*args[:2], with_probe(args[2]), *args[3:])
        elif hasattr(kwargs.get("env"), "items"):
            kwargs["env"] = with_probe(kwargs["env"])
        return original(*args, **kwargs)

    def fork_exec(original: Function, *args: Any) -> Any:
        changed = list(args)
        if (entries := args[FORK_EXEC_ENVIRONMENT]) is not None:
            given = dict(os.fsencode(entry).partition(b"=")[::2] for entry in entries)
            changed[FORK_EXEC_ENVIRONMENT] = [b"=".join(entry) for entry in with_probe(given).items()]
        pid = original(*changed)
        if context.settings.instruments.trace_python:
            context.record.event(ChildStarted(pid, site=context.sites.here()))
        return pid

    # `os.environ` writes through these two, and children that are given no environment inherit the result.
    around(os, "putenv", putenv)
    around(os, "unsetenv", unsetenv)
    os.supports_fd.add(around(os, "execve", start_program))
    around(os, "posix_spawn", start_program)
    around(os, "posix_spawnp", start_program)
    patched = around(_posixsubprocess, "fork_exec", fork_exec)
    if hasattr(subprocess := sys.modules.get("subprocess"), "_fork_exec"):  # imported before us, with its own name
        vars(subprocess)["_fork_exec"] = patched


def warn_of_escapes(context: Context) -> None:
    """Print a warning, once, for a child whose own command would hide the probe from it."""
    printed = set()

    def warning_at(place: int, keyword: str) -> Function:
        def start(original: Function, *args: Any, **kwargs: Any) -> Any:
            with contextlib.suppress(OSError, TypeError, ValueError):  # the call itself will refuse a bad command
                command = args[place] if len(args) > place else kwargs.get(keyword, ())
                words = command if isinstance(command, list | tuple) else os.fsdecode(command).split(" ")
                if (warning := warning_for(list(map(os.fsdecode, words)))) and warning not in printed:
                    printed.add(warning)
                    os.write(2, os.fsencode(f"{warning}\n"))
            return original(*args, **kwargs)

        return start

    context.patch("subprocess", "Popen.__init__", warning_at(1, "args"))
    around(os, "system", warning_at(0, "command"))
    around(os, "execv", warning_at(1, "argv"))
    os.supports_fd.add(around(os, "execve", warning_at(1, "argv")))


def mark_process(context: Context) -> None:
    """Map the file `PROBE_MARK` into this process, by which the host tells it from one that has no probe.

    The mapping lasts exactly as long as the probe does: through a fork and to the very end, but not through an exec.
    Python's own `mmap` would be closed while the process shuts down.
    """
    try:
        import ctypes
    except ImportError:  # then it cannot import torch either
        return
    import mmap

    map_file = ctypes.CDLL(None, use_errno=True).mmap
    map_file.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long)
    map_file.restype = ctypes.c_ssize_t
    file = os.open(os.path.join(context.settings.records, PROBE_MARK), os.O_RDONLY | os.O_CREAT, 0o644)
    try:
        if map_file(None, 1, mmap.PROT_READ, mmap.MAP_PRIVATE, file, 0) == -1:
            raise OSError(ctypes.get_errno(), f"cannot map {PROBE_MARK}")
    finally:
        os.close(file)


def _encoded(environment: Mapping[Any, Any]) -> dict[bytes, bytes]:
    return {os.fsencode(name): os.fsencode(value) for name, value in environment.items()}


def _with_boot(python_path: bytes) -> bytes:
    """Put our folder first on a PYTHONPATH, where no other `sitecustomize` can hide ours."""
    others = [entry for entry in python_path.split(b":") if entry != BOOT] if python_path else []
    return b":".join([BOOT, *others])
