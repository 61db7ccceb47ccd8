"""Stop a script at the step limit."""

import contextlib
import os
import posix
import re
import sys
import threading
from typing import NoReturn

from ..context import Context
from ..protocol.settings import StepUnit
from ..user_code import calling_modules

UNWIND_SECONDS = 10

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
