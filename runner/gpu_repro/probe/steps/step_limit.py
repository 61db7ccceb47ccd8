"""Stop a script at the step limit."""

import _thread
import contextlib
import os
import posix
import re
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from ..context import Context
from ..protocol.settings import StepUnit
from ..user_code import calling_modules

UNWIND_SECONDS = 10
RETRY_SECONDS = 0.01
WAKE_UPS, WAKE_SECONDS = 100, 0.1

# A script may evaluate before it trains, and accumulate before it updates. So a count in a weaker unit
# stops it only much later, if there are signs of a stronger one.
TRAINING_SIGNS = re.compile(rb"backward|optim|\.fit\(|trainer\b", re.IGNORECASE)
COMMENTS = re.compile(rb'""".*?"""|#[^\n]*', re.DOTALL)
EXTRA_STEPS = {StepUnit.FORWARD: 10_000, StepUnit.BACKWARD: 1_024}


def limit_for(context: Context, steps: int | None, unit: StepUnit, has_optimizer: bool) -> int | None:
    """Return after how many steps of this unit the script is stopped, or None if it runs to its end."""
    if steps is None or unit not in EXTRA_STEPS:
        return steps
    sources = context.sites.loaded_sources().values() if unit == StepUnit.FORWARD else ()
    more_to_come = has_optimizer or any(TRAINING_SIGNS.search(COMMENTS.sub(b"", source)) for source in sources)
    return steps + EXTRA_STEPS[unit] if more_to_come else steps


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
    """Python runs a handler only in the main thread, and not if that begins to wait just as the signal comes.

    An idle worker then waits forever, and its pool for it. So a thread interrupts the wait with a harmless signal.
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


def unwind(context: Context) -> NoReturn:
    """Exit as `sys.exit(0)` does, so that files are closed and workers are joined. Of a suite, end only the test."""
    _end_test(context)
    if context.settings.timed:  # the next one waits for it, and tearing down Python takes a second
        context.before_exit.append(lambda: posix._exit(0))
    if threading.current_thread() is not threading.main_thread():
        exit_now()
    watchdog = threading.Timer(UNWIND_SECONDS, exit_now)
    watchdog.daemon = True
    watchdog.start()
    raise SystemExit(0)


def insist(context: Context) -> NoReturn:
    """Stop a script that has caught the exit and goes on training."""
    _end_test(context)
    exit_now()


def _end_test(context: Context) -> None:
    """If this process runs a pytest test, skip the rest of it. Any other thread than the test's own just ends."""
    if any(name == "_pytest.runner" for name in calling_modules()) and context.record.test:
        sys.modules["pytest"].skip(f"gpu-repro stopped it after {context.record.steps} steps")
    if context.record.test and "_pytest.runner" in sys.modules and not context.record.is_forked:
        raise SystemExit(0)


def exit_now() -> NoReturn:
    """Exit without unwinding, for a script that caught the exit and went on, or hangs on its way out."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    os._exit(0)
