"""Estimate one step time for each run, from steps that are uneven and noisy.

Runs of one seed do the same work in the same step. So they are timed on the same steps, and what they
have in common (long batches, a heavier step in each cycle) is kept apart from each one's own noise.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from gpu_repro.recording.process_record import StepSeries

FEWEST_STEPS = 3
LONGEST_CYCLE, CYCLE_SAMPLE = 32, 1_000
STALL = 4  # a step this many times as long as the others of its phase did something else, such as compiling
TRIMMED = 0.15  # of a run's steps at each end, by how they compare with the other runs'
BLOCKS = 4  # stretches of a run whose medians give its variance


class RunTime(NamedTuple):
    """One run's mean step time."""

    ms: float
    variance: float  # of its logarithm, going by this run's steps alone


def timed_steps(runs: Sequence[StepSeries], warmup: int) -> list[int]:
    """Return the indices of the steps that every run timed.

    Steps that follow an evaluation or a checkpoint are left out, unless most steps do.
    """
    count = min(len(run.milliseconds) for run in runs)
    steps = [step for step in range(warmup, count) if all(run.milliseconds[step] > 0 for run in runs)]
    plain = [step for step in steps if not any(run.aside[step] for run in runs)]
    return plain if 3 * len(plain) >= len(steps) else steps


def run_times(runs: Sequence[StepSeries], steps: Sequence[int]) -> list[RunTime]:
    """Estimate each run's step time from the given steps, without stalls and outliers."""
    levels = [statistics.median(run.milliseconds[step] for step in steps) for run in runs]
    # How long each step takes relative to a typical one, which all runs have in common.
    shape = {
        step: statistics.median(run.milliseconds[step] / level for run, level in zip(runs, levels, strict=True))
        for step in steps
    }
    phases = [without_stalls(phase, shape) for phase in phases_of(steps, cycle_length(shape))]
    times = [_run_time(run.milliseconds, shape, phases) for run in runs]
    # The shape was fitted to these same runs and absorbs some of their noise, so apply Bessel's correction.
    return [RunTime(ms, variance * len(runs) / max(len(runs) - 1, 1)) for ms, variance in times]


def cycle_length(shape: Mapping[int, float]) -> int:
    """Return the shortest period that explains most of how steps differ, or 1 if none does.

    Gradient accumulation, for one, makes every nth step heavier.
    """
    steps = list(shape)[:CYCLE_SAMPLE]
    logs = {step: math.log(shape[step]) for step in steps}

    def unexplained(length: int) -> float:
        """Return how far the log times lie from their phase's median, on average, with a cycle of that length."""
        phases = phases_of(steps, length)
        if min(map(len, phases)) < 2:
            return math.inf
        centres = [statistics.median(logs[step] for step in phase) for phase in phases]
        total = sum(abs(logs[step] - centre) for phase, centre in zip(phases, centres, strict=True) for step in phase)
        return total / (len(steps) - len(phases))  # else a longer cycle would always fit better

    scores = {length: unexplained(length) for length in range(1, min(LONGEST_CYCLE, len(steps) // 2) + 1)}
    best = min(scores.values(), default=0)
    if not scores or best >= scores[1] / 2:
        return 1
    return next(length for length, score in scores.items() if score <= 1.3 * best + 1e-3)


def phases_of(steps: Sequence[int], length: int) -> list[list[int]]:
    """Group steps by their position in a cycle of that length."""
    phases: dict[int, list[int]] = {}
    for step in steps:
        phases.setdefault(step % length, []).append(step)
    return list(phases.values())


def without_stalls(phase: list[int], shape: Mapping[int, float]) -> list[int]:
    """Drop the steps that took far longer than the others of their phase."""
    limit = STALL * statistics.median_low(shape[step] for step in phase)
    return [step for step in phase if shape[step] <= limit]


def _run_time(times: Sequence[float], shape: Mapping[int, float], phases: list[list[int]]) -> RunTime:
    """Estimate one run's step time as a trimmed mean.

    Each phase of the cycle weighs the same, however many of its steps were timed.
    """
    means = []
    residuals: dict[int, float] = {}
    for phase in phases:
        ordered = sorted(phase, key=lambda step: times[step] / shape[step])
        cut = round(TRIMMED * len(ordered))
        kept = ordered[cut : len(ordered) - cut]
        scale = sum(times[step] for step in kept) / sum(shape[step] for step in kept)
        means.append(scale * statistics.fmean(shape[step] for step in phase))
        residuals |= {step: math.log(times[step] / shape[step] / scale) for step in phase}
    # Neighbouring steps are correlated, so the variance is taken between stretches of the run.
    in_order = [residuals[step] for step in sorted(residuals)]
    count = min(BLOCKS, len(in_order))
    bounds = [len(in_order) * index // count for index in range(count + 1)]
    blocks = [statistics.median(in_order[start:end]) for start, end in pairwise(bounds)]
    variance = statistics.variance(blocks) / count if count > 1 else 0.0
    return RunTime(statistics.fmean(means), variance)
