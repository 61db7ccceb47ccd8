"""One installation per process, shared by every handle."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable

import torch

from . import interpolate, routing, vision
from .table import REPLACEMENTS


class Installation:
    """The registered kernels, and the handles that keep them there."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._handles: list[Handle] = []
        self._removals = contextlib.ExitStack()

    def add(self, handle: Handle) -> None:
        with self._lock:
            if not self._handles:
                with contextlib.ExitStack() as removals:
                    removals.enter_context(routing.registered(REPLACEMENTS, self._served))
                    removals.enter_context(interpolate.kept_native())
                    removals.enter_context(vision.alerts_skipped())
                    removals.enter_context(vision.roi_align_kept_native())
                    self._removals = removals.pop_all()
            self._handles = [*self._handles, handle]  # a new list, since backward threads read it without the lock

    def remove(self, handle: Handle) -> None:
        with self._lock:
            self._handles = [other for other in self._handles if other is not handle]
            if not self._handles:
                self._removals.close()

    def _served(self, op: str) -> None:
        for handle in self._handles:
            handle._served(op)


class Handle:
    """Keeps the replacements installed until `undo` is called. Dropping it does not remove them."""

    def __init__(self, on_use: Callable[[str], object] | None) -> None:
        self._on_use = on_use
        self._used: set[str] = set()
        # Kept on torch, because the probe and the script may each load this package under a name of their own.
        self._installation: Installation = vars(torch).setdefault("_gpu_repro_replacements", Installation())
        self._installation.add(self)

    def undo(self) -> None:
        self._installation.remove(self)

    def __enter__(self) -> Handle:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    def _served(self, op: str) -> None:
        if self._on_use is not None and op not in self._used:
            self._used.add(op)
            self._on_use(op)
