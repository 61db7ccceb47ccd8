"""Which files a run wrote, in an order that does not depend on what the run was called."""

import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from gpu_repro.recording.metrics.sources import is_usual

FileState = tuple[int, int, int]
States = Mapping[Path, FileState]

# Dates, times, process ids and random ids, as loggers put them in names.
STAMP = re.compile(
    r"(?<=tfevents).*|\d{4}-?\d\d-?\d\d([-_T ]?\d\d[-_:]?\d\d([-_:]?\d\d)?)?|\d\d[-:]\d\d[-:]\d\d|\d{10,}|"
    r"(?<![a-z0-9])(?=\d*[a-f])[0-9a-f]{8,}(-[0-9a-f]{4,})*"
)
SKIPPED = {".git", "__pycache__", "node_modules", "site-packages"}


def matching(pattern: str, cwd: Path) -> States:
    """The files that a glob names, and those in the folders that it names. Brackets are plain text."""
    try:
        matches = [cwd / name for name in glob.glob(pattern.replace("[", "[[]"), root_dir=cwd, recursive=True)]
    except ValueError:  # a null character
        return {}
    return _states(path for match in matches for path in (_files_under(match) if match.is_dir() else [match]))


def usual_files(folders: Iterable[Path]) -> States:
    return _states(path for folder in folders for path in _files_under(folder, only_usual=True))


def written(now: States, before: States) -> list[Path]:
    return sorted((path for path, state in now.items() if state != before.get(path)), key=lambda p: (order_of(p), p))


def order_of(path: Path) -> list[str]:
    """version_2 comes before version_10, and names that differ only in a stamp are equal."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(12), STAMP.sub("", part)) for part in path.parts]


def _files_under(folder: Path, only_usual: bool = False) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name not in SKIPPED]
        yield from (Path(parent, name) for name in names if not only_usual or is_usual(name))


def _states(paths: Iterable[Path]) -> States:
    states = {}
    for path in paths:
        try:
            status = path.stat()
        except OSError:  # a link that leads nowhere
            continue
        if stat.S_ISREG(status.st_mode):
            states[path] = status.st_ino, status.st_mtime_ns, status.st_ctime_ns
    return states
