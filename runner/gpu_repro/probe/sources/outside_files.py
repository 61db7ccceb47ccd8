"""Watch writes outside the run's copy of the project, through which one run of a check could affect another."""

import builtins
import io
import os
from typing import Any

from ..context import Context
from ..patching import Function, around
from ..protocol.events import WroteOutside
from ..protocol.settings import ProbeSettings
from ..protocol.sharing import SerialReason
from ..user_code import SYSTEM_FOLDERS, calling_modules

RAM_DISK = "/dev/shm/"
# Downloads and settings, which runs are meant to share.
SHARED = ("/huggingface/hub/", "/torch/hub/", "/.config/", "/matplotlib/", "/site-packages/", "/.triton/", "/.nv/")
DOWNLOAD_LOCKS = "/huggingface/"  # held only while a data set is opened
SHARED_VARIABLES = ("HF_HUB_CACHE", "TORCH_HOME")


def _folders(*paths: str | None) -> list[str]:
    return [os.path.join(path, "") for path in paths if path]


class Places:
    """Tells where a path lies, for one run."""

    def __init__(self, settings: ProbeSettings) -> None:
        self.own = tuple(_folders(settings.scratch, settings.cache, os.environ.get("TMPDIR")))
        self._copies = tuple(_folders(settings.project, settings.mount))  # not the checkout, which all runs can reach
        self._not_outside = (*self.own, *self._copies, *_folders(*map(os.environ.get, SHARED_VARIABLES)))

    def is_in_project(self, path: str) -> bool:
        return path.startswith(self._copies)

    def is_outside(self, path: str) -> bool:
        """Whether other runs can reach the path, though they are not meant to share it."""
        return not (
            _is_system_path(path) or f"{path}/".startswith(self._not_outside) or any(part in path for part in SHARED)
        )


def _is_system_path(path: str) -> bool:
    return path.startswith(SYSTEM_FOLDERS) and not path.startswith(RAM_DISK)


def install(context: Context) -> None:
    """Patch the ways to write a file. Writing a binary one also calls `Context.on_saving`."""
    settings, places = context.settings, Places(context.settings)

    @context.record.safely
    def check_write(name: object) -> None:
        """Ask to run alone before a write to an outside file, since runs that overlap must not write to one file."""
        if settings.shares and isinstance(name, str | bytes | os.PathLike):
            path = os.path.realpath(os.fsdecode(name))
            is_private = f"{path}/".startswith(places.own) or _is_system_path(path)
            if not (is_private or any(part in path for part in SHARED if part != "/torch/hub/")):
                context.gate.run_alone(SerialReason.OUTSIDE_FILE, ascii(path))

    @context.record.safely
    def record_write(name: object) -> None:
        """Record a write to an outside file, which may hold a result. A hidden one is most likely a cache."""
        if isinstance(name, str | bytes | os.PathLike):
            path = os.path.abspath(os.fsdecode(name))
            if "/." not in path and places.is_outside(path):
                context.record.event(WroteOutside(path))

    def open_file(original: Function, file: object, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if mode.strip("rbt"):  # it may write
            may_be_checkpoint = "b" in mode and "a" not in mode
            for callback in context.on_saving if may_be_checkpoint else [check_write]:
                callback(file)
            record_write(file)
        return original(file, mode, *args, **kwargs)

    def open_descriptor(original: Function, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
        """Check `os.open`, which makes lock files. A timing run that kept a lock as it waits would stop the others."""
        writes = flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT) and kwargs.get("dir_fd") is None
        if writes and DOWNLOAD_LOCKS not in str(path) and next(calling_modules(), "") != "tempfile":
            check_write(path)
        return original(path, flags, *args, **kwargs)

    context.on_saving.append(check_write)
    builtins.open = around(io, "open", open_file)
    if settings.shares:
        os.supports_dir_fd.add(around(os, "open", open_descriptor))
