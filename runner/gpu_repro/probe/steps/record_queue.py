"""Queue the record's lines until their fingerprints have arrived from the GPU, and write them in order."""

import functools
import hashlib
import os
import time
from array import array
from collections import deque
from collections.abc import Callable
from typing import Any

import torch

from ..fingerprint.fingerprinter import FLAGS, Fingerprinter
from ..fingerprint.reference_hash import HAS_NAN, NON_FINITE
from ..fingerprint.tensors import dense_pieces
from ..protocol.record import Fingerprint, Line, StepEnd, TensorNames, Tensors
from ..protocol.settings import StepUnit
from ..record_writer import RecordWriter
from .weights import Named

MAX_BATCHES_IN_FLIGHT = 256
MAX_ENTRIES = 4096
CLOCK_REALTIME_COARSE = 5  # Linux stamps files with this clock
UNFLAGGED = bytes(byte for byte in range(256) if not byte & FLAGS)


def _digest(data: bytes) -> str:
    return hashlib.sha1(data, usedforsecurity=False).hexdigest()[:16]


class RecordQueue:
    """The lines that are not yet written.

    Each `add_` method starts the hashing at once, and queues a function that makes the line from the result. `flush`
    handles several steps at a time, so that the CPU need not wait for the GPU.

    A timing run turns `hashes` off. Nothing compares its tensors, and hashing between steps would let the GPU catch up
    with the CPU, so that a step would be charged for GPU work that the next one normally hides.
    """

    def __init__(self, record: RecordWriter, log: str, fingerprinter: Fingerprinter) -> None:
        self.hashes = True
        self._record = record
        self._log = log
        self._fingerprinter = fingerprinter
        self._entries: list[Callable[[], Line]] = []
        self._conditions: dict[Callable[[], Line], Callable[[], bool]] = {}
        self._in_flight: deque[tuple[list[Callable[[], Line]], list[torch.cuda.Event]]] = deque()
        self._name_lists: dict[tuple[str, ...], int] = {}
        self._tensors = bytearray()
        self._tensors_written = 0
        self._trained: set[str] = set()
        self._infinite_at_start: set[str] = set()

    def add_line(self, entry: Line) -> None:
        self._entries.append(lambda: entry)

    def add_unnamed(
        self, kind: Tensors, tensors: list[torch.Tensor], unless: Callable[[], bool] | None = None, **tags: Any
    ) -> None:
        """Queue one digest for tensors that have no names, such as inputs and outputs.

        The line is left out if `unless` is true at the end of the step.
        """
        if not (tensors and self.hashes):
            if tags.get("rows"):
                self.add_line(Fingerprint(kind, "", **tags))
            return
        shapes = [(tensor.dtype, None if tensor.is_nested else tuple(tensor.shape)) for tensor in tensors]
        taken = list(map(self._fingerprinter.one, tensors))

        def make() -> Line:
            layout = str(shapes).encode()
            digest = _digest(b"".join([read() for read in taken]) + layout)
            return Fingerprint(kind, digest, shapes=_digest(layout) if kind == Tensors.OUTPUT else None, **tags)

        self._entries.append(make)
        if unless is not None:
            self._conditions[make] = unless
        elif len(self._entries) > MAX_ENTRIES and not self._conditions:  # a long evaluation
            self.flush()

    def add_named(self, kind: Tensors, named: Named, **tags: Any) -> None:
        """Queue a digest of weights or gradients, and a fingerprint of each for the .bin file."""
        names, tensors = named
        if not (tensors and self.hashes):
            return
        if kind == Tensors.INITIAL:
            self._trained.update(name for name, tensor in zip(*named, strict=True) if tensor.requires_grad)
        read = self._fingerprinter.many(tensors)

        def make() -> Line:
            data, at = read(), self._tensors_written + len(self._tensors)
            self._tensors += array("I", data)[1::2]  # the upper halves are enough to name a tensor
            entry = Fingerprint(kind, _digest(data), self._names_id(kind, names), at, **tags)
            if kind != Tensors.GRADIENTS and data[::8].translate(None, UNFLAGGED):
                entry.non_finite = self._first_non_finite(kind, dict(zip(names, data[::8], strict=True)))
            return entry

        self._entries.append(make)

    def _first_non_finite(self, kind: Tensors, flags: dict[str, int]) -> str | None:
        """Name the first trained tensor that has a NaN, or an infinity that it did not start with."""
        flagged = [name for name in flags if flags[name] & NON_FINITE and name in self._trained]
        if kind == Tensors.INITIAL:  # a parameter may start with -inf in it, as a mask
            self._infinite_at_start.update(flagged)
        return next((name for name in flagged if flags[name] & HAS_NAN or name not in self._infinite_at_start), None)

    def _names_id(self, kind: Tensors, names: tuple[str, ...]) -> int:
        """Return the id of a list of names, which is written to the record on first use."""
        if kind == Tensors.GRADIENTS and not self._trained.issuperset(names):
            self._trained.update(names)
        if (number := self._name_lists.get(names)) is None:
            number = self._name_lists[names] = len(self._name_lists)
            self._record.write(TensorNames(number, names))
        return number

    def add_loss(self, tensor: torch.Tensor, **tags: Any) -> None:
        """Queue a loss: its exact value if it is one float, and else its digest."""
        found = [tensor] if type(tensor) is torch.Tensor and not tensor.is_meta else dense_pieces(tensor)
        if len(found) != 1 or found[0].numel() != 1 or not tensor.is_floating_point():
            self.add_unnamed(Tensors.LOSS, [tensor], **tags)
            return
        read = self._fingerprinter.value(found[0])
        self._entries.append(lambda: Fingerprint(Tensors.LOSS, read().hex(), value=read(), **tags))

    def add_step_end(self, unit: StepUnit, milliseconds: Callable[[], float | None], interrupted: bool) -> None:
        """Queue the end of a step. The clock and the log's size let the host tell at which step a metric came."""
        if self._conditions:
            self._apply_conditions()
        clock, log = time.clock_gettime(CLOCK_REALTIME_COARSE), os.fstat(self._log_file).st_size
        self._entries.append(lambda: StepEnd(unit, clock, log, milliseconds(), interrupted))

    def _apply_conditions(self) -> None:
        dropped = {make for make, unless in self._conditions.items() if unless()}
        self._entries, self._conditions = [make for make in self._entries if make not in dropped], {}

    @functools.cached_property
    def _log_file(self) -> int:
        return os.open(self._log, os.O_RDONLY)

    def flush(self, wait: bool = False) -> None:
        """Start copying the latest fingerprints from the GPU, and write those that have arrived, or with `wait` all."""
        if self._conditions:
            self._apply_conditions()
        self._in_flight.append((self._entries, self._fingerprinter.buffers.send()))
        self._entries, arrived = [], []
        while self._in_flight:
            entries, events = self._in_flight[0]
            if not (wait or len(self._in_flight) > MAX_BATCHES_IN_FLIGHT or all(event.query() for event in events)):
                break
            arrived += [make() for make in entries]
            self._in_flight.popleft()
        if arrived:
            self._record.write_tensors(bytes(self._tensors))
            self._tensors_written += len(self._tensors)
            self._tensors.clear()
            self._record.write(*arrived)
