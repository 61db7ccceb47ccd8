"""Turn a signal to stop into one KeyboardInterrupt in the main thread, at a point where it is safe."""

import contextlib
import os
import signal
import stat
import sys
import threading
from collections.abc import Iterator

from gpu_repro.util.progress import silence

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class _State(threading.local):
    """Whether interrupts are being deferred, and whether one is waiting.

    Each thread has its own, because signal handlers run only in the main one.
    """

    deferring = False
    pending = False
    interrupted = False


_state = _State()


def interrupt_on_signals() -> None:
    """Install our handler for SIGINT, SIGTERM and SIGHUP."""
    _state.interrupted = False
    for kind in STOP_SIGNALS:
        if kind != signal.SIGHUP or signal.getsignal(kind) != signal.SIG_IGN:  # as under nohup
            signal.signal(kind, _interrupt)


def was_interrupted() -> bool:
    """Whether a signal has asked us to stop, even if its KeyboardInterrupt was caught."""
    return _state.interrupted


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Defer an interrupt that comes during the block, and raise it at the end."""
    outer, _state.deferring = _state.deferring, True
    try:
        yield
    finally:
        _state.deferring = outer
        if _state.pending and not outer:
            _state.pending = False
            raise KeyboardInterrupt


def _interrupt(number: int, frame: object) -> None:
    """Handle a signal: ignore further ones, and raise KeyboardInterrupt now or after `uninterrupted`."""
    for kind in STOP_SIGNALS:  # a second signal must not cut the clean-up short
        signal.signal(kind, signal.SIG_IGN)
    for stream in (sys.stdout, sys.stderr):
        if number == signal.SIGHUP and stat.S_ISCHR(os.fstat(stream.fileno()).st_mode):  # the terminal is gone
            silence(stream)
    _state.interrupted = True
    if not _state.deferring:
        raise KeyboardInterrupt
    _state.pending = True
