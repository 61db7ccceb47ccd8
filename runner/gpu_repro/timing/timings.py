"""`Timings`: the step time under each setting, and how sure we are of their ratios."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpu_repro.model.report import Cost
from gpu_repro.recording.run_folder import Recording

RUNS_FAILED = "the timing runs failed"
TOO_FEW_TIMED = "the timing runs had too few undisturbed steps"


class TimedSteps(NamedTuple):
    """The steps of one run that were timed under one setting. They count from 0."""

    recording: Recording
    steps: Sequence[int]


@dataclass(frozen=True)
class Timings:
    """Settings go by their names. A margin is half the 95% interval of a logarithm."""

    ms: Mapping[str, float] = field(default_factory=dict)
    margins: Mapping[frozenset[str], float] = field(default_factory=dict)  # of one setting's time, or of a pair's ratio
    steps: Mapping[str, Sequence[TimedSteps]] = field(default_factory=dict)
    why_untimed: str = RUNS_FAILED  # for a setting that has no time
    unfinished: bool = False  # timing runs were wanted, and not made

    def margin(self, *settings: str) -> float:
        return self.margins[frozenset(settings)]

    def cost(self, setting: str, baseline: str) -> tuple[Cost | None, str | None]:
        """Return a setting's step time over the baseline's, with its 95% interval, or why there is none."""
        if setting not in self.ms or baseline not in self.ms:
            return None, self.why_untimed
        ratio, factor = self.ms[setting] / self.ms[baseline], math.exp(self.margin(setting, baseline))
        return Cost(round(ratio, 4), round(ratio / factor, 4), round(ratio * factor, 4)), None
