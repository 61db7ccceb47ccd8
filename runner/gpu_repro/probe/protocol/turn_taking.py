"""The files through which runs that overlap take turns. Both sides import this module.

They lie beside the run's records. Files need no set-up in a container, and survive a fork unharmed.
"""

import os
import time
from typing import NamedTuple

from . import StrEnum

STATE = "gate.state"  # written by the run
ORDER = "gate.order"  # written by the host, which locks it for as long as it lives
TRAIL = "gate.trail"  # where the run has been, for the one that must stay behind it
ALONE = "gate.alone"  # any of its processes may write the name of a SerialReason, and a detail

POLL_SECONDS = 0.005  # where the card would stand idle meanwhile
SLOW_POLL_SECONDS = 0.025
WIDTH = 80
CUT_OFF = 75  # the exit code of a run that can no longer take part
# The next second is not enough: a script may round the time, or read a clock that lags by a tick of the kernel.
APART_SECONDS = 1.02

# What a run is doing. In the last four it waits.
FREE, TURN, BEHIND, READY, PARKED, LEAVING = "free", "turn", "behind", "ready", "parked", "leaving"


class SerialReason(StrEnum):
    """Why a run cannot share the machine. The value is what the user is told, with a detail in the braces."""

    MEMORY = "memory may be short"
    OUTSIDE_FILE = "the script uses {}, outside its copy of the project"
    PROCESSES = "the script trains in other processes"
    FRAMEWORK = "the script uses JAX or TensorFlow"


class State(NamedTuple):
    doing: str = FREE
    pid: int = 0
    request: int = 0  # counts the times that it has asked
    ticks: int = 0  # steps of any unit so far
    prefetch: int = 0  # batches that loader workers keep ready


def is_past(moment: float | None) -> bool:
    """Whether a seed taken from the clock now differs from any taken up to that moment."""
    return moment is not None and moment + APART_SECONDS < time.time()


def put(file: int, *words: object) -> None:
    """Twice over, so that a reader can tell a write that is half done."""
    os.pwrite(file, " ".join(map(str, words)).ljust(WIDTH).encode() * 2, 0)


def get(file: int) -> list[str]:
    data = os.pread(file, 2 * WIDTH, 0)
    return data[:WIDTH].decode().split() if data[:WIDTH] == data[WIDTH:] else []
