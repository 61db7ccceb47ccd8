"""How checks on one machine keep out of each other's way on a card."""

import contextlib
import fcntl
import os
import threading
from collections.abc import Iterator, Sequence

from gpu_repro.execute.supervise import POLL_SECONDS, pause

FOLDER = "/tmp"  # not TMPDIR: every runner on a machine has its own


class GpuLock:
    """One kind of lock on several cards. Whoever waits first gets it next, and the kernel frees it if we die."""

    def __init__(self, uuids: Sequence[str], kind: str) -> None:
        pairs = [[_open(f"gpu-repro-{uuid}.{kind}{part}") for part in ("-queue", "")] for uuid in sorted(uuids)]
        self._cards = [(queue, lock) for queue, lock in pairs if queue is not None and lock is not None]
        for pair in pairs:
            for file in filter(None, pair) if None in pair else ():
                os.close(file)
        self._taken = 0

    def try_take(self, how: int = fcntl.LOCK_EX) -> bool:
        for queue, lock in self._cards[self._taken :]:
            try:
                fcntl.flock(queue, fcntl.LOCK_EX | fcntl.LOCK_NB)
                fcntl.flock(lock, how | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            fcntl.flock(queue, fcntl.LOCK_UN)
            self._taken += 1
        return True

    def release(self) -> None:
        self._taken = 0
        for pair in self._cards:
            for file in pair:
                fcntl.flock(file, fcntl.LOCK_UN)

    @contextlib.contextmanager
    def held(self, stop: threading.Event, shared: bool = False) -> Iterator[None]:
        try:
            while not self.try_take(fcntl.LOCK_SH if shared else fcntl.LOCK_EX):
                pause(stop, POLL_SECONDS)
            yield
        finally:
            self.release()

    def close(self) -> None:
        for pair in self._cards:
            for file in pair:
                os.close(file)
        self._cards = []


def _open(name: str) -> int | None:
    """Reading is enough to lock it, so the file may belong to another user."""
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    for create in (0, os.O_CREAT, 0):
        with contextlib.suppress(OSError):
            return os.open(os.path.join(FOLDER, name), flags | create, 0o644)
    return None
