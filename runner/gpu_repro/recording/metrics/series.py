"""The values that one name takes in one file."""

import hashlib
import math
from array import array
from typing import NamedTuple

from gpu_repro.errors import Unreadable
from gpu_repro.recording.metrics.numbers import read_number

MAX_POINTS = 1_000_000
STEP_NAMES = ("step", "global_step", "_step", "iteration", "iter", "epoch")


class Sample(NamedTuple):
    name: str
    value: object
    step: object = None
    decimal_comma: bool = False


class Series:
    """Takes the same memory however long it is, unless it keeps its curve."""

    def __init__(self, keep_curve: bool = False) -> None:
        self.last: float | None = None
        self.fault = ""  # why the last value, or any value of a curve, is not a number
        self.count = 0
        self.curve = array("d") if keep_curve else None
        self._values = hashlib.sha256()
        self.steps = hashlib.sha256()

    def add(self, sample: Sample) -> None:
        try:
            self.last = read_number(sample.value, sample.decimal_comma) + 0.0  # the sum makes -0.0 into 0.0
        except Unreadable as error:
            self.fault = str(error)
            return
        self.count += 1
        self._values.update(self.last.hex().encode())
        self.steps.update(f"{sample.step!a},".encode())
        if self.curve is None:
            self.fault = ""
        elif len(self.curve) < MAX_POINTS:
            self.curve.append(self.last)
        else:
            self.fault = f"has more than {MAX_POINTS:,} values; remove `curve`, or log less often"

    @property
    def digest(self) -> str:
        return self._values.hexdigest()

    @property
    def value(self) -> float:
        return math.nan if self.last is None else self.last
