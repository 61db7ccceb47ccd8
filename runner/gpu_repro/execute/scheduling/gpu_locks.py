"""File locks that keep the checks on one machine from using a GPU at the same time."""

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterator, Sequence

from gpu_repro.util.progress import Progress

FOLDER = "/tmp"  # not TMPDIR: every runner on a machine has its own
WAITING = "waiting for another check to finish with the GPU; --gpus can choose another"


@contextlib.contextmanager
def gpus_locked(uuids: Sequence[str], progress: Progress, pause: Callable[[], None]) -> Iterator[None]:
    """Wait for these GPUs, and hold them during the block. The kernel frees them if we die.

    Only who holds a GPU's queue may take it, so a check with many cases lets a waiting one go between them.
    """
    announced = False

    def take(name: str, held: contextlib.ExitStack) -> None:
        nonlocal announced
        if (file := _open(name)) is not None:
            held.callback(os.close, file)
            while not _try_lock(file):
                if not announced:
                    progress.say(WAITING)
                announced = True
                pause()

    with contextlib.ExitStack() as locks:
        for uuid in sorted(uuids):
            with contextlib.ExitStack() as queue:
                take(f"gpu-repro-{uuid}.memory-queue", queue)
                take(f"gpu-repro-{uuid}.memory", locks)  # the name that earlier releases lock too
        yield


def _try_lock(file: int) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _open(name: str) -> int | None:
    """Open or create a lock file. Reading is enough to lock it, so it may belong to another user."""
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    for create in (0, os.O_CREAT, 0):  # Linux refuses O_CREAT on another user's file in /tmp
        with contextlib.suppress(OSError):
            return os.open(os.path.join(FOLDER, name), flags | create, 0o644)
    return None
