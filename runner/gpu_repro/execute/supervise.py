"""Wait for a command to end, time out, or be done with its steps."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gpu_repro.execute.backend import Running

POLL_SECONDS = 0.1
# Longer than the probe gives a stopped script to unwind. After it, only launchers and the later
# programs of a shell script can be left.
SECONDS_AFTER_STOP = 12


@dataclass(frozen=True)
class Ending:
    exit_code: int | None
    timed_out: bool = False
    first_stop: float | None = None  # when the first process reached the step limit


def supervise(running: Running, records: Path, timeout: float, on_step: Callable[[int], None]) -> Ending:
    deadline = time.monotonic() + timeout
    try:
        while True:
            exit_code = running.wait(POLL_SECONDS)
            statuses = [status for path in records.glob("*.status") if (status := _read_status(path))]
            stops = [status.changed for status in statuses if status.state == "stopped"]
            first_stop = min(stops, default=None)
            if exit_code is not None:
                return Ending(exit_code, first_stop=first_stop)
            on_step(max((status.steps for status in statuses), default=0))
            if first_stop is not None:
                training = any(s.state == "running" and s.started <= first_stop for s in statuses)
                if not training and time.time() > max(stops) + SECONDS_AFTER_STOP:
                    return Ending(None, first_stop=first_stop)
            if time.monotonic() > deadline:
                return Ending(None, timed_out=True, first_stop=first_stop)
    finally:
        running.close()


@dataclass(frozen=True)
class _Status:
    steps: int
    state: str
    started: float
    changed: float


def _read_status(path: Path) -> _Status | None:
    try:
        steps, state = path.read_text().split()
        return _Status(int(steps), state, int(path.name.partition("-")[0]) / 1e6, path.stat().st_mtime)
    except (OSError, ValueError):  # not written yet
        return None
