"""Note what ties a script to this disk: directory listings, and files that other runs can reach."""

import builtins
import io
import itertools
import os
import stat
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ..context import Context
from ..patching import Function, around
from ..protocol.events import DirectoryListed, OutsideFileRead
from ..protocol.settings import Source
from ..protocol.turn_taking import SerialReason
from ..user_code import calling_modules, frames_outside_probe

# The order in which these walk a folder cannot reach a model.
HOUSEKEEPING = ("shutil", "tempfile", "importlib", "pkgutil", "pkg_resources", "psutil", "torch.", "triton")
LISTERS = ("os", "glob", "pathlib")
SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/run/", "/var/log/")
RAM_DISK = "/dev/shm/"
# Downloads and settings, which runs are meant to share.
SHARED = ("/huggingface/hub/", "/torch/hub/", "/.config/", "/matplotlib/", "/site-packages/", "/.triton/", "/.nv/")
DOWNLOAD_LOCKS = "/huggingface/"  # held only while a data set is opened
SHARED_VARIABLES = ("HF_HUB_CACHE", "TORCH_HOME")


def install(context: Context) -> None:
    _watch_listings(context)
    _watch_files(context)


class ReorderedEntries:
    """What `os.scandir` returns, in an order of our choosing."""

    def __init__(self, entries: list[os.DirEntry[Any]]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> Iterator[os.DirEntry[Any]]:
        return self

    def __next__(self) -> os.DirEntry[Any]:
        return next(self._entries)

    def __enter__(self) -> "ReorderedEntries":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


def _is_data_folder(context: Context, path: object) -> bool:
    if isinstance(path, int):
        return False
    try:
        folder = os.path.join(os.path.abspath(os.fsdecode(path or ".")), "")  # type: ignore[arg-type]
    except OSError:  # the script has removed its working folder
        return False
    if folder.startswith((*SYSTEM, os.path.join(sys.prefix, "lib"))):
        return False
    caller = next((name for name in calling_modules() if name.split(".")[0] not in LISTERS), "")
    return not caller.startswith(HOUSEKEEPING) and not context.sites.importing_library()


def _lister() -> str:
    """The standard library's function that was called to get here, such as walk or glob."""
    inside = itertools.takewhile(
        lambda frame: str(frame.f_globals.get("__name__")).split(".")[0] in LISTERS, frames_outside_probe()
    )
    return ["scandir", *(frame.f_code.co_name.lstrip("_") for frame in inside)][-1]


def _watch_listings(context: Context) -> None:
    intervention = context.settings.intervention

    def reorder(entries: list[Any], name_of: Callable[[Any], Any]) -> list[Any]:
        site = context.sites.here()
        if context.is_controlled(Source.LISTING, site):
            return sorted(entries, key=name_of)
        # Unlike a shuffle, reversing cannot leave a short listing as it was.
        return entries[::-1] if Source.LISTING.at(site) in intervention.reversed_listings else entries

    def listdir(original: Function, path: object = None) -> Any:
        names = original(path)
        if len(names) < 2 or not _is_data_folder(context, path):
            return names
        context.record.event(DirectoryListed(site=context.sites.here()))
        return reorder(names, lambda name: name)

    def scandir(original: Function, path: object = None) -> Any:
        entries = original(path)
        if not _is_data_folder(context, path):
            return entries
        context.record.event(DirectoryListed(_lister(), site=context.sites.here()))
        if not (intervention.reversed_listings or intervention.controls):
            return entries
        with entries:
            return ReorderedEntries(reorder(list(entries), lambda entry: entry.name))

    for name, wrapper in (("listdir", listdir), ("scandir", scandir)):
        os.supports_fd.add(around(os, name, wrapper))


def _folders(*paths: str | None) -> list[str]:
    return [os.path.join(path, "") for path in paths if path]


def _watch_files(context: Context) -> None:
    settings = context.settings
    own = tuple(_folders(settings.scratch, settings.cache, os.environ.get("TMPDIR")))
    copies = (settings.project, settings.mount)  # not the checkout, which all runs can reach
    ignored = (*SYSTEM, *own, *_folders(*copies, *map(os.environ.get, SHARED_VARIABLES)))

    def note_if_left_over(file: Any, name: Any) -> None:
        # Going by the time of writing also catches files that C code wrote, as torch.save does.
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode) and settings.check_started <= status.st_mtime:
            path = os.path.realpath(os.fsdecode(name))
            shared = path.startswith(ignored) or any(part in path for part in SHARED)
            if not status.st_size or shared or context.sites.importing_library():
                return
            if status.st_mtime < settings.run_started:
                context.record.event(OutsideFileRead(path, site=context.sites.here()))
            else:  # a run beside this one may have written it
                context.turns.alone(SerialReason.OUTSIDE_FILE, ascii(path))

    def before_writing(name: object) -> None:
        """Runs that overlap must not write to one file. This stops them before any has."""
        if settings.group_size > 1 and isinstance(name, str | bytes | os.PathLike):
            path = os.path.realpath(os.fsdecode(name))
            is_private = path.startswith(own) or (path.startswith(SYSTEM) and not path.startswith(RAM_DISK))
            if not (is_private or any(part in path for part in SHARED if part != "/torch/hub/")):
                context.turns.alone(SerialReason.OUTSIDE_FILE, ascii(path))

    inspect, guard = context.record.safely(note_if_left_over), context.record.safely(before_writing)

    def open_file(original: Function, file: object, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if mode.strip("rbt"):
            for callback in context.on_saving if "b" in mode and "a" not in mode else [guard]:
                callback(file)
        opened = original(file, mode, *args, **kwargs)
        if "r" in mode and not isinstance(file, int):
            inspect(opened, file)
        return opened

    def open_descriptor(original: Function, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
        """As lock files are made. A run that held one while it waits for its turn would stop the others."""
        writes = flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT) and kwargs.get("dir_fd") is None
        if writes and DOWNLOAD_LOCKS not in str(path) and next(calling_modules(), "") != "tempfile":
            guard(path)
        return original(path, flags, *args, **kwargs)

    def save_file(original: Function, *args: Any, **kwargs: Any) -> Any:
        for callback in context.on_saving:
            callback(args[1] if len(args) > 1 else kwargs.get("filename"))
        return original(*args, **kwargs)

    context.on_saving.append(guard)
    builtins.open = around(io, "open", open_file)
    if settings.group_size > 1:
        os.supports_dir_fd.add(around(os, "open", open_descriptor))
    context.patch("safetensors.torch", "save_file", save_file)
