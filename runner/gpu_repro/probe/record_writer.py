"""Write one process's record: JSON lines, per-tensor fingerprints beside them, and a live status.

Every write goes straight to the file, so a killed process loses nothing and a forked one repeats nothing.
docs/reference/results.md describes the format.
"""

import contextlib
import functools
import json
import os
import sys
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable
from typing import Any, ParamSpec

from .protocol.events import Event
from .protocol.record import RECORD_VERSION, Line, ProbeFault, ProcessStart, ProcessState
from .protocol.settings import TEST_VARIABLE

P = ParamSpec("P")
EVENTS_PER_SITE = 20  # a data set that seeds once per sample must not fill the disk


class RecordWriter:
    """Writes the record of the current process. A forked child starts one of its own.

    `steps` counts the finished steps of the thread `thread`, and its observer sets both. `broken` is true after a fault
    of the probe.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._first_process = os.getpid()
        self._earlier_files: list[int] = []
        self._begin()
        os.register_at_fork(after_in_child=self._begin)

    def _begin(self) -> None:
        self.steps = 0
        self.thread = threading.get_ident()
        self.broken = self._mute = False
        self.test = os.environ.get(TEST_VARIABLE)
        self._started = time.time()
        self._files: dict[str, int] = {}
        self._event_counts: Counter[object] = Counter()

    def restart(self) -> None:
        """Go on in a new record. The last one stays open for a while, as another thread may be writing to it."""
        for descriptor in self._earlier_files:
            os.close(descriptor)
        self._earlier_files = list(self._files.values())
        self._begin()

    @property
    def identity(self) -> str:
        """What the names of the record's files begin with."""
        return f"{int(self._started * 1e6)}-{os.getpid()}"

    @property
    def is_forked(self) -> bool:
        return os.getpid() != self._first_process

    def _file(self, suffix: str) -> int:
        """Return the descriptor of one of the record's files, which is created on first use."""
        if suffix not in self._files:
            path = os.path.join(self._folder, self.identity + suffix)
            append = 0 if suffix == ".status" else os.O_APPEND
            self._files[suffix] = os.open(path, os.O_WRONLY | os.O_CREAT | append, 0o644)
            if suffix == ".jsonl":
                self.write(self._first_line())
        return self._files[suffix]

    def _first_line(self) -> ProcessStart:
        return ProcessStart(RECORD_VERSION, self._started, self.test)

    def _append(self, suffix: str, data: bytes) -> None:
        while data and not self._mute:
            data = data[os.write(self._file(suffix), data) :]

    def write(self, *lines: Line) -> None:
        self._write_json([line.to_json() for line in lines])

    def _write_json(self, entries: list[dict[str, Any]]) -> None:
        self._append(".jsonl", "".join(json.dumps(entry) + "\n" for entry in entries).encode())

    def write_tensors(self, data: bytes) -> None:
        self._append(".bin", data)

    def status(self, state: ProcessState) -> None:
        """Overwrite the status file, by which the host follows the run's progress."""
        os.pwrite(self._file(".status"), f"{self.steps:12d} {state.value:12}".encode(), 0)

    def event(self, event: Event) -> None:
        """Record something that happened during the step in progress."""
        line = event.to_line(self.steps + 1)
        key = (event.kind, event.site, line["what"])
        self._event_counts[key] += 1
        if self._event_counts[key] <= EVENTS_PER_SITE:
            try:
                self._write_json([line])
            except OSError:
                self.fault()

    def fault(self) -> None:
        """Record the exception being handled as a fault of the probe.

        Our own failure must not reach the script, and must not pass for a clean run either.
        """
        if self.broken:
            return
        self.broken = True
        try:
            self.write(ProbeFault(traceback.format_exc()))
        except OSError as error:
            self._mute = True  # even if there is room again. The record will have no end, which the host notices.
            with contextlib.suppress(Exception):  # the log lies on the same disk
                print(f"gpu-repro: cannot write the record: {error}", file=sys.stderr)

    def safely(self, function: Callable[P, object]) -> Callable[P, None]:
        """Wrap `function` so that an exception in it is recorded as a fault, and not raised."""

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> None:
            try:
                function(*args, **kwargs)
            except Exception:
                self.fault()

        return call
