"""The files through which runs that overlap take turns. Both sides import this module.

They lie beside the run's records. Files need no set-up in a container, and survive a fork unharmed.
"""

import os
import time
from typing import NamedTuple

from . import StrEnum

STATE = "gate.state"  # written by the run
ORDER = "gate.order"  # the host's answer. The host locks it for as long as it lives
TRAIL = "gate.trail"  # when the run passed each import and first step, for the one that must stay behind it
ALONE = "gate.alone"  # any of its processes may write the name of a SerialReason, and a detail

POLL_SECONDS = 0.005  # for waits during which the GPU is idle
SLOW_POLL_SECONDS = 0.025
WIDTH = 80  # bytes in a message
CUT_OFF = 75  # the exit code of a run that can no longer take part
# The next second is not enough: a script may round the time, or read a clock that lags by a tick of the kernel.
APART_SECONDS = 1.02

# What a run is doing. It runs while FREE (starting up, beside the others) and in its TURN. It waits while BEHIND (for
# its leader to get a second ahead), READY (to warm up), PARKED (for its next turn) and LEAVING (for the others to end).
FREE, TURN, BEHIND, READY, PARKED, LEAVING = "free", "turn", "behind", "ready", "parked", "leaving"


class SerialReason(StrEnum):
    """Why a run cannot share the machine. The value is what the user is told, with a detail in the braces."""

    MEMORY = "memory may be short"
    OUTSIDE_FILE = "the script uses {}, outside its copy of the project"
    PROCESSES = "the script trains in other processes"
    FRAMEWORK = "the script uses JAX or TensorFlow"


class State(NamedTuple):
    """What a run tells the host about itself, in the STATE file."""

    doing: str = FREE
    pid: int = 0
    request: int = 0  # counts the times that it has asked
    ticks: int = 0  # steps of any unit so far
    prefetch: int = 0  # batches that loader workers keep ready


def is_past(moment: float | None) -> bool:
    """Whether a seed taken from the clock now differs from any taken up to that moment."""
    return moment is not None and moment + APART_SECONDS < time.time()


def put(file: int, *words: object) -> None:
    """Replace the file's message with these words. It is written twice, so that a reader can detect a torn write."""
    os.pwrite(file, " ".join(map(str, words)).ljust(WIDTH).encode() * 2, 0)


def get(file: int) -> list[str]:
    """Return the words of the file's message, or none if it is missing or half written."""
    data = os.pread(file, 2 * WIDTH, 0)
    return data[:WIDTH].decode().split() if data[:WIDTH] == data[WIDTH:] else []
