"""Record where the clock is read, and replace it for an experiment by one that is the same in every run."""

import datetime
import sys
import threading
import time
from collections import Counter
from types import FrameType
from typing import Any

from ..context import Context
from ..patching import Function, PatchableClass, replace
from ..protocol.events import ClockRead
from ..protocol.settings import Source
from ..user_code import is_library

CLOCKS = ("time", "monotonic", "perf_counter", "process_time")
TICK = 0.01  # seconds that pass with each reading
REAL_CLOCK_USERS = ("torch", "triton")  # they time kernels and wait for other processes


class _Readings(threading.local):
    """Each thread and package has its own clock, so that a progress bar's readings do not move the script's."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.slept = 0.0


def install(context: Context) -> None:
    """Patch `time` and `datetime.now`. Python's own modules keep the real clock."""
    is_controlled = context.is_controlled(Source.CLOCK, None)
    if not (is_controlled or context.settings.instruments.trace_python):
        return
    readings, sites, seen = _Readings(), context.sites, set()

    def fixed_time(frame: FrameType) -> float | None:
        """Record a reading by this frame, and return the time to give it unless that is the real one."""
        is_user = sites[frame.f_code.co_filename] is not None
        package = "" if is_user else str(frame.f_globals.get("__name__")).partition(".")[0]
        if not is_user and (not is_library(frame) or package in REAL_CLOCK_USERS):
            return None
        if (site := sites.innermost(frame)) and (site, package) not in seen and not sites.importing_library():
            seen.add((site, package))
            context.record.event(ClockRead(package, site=site, frame=sites.library(frame)))
        readings.counts[package] += 1
        return (
            int(context.settings.check_started) + readings.counts[package] * TICK + readings.slept
            if is_controlled
            else None
        )

    def patch(name: str, from_seconds: Function, arguments: int = 0) -> None:
        """With so many arguments, the function reads the clock."""
        original = getattr(time, name)

        def read(*args: Any) -> Any:
            now = fixed_time(sys._getframe(2)) if len(args) == arguments else None
            return original(*args) if now is None else from_seconds(now, *args)

        replace(time, name, read)

    def sleep(seconds: float, original: Function = time.sleep) -> None:
        readings.slept += seconds
        original(seconds)

    def now(cls: Any, tz: Any = None) -> Any:
        seconds = fixed_time(sys._getframe(1))
        return real_now(cls, tz) if seconds is None else cls.fromtimestamp(seconds, tz)

    localtime, strftime, real_now = time.localtime, time.strftime, vars(datetime.datetime)["now"]
    for name in CLOCKS:
        patch(name, float)
        patch(f"{name}_ns", lambda seconds: round(seconds * 1e9))
    patch("localtime", localtime)
    patch("strftime", lambda seconds, layout: strftime(layout, localtime(seconds)), arguments=1)
    replace(time, "sleep", sleep)
    PatchableClass(datetime.datetime).now = classmethod(now)
