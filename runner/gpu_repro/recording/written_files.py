"""Find the files that a run wrote, in an order that does not depend on what the run was called."""

import contextlib
import glob
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from gpu_repro.recording.metrics.sources import is_well_known, stable_file_name

FileState = tuple[int, int, int]  # inode, modification time and change time: any write alters one of them
FileStates = Mapping[Path, FileState]

# What loggers put in a file's name to make it unique.
RUN_SPECIFIC = re.compile(
    r"""
      \d{4}-?\d\d-?\d\d([-_T ]?\d\d[-_:]?\d\d([-_:]?\d\d)?)?     # a date, with or without a time
    | \d\d[-:]\d\d[-:]\d\d                                       # a time
    | \d{10,}                                                    # a Unix time
    | (?<![a-z0-9])(?=\d*[a-f])[0-9a-f]{8,}(-[0-9a-f]{4,})*      # a hash or a UUID
    """,
    re.VERBOSE,
)
SKIPPED_FOLDERS = {".git", "__pycache__", "node_modules", "site-packages"}


def matching(pattern: str, cwd: Path) -> FileStates:
    """Return the state of the files that a glob names, and of those in the folders that it names.

    Brackets in the glob are plain text.
    """
    try:
        names = glob.glob(pattern.replace("[", "[[]"), root_dir=cwd, recursive=True)
    except ValueError:  # a null character
        return {}
    paths: list[Path] = []
    for name in names:
        path = cwd / name
        paths += _files_under(path) if path.is_dir() else [path]
    return _states(paths)


def well_known_files(folders: Iterable[Path]) -> FileStates:
    """Return the state of the metric files under these folders that are read without an entry in the spec."""
    return _states(path for folder in folders for path in _files_under(folder, is_well_known))


def changed_since(nanoseconds: int, folders: Iterable[Path]) -> list[Path]:
    """Return the files under these folders that were written after then, outermost first, without hidden ones."""
    found = []
    for folder in folders:
        for path in _files_under(folder):
            with contextlib.suppress(OSError):
                status = path.lstat()
                is_new = stat.S_ISREG(status.st_mode) and status.st_ctime_ns > nanoseconds
                if is_new and not any(part.startswith(".") for part in path.relative_to(folder).parts):
                    found.append(path)
    return sorted(found, key=lambda path: (len(path.parts), path_sort_key(path), path))


def written(now: FileStates, before: FileStates) -> list[Path]:
    """Return the files that are new or changed since `before`, sorted by `path_sort_key`."""
    changed = [path for path, state in now.items() if state != before.get(path)]
    return sorted(changed, key=lambda path: (path_sort_key(path), path))


def path_sort_key(path: Path) -> list[str]:
    """Return a key that puts version_2 before version_10, and ignores the dates and ids in a path."""
    stable_parts = [RUN_SPECIFIC.sub("", stable_file_name(part)) for part in path.parts]
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(12), part) for part in stable_parts]


def _files_under(folder: Path, wanted: Callable[[str], bool] = lambda name: True) -> Iterator[Path]:
    """Yield the files at any depth in a folder whose names are wanted."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name not in SKIPPED_FOLDERS]
        yield from (Path(parent, name) for name in names if wanted(name))


def _states(paths: Iterable[Path]) -> FileStates:
    """Return the state of each path that is a regular file."""
    states = {}
    for path in paths:
        try:
            status = path.stat()
        except OSError:  # a broken link
            continue
        if stat.S_ISREG(status.st_mode):
            states[path] = status.st_ino, status.st_mtime_ns, status.st_ctime_ns
    return states
