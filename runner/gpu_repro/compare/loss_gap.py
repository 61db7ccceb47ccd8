"""Is the gap between two runs' losses the size of rounding, or of a bug?"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from gpu_repro.recording.run_folder import Recording

STEPS = 3  # from the first that differs. Training soon grows any gap to the size of its own noise.
SUDDEN = 1000  # times every gap before it. Rounding grows by less in one step.
# The largest relative gap that we put down to rounding: some hundred units in the last place, and a few in 16 bits.
ROUNDING = {"float64": 1e-12, "float32": 2e-5, "tf32": 1e-3, "float16": 2e-3, "bfloat16": 1e-2}


@dataclass(frozen=True)
class LossGap:
    """The largest relative gap in the first steps in which the losses differ. It is 0 if they never do."""

    step: int
    relative: float
    precision: str

    @property
    def is_rounding(self) -> bool:
        return self.relative <= ROUNDING[self.precision]

    def sentence(self) -> str:
        if not self.relative:
            return "The losses are identical, so the gap in training is no larger than rounding."
        size = "the size of rounding" if self.is_rounding else "too large for rounding"
        return (
            f"From step {self.step} the loss differs by {self.relative:.1g} of its value: {size} in {self.precision}."
        )


def loss_gap(one: Recording, other: Recording) -> LossGap | None:
    """Return None if the runs have no losses."""
    if not all(run.has_steps and run.trainer.has_loss for run in (one, other)):
        return None
    precision = one.trainer.workload.precision
    return gap_between(one.trainer.series.loss, other.trainer.series.loss, precision)


def gap_between(ours: Sequence[float], theirs: Sequence[float], precision: str | None) -> LossGap:
    """The same for two series with a loss for each step."""
    pairs = enumerate(zip(ours, theirs, strict=False), 1)
    differing = list(itertools.islice(((step, a, b) for step, (a, b) in pairs if repr(a) != repr(b)), STEPS))
    gaps = [_relative(a, b) for _, a, b in differing]
    known = precision if precision in ROUNDING else "float32"
    return LossGap(differing[0][0] if differing else 0, max(gaps, default=0.0), known)


def first_large_gap(ours: Sequence[float], theirs: Sequence[float], precision: str | None) -> LossGap | None:
    """Return the first gap that rounding does not explain: one at the start, or one that comes all at once."""
    if not (first := gap_between(ours, theirs, precision)).is_rounding:
        return first
    largest = first.relative
    for step, (a, b) in enumerate(zip(ours, theirs, strict=False), 1):
        gap = LossGap(step, _relative(a, b), first.precision)
        if gap.relative > SUDDEN * largest and not gap.is_rounding:
            return gap
        largest = max(largest, gap.relative)
    return None


def _relative(a: float, b: float) -> float:
    if repr(a) == repr(b):
        return 0.0
    return abs(a - b) / (max(abs(a), abs(b)) or 1) if math.isfinite(a - b) else math.inf
