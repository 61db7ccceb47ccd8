"""One logged value (`Sample`), and all the values that one name takes in one file (`Series`)."""

import functools
import hashlib
import math
import zlib
from array import array
from collections.abc import Callable, Iterable
from typing import NamedTuple

from gpu_repro.errors import Unreadable
from gpu_repro.recording.metrics.numbers import read_number

MAX_POINTS = 1_000_000  # in a curve
MAX_SERIES = 2000  # in a file
STEP_NAMES = ("step", "global_step", "_step", "iteration", "iter", "epoch")  # the first that a record has is its step


class Sample(NamedTuple):
    """One value as a file holds it, which need not be a number."""

    name: str
    value: object
    step: object = None
    decimal_comma: bool = False  # whether "1,234" means 1.234 in this file


def with_position(name: str, position: int) -> str:
    """Return a name of its own for one of several series that a file calls by the same name."""
    return f"{name} (column {position})"


def without_position(name: str) -> str:
    """Undo `with_position`. Any other name is returned as it is."""
    return name.partition(" (column ")[0]


class Series:
    """A running summary of one metric's samples. Its memory is constant, unless it keeps the whole curve."""

    def __init__(self, keep_curve: bool = False) -> None:
        self.last: float | None = None
        self.error = ""  # why the last value, or any value of a curve, is not a number
        self.count = 0
        self.curve = array("d") if keep_curve else None
        self._values_hash = hashlib.sha256()
        self._steps_hash = hashlib.sha256()
        self.last_step = ""
        self.values_sum = 0  # of their checksums, and so the same in any order

    def add(self, sample: Sample) -> None:
        """Take in the next sample. One that is not a number sets `error`."""
        try:
            self.last = read_number(sample.value, sample.decimal_comma) + 0.0  # the sum makes -0.0 into 0.0
        except Unreadable as error:
            self.error = str(error)
            return
        self.count += 1
        self._values_hash.update(self.last.hex().encode())
        self.values_sum += zlib.crc32(self.last.hex().encode())
        self.last_step = ascii(sample.step)
        self._steps_hash.update(f"{self.last_step},".encode())
        if self.curve is None:
            self.error = ""
        elif len(self.curve) < MAX_POINTS:
            self.curve.append(self.last)
        else:
            self.error = f"has more than {MAX_POINTS:,} values; remove `curve`, or log less often"

    @property
    def value(self) -> float:
        """The last number, or NaN if there was none."""
        return math.nan if self.last is None else self.last

    @property
    def values_digest(self) -> str:
        return self._values_hash.hexdigest()

    @property
    def steps_digest(self) -> str:
        return self._steps_hash.hexdigest()


def group_samples(samples: Iterable[Sample], wanted: Callable[[str], bool], keep_curves: bool) -> dict[str, Series]:
    """Return a series for each name that `wanted` accepts."""
    is_wanted = functools.lru_cache(MAX_SERIES)(wanted)  # an unwanted name comes up again in every row
    by_name: dict[str, Series] = {}
    for sample in samples:
        if sample.name not in by_name and len(by_name) < MAX_SERIES and is_wanted(sample.name):
            by_name[sample.name] = Series(keep_curves)
        if sample.name in by_name:
            by_name[sample.name].add(sample)
    return by_name
