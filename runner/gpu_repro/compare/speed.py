"""Estimate the step times of settings that were run side by side, and the cost of one against another.

Steps within one process are correlated (by clocks, memory layout and the core that it runs on), so each run counts
as one observation.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from gpu_repro.compare.step_times import FEWEST_STEPS, RunTime, run_times, timed_steps
from gpu_repro.model.report import Cost
from gpu_repro.recording.run_folder import Recording
from gpu_repro.util.student_t import t_critical

# The widest interval that we report, as its high end over its low end. The first applies if it includes a cost of 0.
WIDEST_AROUND_ZERO, WIDEST = 1.35, 2.0

Name = TypeVar("Name", bound=str)  # of a setting, such as a mode
Times = Mapping[str, Mapping[int, Sequence[RunTime]]]  # by setting and seed


@dataclass(frozen=True)
class Timings:
    """The step time of every run, by setting and seed."""

    times: Times = field(default_factory=dict)
    steps: Mapping[int, Sequence[int]] = field(default_factory=dict)  # those that were timed, by seed
    untimed: Mapping[str, str] = field(default_factory=dict)  # why a setting has no time

    def ms(self, setting: str) -> float:
        """Return a setting's step time in milliseconds: the geometric mean over its runs."""
        return statistics.geometric_mean(run.ms for runs in self.times[setting].values() for run in runs)

    def margin(self, *settings: str) -> float:
        """Return half the 95% interval of the logarithm of one setting's time, or of the ratio of two."""
        weight = sum(1 / sum(map(len, self.times[setting].values())) for setting in settings)
        # A few runs can agree by luck more closely than their own steps allow, so the wider of the two counts.
        estimates = (_variance_between_runs(self.times), _variance_within_runs(self.times))
        return max(t_critical(freedom) * math.sqrt(variance * weight) for variance, freedom in estimates)

    def interval(self, setting: str, baseline: str) -> Cost:
        """Return a setting's step time over the baseline's, with its 95% interval, however wide that is."""
        ratio, margin = self.ms(setting) / self.ms(baseline), self.margin(setting, baseline)
        low, high = ratio * math.exp(-margin), ratio * math.exp(margin)
        return Cost(round(ratio, 4), round(low, 4), round(high, 4))

    def cost(self, setting: str, baseline: str, limit: float | None = None) -> tuple[Cost | None, str | None]:
        """Return a setting's cost against the baseline, or why there is none.

        An interval that is too wide gives no cost, unless all of it lies above `limit`.
        """
        if missing := [name for name in (setting, baseline) if name not in self.times]:
            return None, self.untimed.get(missing[0], f"the {missing[0]} runs failed")
        cost = self.interval(setting, baseline)
        widest = WIDEST_AROUND_ZERO if cost.low <= 1 <= cost.high else WIDEST
        is_wide = cost.high > cost.low * widest
        if is_wide and (limit is None or cost.low <= 1 + limit):
            return None, "step times vary too much for so few runs"
        return cost, None


def measure(settings: Mapping[Name, Sequence[Recording]], warmup: int) -> Timings:
    """Time the runs of each setting on the same steps. A setting needs at least two runs, all of them usable."""
    usable = {
        name: recordings
        for name, recordings in settings.items()
        if len(recordings) > 1 and all(recording.has_steps and recording.ok for recording in recordings)
    }
    untimed: dict[str, str] = {
        name: "ops that the spec allows ran through Python, which is slow"
        for name, recordings in usable.items()
        if recordings[0].run.intervention.permit_refused
    }
    runs = [(name, recording) for name, recordings in usable.items() if name not in untimed for recording in recordings]
    times: dict[str, dict[int, list[RunTime]]] = {name: {} for name, _ in runs}
    steps: dict[int, list[int]] = {}
    for seed in dict.fromkeys(recording.run.seed for _, recording in runs):
        names = [name for name, recording in runs if recording.run.seed == seed]
        series = [recording.trainer.series for _, recording in runs if recording.run.seed == seed]
        steps[seed] = timed_steps(series, warmup)
        if len(steps[seed]) < FEWEST_STEPS:
            return Timings(untimed=untimed | dict.fromkeys(times, "too few steps after the warm-up"))
        for name, time in zip(names, run_times(series, steps[seed]), strict=True):
            times[name].setdefault(seed, []).append(time)
    return Timings(times, steps, untimed)


def _variance_between_runs(times: Times) -> tuple[float, int]:
    """Return the variance of a run's log time that neither setting nor seed explains, and its degrees of freedom."""
    runs = [(name, seed, run) for name, seeds in times.items() for seed, found in seeds.items() for run in found]
    residuals = [math.log(run.ms) for _, _, run in runs]
    freedom = len(runs) + 1
    for keys in ([name for name, _, _ in runs], [str(seed) for _, seed, _ in runs]):
        means = {
            key: statistics.fmean(v for k, v in zip(keys, residuals, strict=True) if k == key) for key in set(keys)
        }
        residuals = [value - means[key] for key, value in zip(keys, residuals, strict=True)]
        freedom -= len(means)
    return sum(value**2 for value in residuals) / max(freedom, 1), max(freedom, 1)


def _variance_within_runs(times: Times) -> tuple[float, int]:
    """Estimate the same variance and its degrees of freedom from how each run's own steps drift."""
    runs = [run for seeds in times.values() for found in seeds.values() for run in found]
    return statistics.fmean(run.variance for run in runs), (FEWEST_STEPS - 1) * len(runs)
