"""Keep a run a second behind the one that it is compared with, while both start up.

A seed taken from the clock must differ between them. So each run logs its imports and first steps, and
the follower enters the stretch after one only if the leader left that stretch a second ago.
"""

import os
import time
from collections.abc import Callable

from ..protocol import turn_taking

LAST = "parked"  # from here on the host keeps the runs apart

_exit = os._exit  # before the probe wraps it


class Stagger:
    """Logs this run's progress, and waits wherever the leader is less than a second ahead."""

    def __init__(self, own: str, leader: str | None, wait_until: Callable[[Callable[[], bool]], None]) -> None:
        self._own = os.open(own, os.O_WRONLY | os.O_APPEND)
        self._leader = None if leader is None else os.open(leader, os.O_RDONLY)
        self._wait_until = wait_until
        self._passed: set[str] = set()
        self._left: dict[str, float] = {}  # when the leader left the stretch after each point
        self._latest = ""
        self._unread = b""

    def reach(self, point: str) -> None:
        if point in self._passed:
            return
        self._passed.add(point)
        self._write(f"{time.time()} {point!a}\n".encode())
        if self._leader is not None and point != LAST and not self._is_clear(ascii(point)):
            self._wait_until(lambda: self._is_clear(ascii(point)))

    def _write(self, line: bytes) -> None:
        """Log a line or exit, since an error would reach the script as a failed import. The host then restarts it."""
        try:
            if os.write(self._own, line) < len(line):
                _exit(turn_taking.CUT_OFF)
        except OSError:
            _exit(turn_taking.CUT_OFF)

    def _is_clear(self, point: str) -> bool:
        if point not in self._left:
            self._read()
        # A point that the leader never reached is clear once the leader is through.
        return turn_taking.is_past(self._left.get(point, self._left.get(ascii(LAST))))

    def _read(self) -> None:
        assert self._leader is not None
        while data := os.read(self._leader, 1 << 16):
            *lines, self._unread = (self._unread + data).split(b"\n")
            for line in lines:
                moment, _, point = line.decode().partition(" ")
                self._left[self._latest], self._latest = float(moment), point
                if point == ascii(LAST):
                    self._left[point] = float(moment)
