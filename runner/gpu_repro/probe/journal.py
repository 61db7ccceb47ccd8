"""Write fingerprints to the record in the order they were taken, as the device delivers them."""

import hashlib
import os
import time
from array import array
from collections import deque
from collections.abc import Callable
from typing import Any

import torch

from .context import Context
from .fingerprint import FLAGS, Fingerprinter, Later, to_host
from .mixing import HAS_NAN, NON_FINITE
from .tensors import pieces
from .weights import Named

Entry = dict[str, Any]

MAX_WAITING = 4096
CLOCK_REALTIME_COARSE = 5  # Linux stamps files with this clock


def _digest(values: list[int], extra: str = "") -> str:
    data = array("Q", values).tobytes() + extra.encode()
    return hashlib.sha1(data, usedforsecurity=False).hexdigest()[:16]


class Journal:
    def __init__(self, context: Context, fingerprinter: Fingerprinter) -> None:
        self._context = context
        self._record = context.record
        self._fingerprinter = fingerprinter
        self._waiting: deque[Later[Entry]] = deque()
        self._layouts: dict[tuple[str, ...], int] = {}
        self._infinite_at_start: set[str] = set()

    def _add(self, source: Later[Any], make: Callable[[Any], Entry]) -> None:
        self._waiting.append(Later(lambda: make(source.read()), source.events))

    def plain(self, entry: Entry) -> None:
        self._waiting.append(Later(lambda: entry))

    def data(self, kind: str, tensors: list[torch.Tensor], **tags: Any) -> None:
        """Tensors that have no names: inputs and outputs."""
        if not tensors:
            return
        shapes = str([(t.dtype, None if t.is_nested else tuple(t.shape)) for t in tensors])
        taken = self._fingerprinter.take(tensors)
        self._add(taken, lambda values: {"t": kind, "digest": _digest(values, shapes), **tags})

    def named(self, kind: str, named: Named, **tags: Any) -> None:
        names, tensors = named
        if not tensors:
            return
        is_weights = kind != "gradients"
        trained = [tensor.requires_grad for tensor in tensors] if is_weights else []

        def make(values: list[int]) -> Entry:
            at = self._record.write_tensors(array("I", [value >> 32 for value in values]).tobytes())
            entry = {"t": kind, "digest": _digest(values), "names": self._layout(names), "at": at, **tags}
            if is_weights and any(value & FLAGS for value in values):
                entry["non_finite"] = self._non_finite(kind, names, values, trained)
            return entry

        self._add(self._fingerprinter.take(tensors, flags=is_weights), make)

    def _non_finite(self, kind: str, names: tuple[str, ...], values: list[int], trained: list[bool]) -> str | None:
        flagged = [
            (name, value)
            for name, value, learns in zip(names, values, trained, strict=True)
            if learns and value & NON_FINITE
        ]
        if kind == "initial":  # a parameter may start with -inf in it, as a mask
            self._infinite_at_start.update(name for name, _ in flagged)
        return next((n for n, value in flagged if value & HAS_NAN or n not in self._infinite_at_start), None)

    def _layout(self, names: tuple[str, ...]) -> int:
        if names not in self._layouts:
            self._layouts[names] = len(self._layouts)
            self._record.write({"t": "names", "id": self._layouts[names], "names": names})
        return self._layouts[names]

    def loss(self, tensor: torch.Tensor, **tags: Any) -> None:
        found = pieces(tensor) if tensor.numel() == 1 and tensor.is_floating_point() else []
        if len(found) != 1:
            self.data("loss", [tensor], **tags)
            return
        copied = to_host(found[0].detach())
        self._add(copied, lambda copy: {"t": "loss", "digest": copy.item().hex(), "value": copy.item(), **tags})

    def step(self, unit: str, milliseconds: Later[float | None]) -> None:
        """Close a step. The clock and the log's size let the host tell at which step a metric came."""
        entry = {
            "t": "step",
            "unit": unit,
            "clock": time.clock_gettime(CLOCK_REALTIME_COARSE),
            "log": os.stat(self._context.settings.log).st_size,
        }
        self._add(milliseconds, lambda value: {**entry, "ms": value})

    def drain(self, wait: bool = False) -> None:
        entries = []
        while self._waiting and (wait or len(self._waiting) > MAX_WAITING or self._waiting[0].ready()):
            entries.append(self._waiting.popleft().result())
        if entries:
            self._record.write(*entries)
