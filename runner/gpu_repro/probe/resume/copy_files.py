"""Copy the files that a run has written, once a checkpoint among them is whole. The run then goes on.

A save that returns is not yet a checkpoint: more files, renames and other ranks' files follow. So each process only
announces its saves, and rank 0 copies at the end of the next step, in which all ranks have taken part.
"""

import contextlib
import glob
import json
import os
import re
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..context import Context
from ..protocol.events import CheckpointCopied
from ..protocol.record import CLOCK_REALTIME_COARSE
from ..protocol.settings import Site, StepUnit
from ..steps import process_info
from ..steps.threads import Observers

ANNOUNCEMENTS = "saves.txt"  # beside the records
LEFT_OUT = ("records", "log.txt", "probe.json", "tmp/inductor", "tmp/triton")  # of the run's folder
SMALLEST_SHARE = 0.25  # of the trained weights' bytes. Less is a picture or a table.
LARGER = 1.5  # a later checkpoint takes the place of the first if it is so much larger, as with the optimizer's state
QUIET_SECONDS = 0.3  # without a change, after a save in the background
LONGEST_WAIT = 120.0
MOST_FILES = 200
LOG = re.compile(r"\.(log|out|txt|csv|jsonl)$|tfevents")  # it may outgrow a small model's checkpoint

Files = dict[str, os.stat_result]  # by their paths within the run's folder


class Announcement(NamedTuple):
    clock: float
    path: str  # empty for a buffer
    site: tuple[str, int] | None
    in_background: bool


def _now() -> float:
    return time.clock_gettime(CLOCK_REALTIME_COARSE)


def install(context: Context, observers: Observers, after_copy: Callable[[], None]) -> None:
    copier = _Copier(context, observers, after_copy)
    context.on_saving.append(context.record.safely(copier.announce))
    context.after_step.append(copier.after_step)


