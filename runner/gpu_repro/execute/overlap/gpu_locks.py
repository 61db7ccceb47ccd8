"""File locks that keep the checks on one machine from using a GPU at the same time."""

import contextlib
import fcntl
import itertools
import os
import threading
import time
from collections.abc import Iterator, Sequence

from gpu_repro.execute.supervise import POLL_SECONDS, pause
from gpu_repro.util.progress import Progress

FOLDER = "/tmp"  # not TMPDIR: every runner on a machine has its own
SILENT_SECONDS = 3  # two checks that take turns wait for less, many times over


class GpuLock:
    """One kind of lock on several GPUs. Whoever waits first gets it next, and the kernel frees it if we die."""

    def __init__(self, uuids: Sequence[str], kind: str, progress: Progress) -> None:
        self._progress = progress
        self._files: list[tuple[int, int]] = []  # for each GPU: the lock on being next, and the lock itself
        for uuid in sorted(uuids):
            queue, lock = _open(f"gpu-repro-{uuid}.{kind}-queue"), _open(f"gpu-repro-{uuid}.{kind}")
            if queue is not None and lock is not None:
                self._files.append((queue, lock))
                continue
            for file in (queue, lock):
                if file is not None:
                    os.close(file)
        self._taken = 0
        self._waiting_since: float | None = None
        self._announced = False

    def try_take(self, how: int = fcntl.LOCK_EX) -> bool:
        """Take the lock if it is free. If not, keep our place in the queue for the next call."""
        for queue, lock in self._files[self._taken :]:
            try:
                fcntl.flock(queue, fcntl.LOCK_EX | fcntl.LOCK_NB)
                fcntl.flock(lock, how | fcntl.LOCK_NB)
            except BlockingIOError:
                self._announce_long_wait()
                return False
            fcntl.flock(queue, fcntl.LOCK_UN)
            self._taken += 1
        self._waiting_since, self._announced = None, False
        return True

    def _announce_long_wait(self) -> None:
        """Tell the user, once, if we have waited for more than a few seconds."""
        self._waiting_since = self._waiting_since or time.monotonic()
        if not self._announced and time.monotonic() > self._waiting_since + SILENT_SECONDS:
            self._announced = True
            self._progress.say("waiting for another check to finish with the GPU; --gpus can choose another")

    def release(self) -> None:
        """Give up the lock, or our place in the queue."""
        self._taken, self._waiting_since = 0, None
        for file in itertools.chain(*self._files):
            fcntl.flock(file, fcntl.LOCK_UN)

    @contextlib.contextmanager
    def held(self, stop: threading.Event, shared: bool = False) -> Iterator[None]:
        """Wait for the lock, and hold it during the block."""
        try:
            while not self.try_take(fcntl.LOCK_SH if shared else fcntl.LOCK_EX):
                pause(stop, POLL_SECONDS)
            yield
        finally:
            self.release()

    def close(self) -> None:
        for file in itertools.chain(*self._files):
            os.close(file)
        self._files = []


def _open(name: str) -> int | None:
    """Open or create a lock file. Reading is enough to lock it, so it may belong to another user."""
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    for create in (0, os.O_CREAT, 0):  # Linux refuses O_CREAT on another user's file in /tmp
        with contextlib.suppress(OSError):
            return os.open(os.path.join(FOLDER, name), flags | create, 0o644)
    return None
