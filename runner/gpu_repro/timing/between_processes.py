"""Estimate step times from processes that each had one setting throughout.

Steps within one process are correlated (by clocks, memory layout and the core that it runs on), so each process counts
as one observation.
"""

import itertools
import math
import statistics
from collections.abc import Mapping, Sequence

from gpu_repro.recording.run_folder import Recording
from gpu_repro.timing.step_times import FEWEST_STEPS, RunTime, run_times, timed_steps
from gpu_repro.timing.timings import TOO_FEW_TIMED, TimedSteps, Timings
from gpu_repro.util.student_t import t_critical


def estimate(settings: Mapping[str, Sequence[Recording]], warmup: int) -> Timings:
    """Time the runs of each setting on the same steps. A setting needs at least two runs, all of them usable."""
    usable = {
        name: recordings
        for name, recordings in settings.items()
        if len(recordings) > 1 and all(recording.has_steps and recording.ok for recording in recordings)
    }
    series = [recording.trainer.series for recordings in usable.values() for recording in recordings]
    if not series or len(steps := timed_steps(series, warmup)) < FEWEST_STEPS:
        return Timings(why_untimed=TOO_FEW_TIMED) if series else Timings()
    in_order = iter(run_times(series, steps))
    times = {name: [next(in_order) for _ in recordings] for name, recordings in usable.items()}
    groups = [*itertools.combinations(times, 1), *itertools.combinations(times, 2)]
    return Timings(
        ms={name: statistics.geometric_mean(run.ms for run in runs) for name, runs in times.items()},
        margins={frozenset(group): _margin(times, group) for group in groups},
        steps={name: [TimedSteps(one, steps) for one in recordings] for name, recordings in usable.items()},
    )


def _margin(times: Mapping[str, Sequence[RunTime]], group: Sequence[str]) -> float:
    """Take the widest of three estimates.

    A few runs can agree by luck more closely than their own steps allow. And one setting can vary far more than the
    others, as when the CPU bounds only its steps, which the variance of all settings together would hide.
    """
    runs = [run for found in times.values() for run in found]
    freedom = len(runs) - len(times)
    between = {name: statistics.variance(math.log(run.ms) for run in found) for name, found in times.items()}
    pooled = sum((len(found) - 1) * between[name] for name, found in times.items()) / freedom
    within = statistics.fmean(run.variance for run in runs)
    weight = sum(1 / len(times[name]) for name in group)
    estimates = (
        (pooled * weight, freedom),
        (within * weight, (FEWEST_STEPS - 1) * len(runs)),
        (sum(between[name] / len(times[name]) for name in group), max(sum(len(times[name]) - 1 for name in group), 2)),
    )
    return max(t_critical(freedom) * math.sqrt(variance) for variance, freedom in estimates)