class _Copier:
    def __init__(self, context: Context, observers: Observers, after_copy: Callable[[], None]) -> None:
        assert context.settings.checkpoints is not None
        self._context, self._observers, self._wanted = context, observers, context.settings.checkpoints
        self._after_copy = after_copy
        self._root = os.path.dirname(context.settings.records)
        path = os.path.join(context.settings.records, ANNOUNCEMENTS)
        self._announcements = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o644)
        self._read = 0
        self._training_began: float | None = None
        self._copy, self._copied_bytes = "", 0.0

    def announce(self, target: object) -> None:
        lead = self._observers.lead
        if not lead.busy:  # or else it is we who write
            path = os.path.abspath(os.fsdecode(target)) if isinstance(target, str | bytes | os.PathLike) else ""
            in_background = self._observers.local.observer is not lead or lead.unit is None
            line = json.dumps(Announcement(_now(), path, self._context.sites.here(), in_background))
            os.write(self._announcements, f"{line}\n".encode())

    def after_step(self) -> None:
        if self._observers.lead.unit == StepUnit.FORWARD or self._copied_bytes == float("inf"):
            return
        saves = self._take_announcements()
        if self._training_began is None:
            self._training_began = _now()
            if process_info.role(self._context.settings.project, None).rank:
                self._copied_bytes = float("inf")
        elif self._wanted.pattern:
            self._copy_if_matched(saves, self._training_began)
        elif saves:
            self._copy_if_large(saves)

    def _take_announcements(self) -> list[Announcement]:
        new = os.pread(self._announcements, os.fstat(self._announcements).st_size - self._read, self._read)
        self._read += len(new)
        return [Announcement(*json.loads(line)) for line in new.splitlines()]

    def _copy_if_matched(self, saves: list[Announcement], since: float) -> None:
        def matches() -> dict[str, float]:
            found = {path: _last_change(path) for path in glob.glob(self._wanted.pattern, recursive=True)}
            return {path: changed for path, changed in found.items() if changed >= since}

        if matches():
            files = self._settled_files(saves, must_wait=not saves)
            if newest := max(found := matches(), key=found.__getitem__, default=None):
                checkpoint = os.path.relpath(newest, self._root)
                self._copy_all(files, checkpoint, [name for name in files if _lies_in(name, checkpoint)], saves)
                self._copied_bytes = float("inf")

    def _copy_if_large(self, saves: list[Announcement]) -> None:
        trained = (tensor for tensor in self._observers.lead.weights.current()[1] if tensor.requires_grad)
        needed = SMALLEST_SHARE * sum(tensor.numel() * tensor.element_size() for tensor in trained)
        needed = max(needed, LARGER * self._copied_bytes, 1)
        paths = {save.path for save in saves}
        if not any(save.in_background for save in saves) and all(map(os.path.isfile, paths)):
            folders = set(map(os.path.dirname, paths))  # a native writer may have added to them
            entries = (entry.stat() for folder in folders for entry in os.scandir(folder) if entry.is_file())
            if sum(entry.st_size for entry in entries if entry.st_mtime >= saves[0].clock) < needed:
                return  # without a walk through the whole project
        files = self._settled_files(saves, must_wait=False)
        new = {name: entry for name, entry in files.items() if entry.st_mtime >= saves[0].clock}
        size = sum({entry.st_ino: entry.st_size for entry in new.values()}.values())
        if size >= needed:
            self._copy_all(files, _checkpoint_among(new), list(new), saves)
            self._copied_bytes = size

    def _settled_files(self, saves: list[Announcement], must_wait: bool) -> Files:
        """List what the run has written. After a save in the background, wait until that has ceased to change."""
        files, deadline = self._written_files(), time.monotonic() + LONGEST_WAIT
        while (must_wait or any(save.in_background for save in saves)) and time.monotonic() < deadline:
            time.sleep(QUIET_SECONDS)
            before, files = files, self._written_files()
            recent = [name for name in files if saves and files[name].st_mtime >= saves[0].clock]
            if _versions(before) == _versions(files) and not any(_lacks_metadata(name, files) for name in recent):
                break
        self._take_announcements()  # they are of these files
        return files

    def _written_files(self) -> Files:
        started = os.stat(os.path.join(self._root, "probe.json")).st_ctime_ns  # after the project was copied
        return {name: entry for name, entry in self._walk("") if entry.st_ctime_ns > started}

    def _walk(self, folder: str) -> Iterator[tuple[str, os.stat_result]]:
        with contextlib.suppress(FileNotFoundError), os.scandir(os.path.join(self._root, folder)) as entries:
            for entry in entries:
                if (name := os.path.join(folder, entry.name)) in LEFT_OUT or entry.name == ".git":
                    continue
                with contextlib.suppress(FileNotFoundError):
                    if entry.is_dir(follow_symlinks=False):
                        yield from self._walk(name)
                    elif entry.is_file() or entry.is_symlink():
                        yield name, entry.stat(follow_symlinks=False)

    def _copy_all(self, files: Files, checkpoint: str, written: list[str], saves: list[Announcement]) -> None:
        """Make real copies, since the script may go on to overwrite a file through any of its links."""
        record, scratch = self._context.record, self._context.settings.scratch
        site = next((Site(*save.site) for save in reversed(saves) if save.site), None)
        copy = f"{self._wanted.folder}-{record.steps + 1}"
        if self._copy:
            shutil.rmtree(os.path.join(scratch, self._copy), ignore_errors=True)
        self._copy = copy
        try:
            for name in files:
                os.makedirs(os.path.dirname(target := os.path.join(scratch, copy, name)), exist_ok=True)
                with contextlib.suppress(FileNotFoundError):  # a temporary file
                    shutil.copy2(os.path.join(self._root, name), target, follow_symlinks=False)
        except OSError as error:
            shutil.rmtree(os.path.join(scratch, copy), ignore_errors=True)
            record.event(CheckpointCopied(error=error.strerror or str(error), site=site))
        else:
            record.event(CheckpointCopied(copy, checkpoint, tuple(sorted(written)[:MOST_FILES]), site=site))
            self._after_copy()


def _last_change(path: str) -> float:
    with contextlib.suppress(OSError):
        return os.stat(path).st_ctime
    return 0.0


def _versions(files: Files) -> dict[str, tuple[int, int]]:
    return {name: (entry.st_size, entry.st_mtime_ns) for name, entry in files.items()}


def _lies_in(name: str, path: str) -> bool:
    return f"{name}/".startswith(f"{path}/")


def _lacks_metadata(name: str, files: Files) -> bool:
    """Whether a file is a shard of a distributed checkpoint whose last file is still to come."""
    return name.endswith(".distcp") and os.path.join(os.path.dirname(name), ".metadata") not in files


def _checkpoint_among(new: Files) -> str:
    """Return the folder of a checkpoint that is several files, or else the largest file. Of equals, that is `last`."""
    sizes = {name: entry.st_size for name, entry in new.items() if stat.S_ISREG(entry.st_mode)} or dict.fromkeys(new, 0)
    for name in sorted(sizes):
        if os.path.basename(name) == ".metadata" or "optim" in os.path.basename(name):
            return os.path.dirname(name)
    sizes = {name: size for name, size in sizes.items() if not LOG.search(name)} or sizes
    return max(sizes, key=lambda name: (sizes[name] > 0.9 * max(sizes.values()), "last" in name, "best" not in name))
