"""Time steps: by CUDA events on a GPU, by the wall clock less our own work on a CPU."""

import time

import torch

from .fingerprint import Later


class StepClock:
    def __init__(self) -> None:
        self.own_seconds = 0.0
        self._started: float | None = None
        self._event: torch.cuda.Event | None = None
        self._gpu: int | None = None

    def start(self, gpu: int | None) -> None:
        self._gpu, self._started, self.own_seconds = gpu, time.perf_counter(), 0.0
        self._event = self._mark()

    def stop(self) -> Later[float | None]:
        """Milliseconds since `start`; None for the first step, which has no start."""
        if self._started is None:
            return Later(lambda: None)
        began, ended = self._event, self._mark()
        if began is None or ended is None:
            elapsed = (time.perf_counter() - self._started - self.own_seconds) * 1e3
            return Later(lambda: elapsed)
        return Later(lambda: began.elapsed_time(ended), [began, ended])

    def _mark(self) -> torch.cuda.Event | None:
        if self._gpu is None:
            return None
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self._gpu))
        return event
