"""Record where the script lists a directory, and sort or reverse a listing for an experiment."""

import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ..context import Context
from ..patching import Function, around
from ..protocol.events import DirectoryListed
from ..protocol.settings import Source
from ..user_code import SYSTEM_FOLDERS, calling_modules, frames_outside_probe

# The order in which these walk a folder cannot reach a model.
HOUSEKEEPING = ("shutil", "tempfile", "importlib", "pkgutil", "pkg_resources", "psutil", "torch.", "triton")
LISTING_MODULES = ("os", "glob", "pathlib")


def install(context: Context) -> None:
    """Patch `os.listdir` and `os.scandir`, on which glob, pathlib and `os.walk` are built."""
    intervention = context.settings.intervention

    def reorder(entries: list[Any], name_of: Callable[[Any], Any]) -> list[Any]:
        """Sort a listing if this run controls the line that asked for it, and else perhaps reverse it."""
        site = context.sites.here()
        if context.is_controlled(Source.LISTING, site):
            return sorted(entries, key=name_of)
        # Unlike a shuffle, reversing cannot leave a short listing as it was.
        return entries[::-1] if intervention.reverses_listings else entries

    def listdir(original: Function, path: object = None) -> Any:
        names = original(path)
        if len(names) < 2 or not _is_data_folder(context, path):
            return names
        context.record.event(DirectoryListed(**context.sites.place()))
        return reorder(names, lambda name: name)

    def scandir(original: Function, path: object = None) -> Any:
        entries = original(path)
        if not _is_data_folder(context, path):
            return entries
        context.record.event(DirectoryListed(_listing_function(), **context.sites.place()))
        if not (intervention.reverses_listings or intervention.controls):
            return entries
        with entries:
            return ReorderedEntries(reorder(list(entries), lambda entry: entry.name))

    for name, wrapper in (("listdir", listdir), ("scandir", scandir)):
        os.supports_fd.add(around(os, name, wrapper))


class ReorderedEntries:
    """Stands in for the iterator that `os.scandir` returns, with the entries in an order of our choosing."""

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
    """Whether the order of this listing could reach training, judging by the folder and by who lists it."""
    if isinstance(path, int):
        return False
    try:
        folder = os.path.join(os.path.abspath(os.fsdecode(path or ".")), "")  # type: ignore[arg-type]
    except OSError:  # the script has removed its working folder
        return False
    if folder.startswith((*SYSTEM_FOLDERS, os.path.join(sys.prefix, "lib"))):
        return False
    caller = next((name for name in calling_modules() if name.split(".")[0] not in LISTING_MODULES), "")
    return not caller.startswith(HOUSEKEEPING) and not context.sites.importing_library()


def _listing_function() -> str:
    """Name the standard library's function that was called to get here, such as walk or glob."""
    name = "scandir"
    for frame in frames_outside_probe():
        if str(frame.f_globals.get("__name__")).split(".")[0] not in LISTING_MODULES:
            break
        name = frame.f_code.co_name.lstrip("_")
    return name
