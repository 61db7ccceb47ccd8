"""Record the files that one run makes and another finds, such as a cache of features or a checkpoint.

A script looks for such a file before it reads or makes it. So this watches the lookups, and goes by the file's time of
writing. That also covers files that are renamed into place, and those that C code such as Arrow writes and maps.
"""

import builtins
import contextlib
import io
import os
import stat
import threading
import time
from collections.abc import Callable
from os import stat as status_of  # before it is patched
from posix import scandir
from typing import Any

from ..context import Context
from ..patching import Function, around
from ..protocol.events import FileMade, FirstStepTaken, OutsideFileFound, OutsideFileRead
from ..protocol.settings import Site
from ..protocol.sharing import SerialReason
from ..user_code import frames_outside_probe
from . import kernel_caches
from .outside_files import Places

MOST_PATHS = 10_000  # a script may look for each sample of its data set
LOOKUP_MODULES = ("genericpath", "posixpath", "pathlib")


def install(context: Context) -> None:
    """Patch `open`, and `os.stat`, on which `exists`, `is_file` and the like are built."""
    files, state = _Files(context), threading.local()

    def tell(method: Callable[..., None], name: object, *args: Any) -> None:
        if isinstance(name, str | bytes | os.PathLike) and not getattr(state, "busy", False):
            state.busy = True  # finding the user's line looks for files too
            try:
                with contextlib.suppress(OSError):  # the file or the working folder is gone
                    method(os.fsdecode(name), *args)
            except Exception:
                context.record.fault()
            finally:
                state.busy = False

    def look_up(original: Function, path: object, **options: Any) -> Any:
        name = path if options.get("dir_fd") is None else None
        try:
            status = original(path, **options)
        except FileNotFoundError:
            tell(files.missed, name)
            raise
        if files.is_recent(status):
            tell(files.found, name, status)
        return status

    def open_file(original: Function, file: object, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if "r" not in mode:
            return original(file, mode, *args, **kwargs)
        try:
            opened = original(file, mode, *args, **kwargs)
        except FileNotFoundError:
            tell(files.missed, file)
            raise
        tell(files.opened, file, opened.fileno(), "b" in mode)
        return opened

    builtins.open = around(io, "open", open_file)
    original, patched = os.stat, around(os, "stat", look_up)
    for supported in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        supported.update([patched] if original in supported else [])
    context.after_step.append(files.after_step)
    context.before_exit.extend([files.record_held_open, files.record_made])


class _Files:
    """Decides which lookups and reads matter, and records them."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._settings = context.settings
        self._places = Places(context.settings)
        self._missed: dict[str, Site | None] = {}
        self._found: dict[str, OutsideFileFound] = {}
        os.register_at_fork(after_in_child=self._missed.clear)

    def is_recent(self, status: os.stat_result) -> bool:
        """Whether it is a file that was written during this check."""
        return self._settings.check_started <= status.st_mtime and stat.S_ISREG(status.st_mode)

    def missed(self, name: str) -> None:
        """Remember a path that the script looked for in vain, to see at exit whether it made it."""
        if len(self._missed) >= MOST_PATHS or (path := os.path.abspath(name)) in self._missed:
            return
        is_outside = self._places.is_outside(path)
        if not (is_outside or self._places.is_in_project(path)):
            return
        frames = (f for f in frames_outside_probe() if not str(f.f_globals.get("__name__")).startswith(LOOKUP_MODULES))
        caller = next(frames, None)
        if caller is None or caller.f_code.co_name == "makedirs" or self._is_for_a_library():
            return
        self._missed[path] = self._context.sites.here()
        is_by_script = self._context.sites[caller.f_code.co_filename] is not None
        if is_by_script and is_outside and self._places.is_outside(os.path.realpath(path)):
            # It may go on to make the file in C code, where we cannot stop it before other runs see it.
            self._context.gate.run_alone(SerialReason.OUTSIDE_FILE, ascii(path))

    def found(self, name: str, status: os.stat_result) -> None:
        """Record that the script has found a recent file, if an earlier run left it outside the project."""
        if status.st_mtime < self._settings.run_started and len(self._found) < MOST_PATHS:
            path = self._shared_path(name)
            if path and path not in self._found:
                self._found[path] = OutsideFileFound(path, status.st_mtime, site=self._context.sites.here())
                self._context.record.event(self._found[path])

    def opened(self, name: str, descriptor: int, binary: bool) -> None:
        """Record a read of an outside file that was written during this check."""
        status = os.fstat(descriptor)
        if self.is_recent(status) and status.st_size and (path := self._shared_path(name)):
            if status.st_mtime < self._settings.run_started:
                site = self._context.sites.here()
                self._context.record.event(OutsideFileRead(path, status.st_mtime, binary, site=site))
            else:  # a run beside this one may have written it
                self._context.gate.run_alone(SerialReason.OUTSIDE_FILE, ascii(path))

    def after_step(self) -> None:
        if not self._context.record.steps:
            self._context.record.event(FirstStepTaken(time.clock_gettime(time.CLOCK_REALTIME)))
            self.record_held_open()

    def record_held_open(self) -> None:
        """Record as read the files that were found and are now open or mapped, which shows reads by C code."""
        for path in self._found.keys() & _files_in_use() if self._found else ():
            found = self._found[path]
            with contextlib.suppress(OSError):
                if (status := status_of(path)).st_size and status.st_mtime == found.written:
                    self._context.record.event(OutsideFileRead(path, found.written, site=found.site))

    def record_made(self) -> None:
        """Record the paths that the script looked for in vain, and that are there now."""
        for path, site in list(self._missed.items()):
            with contextlib.suppress(OSError):
                if (written := _last_written(path)) >= self._settings.run_started:
                    real = os.path.realpath(path)
                    is_outside = self._places.is_outside(real)
                    name = real if is_outside else os.path.relpath(path, self._settings.project)
                    self._context.record.event(FileMade(name, written, is_outside, site=site))

    def _shared_path(self, name: str) -> str | None:
        """Return a file's real path, if runs share it and it is not a library's own."""
        path = os.path.realpath(name)
        if not self._places.is_outside(path) or self._is_for_a_library():
            return None
        return None if kernel_caches.belongs_to_compiled_code(path) else path

    def _is_for_a_library(self) -> bool:
        return self._context.sites.importing_library() or kernel_caches.is_compiling(self._context.sites)


def _last_written(path: str) -> float:
    """Return when a file was last written, or the newest file in a folder. It is 0 for an empty folder."""
    status = status_of(path)
    if not stat.S_ISDIR(status.st_mode):
        return status.st_mtime
    with scandir(path) as entries:
        return max((_last_written(entry.path) for entry in entries if not entry.is_symlink()), default=0.0)


def _files_in_use() -> set[str]:
    """Return the paths of the files that this process has open or mapped."""
    paths = set()
    with contextlib.suppress(OSError):
        with io.FileIO("/proc/self/maps") as maps:
            paths = {os.fsdecode(line[line.find(b"/") :]) for line in maps.readall().splitlines()}
        with scandir("/proc/self/fd") as descriptors:
            for descriptor in descriptors:
                with contextlib.suppress(OSError):
                    paths.add(os.readlink(descriptor.path))
    return paths
