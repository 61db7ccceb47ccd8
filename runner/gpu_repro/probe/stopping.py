"""Stop a script at the step limit."""

import contextlib
import os
import re
import sys
import threading
from typing import NoReturn

from .context import Context

UNWIND_SECONDS = 10

# A script may evaluate before it trains, so a weaker unit's count must not stop it too soon.
STRONGER_UNIT = {
    "forward": re.compile(rb"backward|optim|\.fit\(|trainer\b", re.IGNORECASE),
    "backward": re.compile(rb"optim|\.step\(|\.fit\(|trainer\b", re.IGNORECASE),
}
COMMENTS = re.compile(rb'""".*?"""|#[^\n]*', re.DOTALL)
EXTRA_STEPS = {"forward": 10_000, "backward": 1_024}


def limit_for(context: Context, unit: str) -> int | None:
    steps = context.settings.steps
    if steps is None or unit not in STRONGER_UNIT:
        return steps
    code = (COMMENTS.sub(b"", source) for source in context.sites.loaded_sources().values())
    return steps + EXTRA_STEPS[unit] if any(map(STRONGER_UNIT[unit].search, code)) else steps


def unwind() -> NoReturn:
    """Leave as `sys.exit(0)` does, so that files are closed and workers are joined."""
    if threading.current_thread() is not threading.main_thread():
        leave_now()
    watchdog = threading.Timer(UNWIND_SECONDS, leave_now)
    watchdog.daemon = True
    watchdog.start()
    raise SystemExit(0)


def leave_now() -> NoReturn:
    """For a script that caught the exit and went on, or hangs on its way out."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    os._exit(0)
