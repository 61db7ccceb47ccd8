"""Wait for a command to end, time out, or be done with its steps."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gpu_repro.execute.backends.interface import Running
from gpu_repro.execute.escaped_children import EscapeDetector
from gpu_repro.probe.protocol.record import ProcessState
from gpu_repro.recording.manifest import Exit

POLL_SECONDS = 0.05
# Longer than the probe gives a stopped script to unwind. After it, only launchers and the later
# programs of a shell script can be left.
SECONDS_AFTER_STOP = 12


class Watch:
    """Follows a command that has been started: reports its steps, and enforces its timeout."""

    def __init__(
        self,
        running: Running,
        records: Path,
        timeout: float,
        on_step: Callable[[int], None],
        escapes: EscapeDetector | None = None,
    ) -> None:
        """With `escapes`, the command is ended as soon as one of its processes has loaded torch without the probe."""
        self.running = running
        self.records = records
        self._seconds_left = timeout
        self._on_step = on_step
        self._escapes = escapes
        self._polled_at = time.monotonic()

    def poll(self, seconds: float = 0, waiting: bool = False) -> Exit | None:
        """Wait up to `seconds`, and return how the command ended if it has.

        Time in which it is `waiting` for the GPU does not count towards the timeout.
        """
        exit_code = self.running.wait(seconds)
        statuses = [status for path in self.records.glob("*.status") if (status := _read_status(path))]
        stops = [status.changed for status in statuses if status.state == ProcessState.STOPPED]
        first_stop = min(stops, default=None)
        if exit_code is not None:
            return Exit(exit_code, first_stop=first_stop)
        # What begins after we have stopped the training is not compared, with the probe or without.
        if self._escapes and first_stop is None and (command := self._escapes.escaped_command()):
            return Exit(None, escaped=command)
        self._on_step(max((status.steps for status in statuses), default=0))
        before, self._polled_at = self._polled_at, time.monotonic()
        if waiting:
            return None
        if first_stop is not None:
            training = any(s.state == ProcessState.RUNNING and s.started <= first_stop for s in statuses)
            if not training and time.time() > max(stops) + SECONDS_AFTER_STOP:
                return Exit(None, first_stop=first_stop)
        self._seconds_left -= self._polled_at - before
        return Exit(None, timed_out=True, first_stop=first_stop) if self._seconds_left < 0 else None


def supervise(watch: Watch, stop: threading.Event) -> Exit:
    """Wait for a command to end, and then end all that it started."""
    try:
        while (ending := watch.poll(POLL_SECONDS)) is None:
            pause(stop, 0)
        return ending
    finally:
        watch.running.close()


def pause(stop: threading.Event, seconds: float) -> None:
    """Sleep, and then raise if the check is being stopped. A signal reaches only the main thread, which sets `stop`.

    Not `stop.wait`: an interrupt in there can leave the event's lock held, and `stop.set` then waits for ever.
    """
    time.sleep(seconds)
    if stop.is_set():
        raise KeyboardInterrupt


@dataclass(frozen=True)
class _Status:
    """What the probe's status file says about one process."""

    steps: int
    state: ProcessState
    started: float
    changed: float  # when the file was last written


def _read_status(path: Path) -> _Status | None:
    """Read a status file, whose name holds the process's start time and id."""
    try:
        steps, state = path.read_text().split()
        started = int(path.stem.partition("-")[0])
        return _Status(int(steps), ProcessState(state), started / 1e6, path.stat().st_mtime)
    except (OSError, ValueError):  # not written yet
        return None
