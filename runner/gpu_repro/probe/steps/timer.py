"""Time steps: by CUDA events on a GPU, by the wall clock less our own work on a CPU."""

import time
from collections.abc import Callable

import torch

from ..fingerprint.fingerprinter import Fingerprinter

Elapsed = Callable[[], float | None]  # milliseconds


class StepTimer:
    """Times one step after another.

    The observer adds its own time to `own_seconds`, and sets `interrupted` when the script evaluates or saves.
    `was_interrupted` then stays true until the next step starts.
    """

    def __init__(self, fingerprinter: Fingerprinter) -> None:
        self.own_seconds = 0.0
        self.interrupted = self.was_interrupted = False
        self._fingerprinter = fingerprinter
        self.started: float | None = None
        self._event: torch.cuda.Event | None = None
        self._gpu: int | None = None
        self._spare: dict[int, list[torch.cuda.Event]] = {}  # making an event costs more than recording it

    def start(self) -> None:
        """Begin a step."""
        self.interrupted = self.was_interrupted = False
        self._start_now()

    def resume(self) -> None:
        """Time the step from here, without its loading, as training goes on after an evaluation or a checkpoint."""
        if self.started is not None and not self.was_interrupted:
            self._start_now()
        self.interrupted, self.was_interrupted = False, True

    def _start_now(self) -> None:
        self._gpu, self.started, self.own_seconds = self._fingerprinter.gpu, time.perf_counter(), 0.0
        self._event = None if self._gpu is None else self._record_event(self._gpu)

    def stop(self) -> Elapsed:
        """End the step, and return a function that reads its time later. That gives None if it was not timed."""
        self.was_interrupted |= self.interrupted
        began, gpu, started, self.started = self._event, self._gpu, self.started, None
        if started is None:
            return lambda: None
        if began is None or gpu is None:
            elapsed = (time.perf_counter() - started - self.own_seconds) * 1e3
            return lambda: elapsed
        ended = self._record_event(gpu)

        def read() -> float:
            began.synchronize()
            ended.synchronize()
            self._spare[gpu] += began, ended
            return round(float(began.elapsed_time(ended)), 4)

        return read

    def _record_event(self, gpu: int) -> torch.cuda.Event:
        """Record a CUDA event on the current stream."""
        spare = self._spare.setdefault(gpu, [])
        event = spare.pop() if spare else torch.cuda.Event(enable_timing=True)
        # On a result buffer's stream, so that reading the event never blocks once the buffer has been copied.
        event.record(self._fingerprinter.buffers.reserve(gpu, 0)[0].stream)
        return event
