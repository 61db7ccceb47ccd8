"""Estimate step times from processes that switch between the settings.

Each round has a block of steps for every setting, in a random order. A ratio within one round is free of the process's
own luck and of slow drift, so each round counts as one observation.
"""

import itertools
import math
import statistics
from collections.abc import Iterator, Sequence

from gpu_repro.probe.protocol.timing import Schedule
from gpu_repro.recording.process_record import StepSeries
from gpu_repro.recording.run_folder import Recording
from gpu_repro.timing.step_times import cycle_length, phases_of, without_stalls
from gpu_repro.timing.timings import TOO_FEW_TIMED, TimedSteps, Timings
from gpu_repro.util.student_t import t_critical

FEWEST_ROUNDS = 3
LARGEST_FIRST_EXCESS = 0.05
TRIMMED = 0.15  # of the rounds at each end
# Rounds do not show what differs from one process to the next, such as where a setting's buffers happen to lie.
WIDENING, SMALLEST_MARGIN = 1.15, 0.005

Round = dict[str, float]  # the logarithm of each setting's step time


def estimate(recordings: Sequence[Recording]) -> Timings:
    """Time every setting of these runs' schedules. The first one is the baseline for the others' step times."""
    by_run: list[list[Round]] = []
    steps: dict[str, list[TimedSteps]] = {}
    for recording in recordings:
        if (schedule := recording.run.schedule) and recording.ok and recording.has_steps:
            times = typical_times(recording.trainer.series, schedule, recording.on_gpu)
            by_run.append(list(_rounds(times, schedule)))
            for setting in schedule.settings:
                own = [step for step in times if schedule.setting_at(step) == setting]
                steps.setdefault(setting.name, []).append(TimedSteps(recording, own))
    rounds = [one for found in by_run for one in found]
    if len(rounds) < FEWEST_ROUNDS:
        return Timings(why_untimed=TOO_FEW_TIMED) if by_run else Timings()
    first, *_ = names = list(steps)
    level = _trimmed([one[first] for one in rounds])[0]
    margins = {frozenset(pair): _margin(by_run, *pair) for pair in itertools.combinations(names, 2)}
    return Timings(
        ms={name: math.exp(level + _trimmed([one[name] - one[first] for one in rounds])[0]) for name in names},
        margins=margins | {frozenset([name]): _margin(by_run, name) for name in names},
        steps=steps,
    )


def typical_times(series: StepSeries, schedule: Schedule, on_gpu: bool) -> dict[int, float]:
    """Return the milliseconds of each timed step, scaled as if it were an average one of its cycle.

    Stalls are left out. So are steps that follow an evaluation or a checkpoint, unless that takes too many rounds away,
    as when one falls in every round.
    """
    times = {step: series.milliseconds[step] for step in _usable_steps(series.milliseconds, schedule, on_gpu)}
    plain = {step: ms for step, ms in times.items() if not series.aside[step]}
    with_all, without = (len(list(_rounds(steps, schedule))) for steps in (times, plain))
    if without >= max(with_all / 3, FEWEST_ROUNDS):
        times = plain
    shape: dict[int, float] = {}
    for setting in schedule.settings:
        own = [step for step in times if schedule.setting_at(step) == setting]
        level = statistics.geometric_mean(times[step] for step in own) if own else 1.0
        shape |= {step: times[step] / level for step in own}
    shape = dict(sorted(shape.items()))
    phases = [without_stalls(phase, shape) for phase in phases_of(list(shape), cycle_length(shape))]
    weights = [statistics.fmean(shape[step] for step in phase) for phase in phases]
    scaled = {
        step: times[step] * statistics.fmean(weights) / weight
        for phase, weight in zip(phases, weights, strict=True)
        for step in phase
    }
    return dict(sorted(scaled.items()))


def _usable_steps(times: Sequence[float], schedule: Schedule, on_gpu: bool) -> list[int]:
    """On a GPU, a block's first step counts only if such steps are like the others, as where the CPU bounds a step.

    A setting's very first step never counts, as it may load and choose kernels.
    """
    blocks = [schedule.steps_of(block) for block in range(len(schedule.order))]
    blocks = [steps for steps in blocks if steps[-1] < len(times) and all(times[step] > 0 for step in steps)]
    ratios = [math.log(times[first] / statistics.median(times[step] for step in rest)) for first, *rest in blocks]
    excess, margin = _trimmed(ratios) if ratios else (0, 0)
    are_alike = not on_gpu or abs(excess) < min(margin, LARGEST_FIRST_EXCESS)
    return [step for own in blocks for step in (own if are_alike and own[0] >= schedule.second_round else own[1:])]


def _rounds(times: dict[int, float], schedule: Schedule) -> Iterator[Round]:
    """Yield the rounds in which every setting has a timed step. With the shortest blocks, each step makes a round."""
    count = len(schedule.settings)
    parts = [slice(0, 1), slice(1, 2)] if schedule.length == 2 else [slice(None)]
    for first_block, part in itertools.product(range(0, len(schedule.order), count), parts):
        found: Round = {}
        for block in range(first_block, first_block + count):
            if own := [times[step] for step in schedule.steps_of(block)[part] if step in times]:
                found[schedule.settings[schedule.order[block]].name] = math.log(statistics.median(own))
        if len(found) == count:
            yield found


def _margin(by_run: Sequence[Sequence[Round]], setting: str, baseline: str | None = None) -> float:
    values = [[one[setting] - (one[baseline] if baseline else 0) for one in rounds] for rounds in by_run if rounds]
    margin = WIDENING * _trimmed([value for found in values for value in found])[1]
    if len(values) > 1:  # processes may differ by more than their rounds explain
        means = [_trimmed(found)[0] for found in values]
        margin = max(margin, 2 * statistics.stdev(means) / math.sqrt(len(means)))
    return math.hypot(margin, SMALLEST_MARGIN)


def _trimmed(values: Sequence[float]) -> tuple[float, float]:
    """Return the trimmed mean, and half its 95% interval by the method of Tukey and McLaughlin."""
    ordered, cut = sorted(values), int(TRIMMED * len(values))
    kept = ordered[cut : len(ordered) - cut]
    if len(kept) < 2:
        return kept[0], math.inf
    winsorized = [min(max(value, kept[0]), kept[-1]) for value in ordered]
    variance = statistics.variance(winsorized) * (len(ordered) - 1) / (len(kept) * (len(kept) - 1))
    return statistics.fmean(kept), t_critical(len(kept) - 1) * math.sqrt(variance)
