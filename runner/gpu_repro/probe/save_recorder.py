"""Read what has just been saved, and write a line about it to the record."""

import contextlib
import io
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import IO, Any

from .checkpoints import distributed
from .checkpoints.errors import CannotRead, explaining_errors
from .checkpoints.formats import split_file
from .checkpoints.masks import RUN_FOLDER, Masks
from .checkpoints.parts import Part, digest_of
from .context import Context
from .patching import is_imported
from .protocol.record import CLOCK_REALTIME_COARSE, Line, Saved, SavedNames
from .save_targets import Target, target_for

Opener = Callable[[], contextlib.AbstractContextManager[IO[bytes]]]


def _now() -> float:
    return time.clock_gettime(CLOCK_REALTIME_COARSE)


class SaveRecorder:
    """Records the saves of one process, from any of its threads."""

    def __init__(self, context: Context) -> None:
        self._context = context
        settings = context.settings
        run_folder = os.path.dirname(settings.records)
        self._masks = Masks(run_folder)
        labels = {
            settings.project: "",
            settings.mount: "",
            os.path.join(run_folder, "out"): "{out}/",
            run_folder: f"{RUN_FOLDER}/",
        }
        self._labels = [
            (os.path.join(form(folder), ""), label)
            for folder, label in labels.items()
            if folder
            for form in (str, os.path.realpath)
        ]
        self._written_names: set[tuple[str, int]] = set()  # by record, as a forked child and a test have their own

    def announce(self, target: object) -> None:
        """Tell the rest of the probe that a save begins."""
        for callback in self._context.on_saving:
            callback(target)

    @contextlib.contextmanager
    def saving_to(self, given: object) -> Iterator[Any]:
        """Yield what to save to in place of `given`, and record the save unless it raises."""
        self.announce(given)
        began = _now()
        with contextlib.closing(target_for(given, self._context.settings.records)) as target:
            yield target.given
            self._record(target.path, target.written, began)

    def saved_bytes(self, content: bytes) -> None:
        self._record("", lambda: io.BytesIO(content), _now())

    def saved_shards(self, folder: object, rank: object) -> None:
        """Record each file of the distributed checkpoint in a folder."""
        path = os.path.abspath(folder) if isinstance(folder, str | os.PathLike) else ""
        try:
            with explaining_errors():
                names = sorted({shard.file for shard in distributed.shards_in(path, str(rank))})
        except CannotRead:
            names = []
        # Without names, the folder itself is listed as not compared.
        for file in [os.path.join(path, name) for name in names] or [path]:
            self._record(file, Target(file, file).written, _now())

    def _record(self, path: str, opened: Opener, clock: float) -> None:
        write = self._context.record.safely(self._read_and_write)
        if is_imported("torch"):  # a save inside a compiled function must not get our reader compiled
            from .no_tracing import without_tracing

            without_tracing(write, path, opened, clock)
        else:
            write(path, opened, clock)

    def _read_and_write(self, path: str, opened: Opener, clock: float) -> None:
        record = self._context.record
        step = record.steps if threading.get_ident() == record.thread else None
        saved = Saved(self._label(path), clock, step, self._context.sites.here())
        parts: tuple[Part, ...] = ()
        try:
            with explaining_errors(), opened() as file:
                parts = split_file(file, path, self._masks, use_checksums=True)
        except CannotRead as error:
            saved.unreadable, parts = str(error), ()  # a file that changed as we read it has given parts
        names, layouts = tuple(part.name for part in parts), tuple(part.layout for part in parts)
        saved.names = int.from_bytes(digest_of([ascii((names, layouts)).encode()])[:6], "little")
        saved.digest = ",".join(part.encoded() for part in parts)
        key = record.identity, saved.names
        lines: list[Line] = [saved] if key in self._written_names else [SavedNames(saved.names, names, layouts), saved]
        record.write(*lines)
        self._written_names.add(key)

    def _label(self, path: str) -> str:
        """Name a file in a way that does not depend on the run's folder."""
        return next((label + path[len(folder) :] for folder, label in self._labels if path.startswith(folder)), path)
