"""End the record of a pool's worker when the pool terminates it."""

import _thread
import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable

RETRY_SECONDS = 0.01
WAKE_UPS, WAKE_SECONDS = 100, 0.1


def finish_when_terminated(finish: Callable[[], None], is_busy: Callable[[], bool]) -> None:
    """Call `finish` on SIGTERM, and then die of the signal.

    A pool ends its idle workers with SIGTERM, often just as they have begun to exit by themselves.
    """

    def terminated(number: int, frame: object) -> None:
        if is_busy():  # we are in the middle of the record
            signal.signal(signal.SIGALRM, lambda *_: terminated(number, None))
            signal.setitimer(signal.ITIMER_REAL, RETRY_SECONDS)
            return
        finish()
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)

    if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, terminated)
        _wake_main_thread_after_signals()


def _wake_main_thread_after_signals() -> None:
    """Start a thread that, after SIGTERM, interrupts the main thread's wait with a harmless signal.

    Python runs a handler only in the main thread, and not if that begins to wait just as the signal comes. An idle
    worker would then wait forever, and its pool for it.
    """
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    main = threading.get_ident()

    def wake() -> None:
        with contextlib.suppress(OSError):  # the script may close every descriptor
            while numbers := os.read(reader, 64):
                for _ in range(WAKE_UPS if signal.SIGTERM in numbers else 0):
                    time.sleep(WAKE_SECONDS)
                    signal.pthread_kill(main, signal.SIGURG)

    if (other := signal.set_wakeup_fd(writer, warn_on_full_buffer=False)) != -1:  # an event loop wakes it already
        signal.set_wakeup_fd(other)
    elif signal.getsignal(signal.SIGURG) == signal.SIG_DFL:
        signal.signal(signal.SIGURG, lambda *_: None)
        _thread.start_new_thread(wake, ())  # which `threading.enumerate` does not list
