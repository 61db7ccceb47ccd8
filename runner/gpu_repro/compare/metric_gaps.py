"""Measure how far a metric differs between runs, and whether a tolerance covers that."""

import bisect
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from gpu_repro.model.report import MetricReport
from gpu_repro.recording.run_folder import Recording, by_seed
from gpu_repro.spec.model import LOSS, Spec, Tolerance


@dataclass(frozen=True)
class Spread:
    """How far one metric differs between the repeats of one seed."""

    delta: float  # infinite if the runs differ in whether it is finite
    finite: bool
    covered: bool
    last_values: tuple[float, ...]
    step: int


def metric_names(spec: Spec, recordings: Sequence[Recording]) -> list[str]:
    """Return the names of the metrics that every run must have: the loss if we saw one, and the declared ones."""
    declared = [metric.name for metric in spec.metrics]
    has_loss = all(any(process.has_loss for process in recording.trainers) for recording in recordings)
    return [*([LOSS] if has_loss and LOSS not in declared else []), *declared]


def tolerance_for(spec: Spec, name: str) -> Tolerance:
    return spec.tolerance.get(name) or spec.bare_tolerance or Tolerance()


def step_of(recording: Recording, name: str) -> int:
    """Return how many steps were done when the run wrote this metric."""
    if (reading := recording.reading(name)) is None:
        return recording.step_count
    if (offset := reading.log_offset) is not None:
        return recording.steps_where(lambda process: bisect.bisect_left(process.series.log_size, offset))
    return recording.steps_at(reading.written or 0)


def _metric_curves(recording: Recording, name: str) -> list[Sequence[float]] | None:
    """Return a metric's values in a run, or None if it has none. The probe's loss has a curve for each rank."""
    if (reading := recording.reading(name)) is None:
        if name != LOSS:
            return None
        curves = [(process.pooled, process.series.losses()) for process in recording.trainers if process.has_loss]
        pooled = [value for is_pooled, loss in curves if is_pooled for value in loss]
        pooled.sort(key=lambda value: (math.isnan(value), value))  # chance decides which worker gets which task
        return [*(loss for is_pooled, loss in curves if not is_pooled), *([pooled] if pooled else [])]
    return None if reading.value is None else list(reading.curves or [[reading.value]])


def spread_of(name: str, repeats: Sequence[Recording], tolerance: Tolerance) -> Spread | None:
    """Measure a metric's largest difference between repeats. Returns None if a run lacks the metric."""
    series = [found for recording in repeats if (found := _metric_curves(recording, name))]
    if len(series) < len(repeats):
        return None
    delta, finite, covered = 0.0, True, True
    for curves in zip(*series, strict=False):
        for values in zip(*curves, strict=False):
            if all(map(math.isfinite, values)):
                low, high = min(values), max(values)
                delta, covered = max(delta, high - low), covered and tolerance.covers(low, high)
            else:
                finite = False
                delta = delta if len(set(map(repr, values))) == 1 else math.inf
    step = min(step_of(recording, name) for recording in repeats)
    if repeats[0].reading(name) is None:
        return Spread(delta, finite, covered and finite, tuple(curves[0][-1] for curves in series), step)
    equally_long = len({tuple(map(len, curves)) for curves in series}) == 1
    return Spread(delta, finite, covered and finite and equally_long, tuple(curves[-1][-1] for curves in series), step)


def summarise(spreads: Sequence[Spread]) -> MetricReport:
    """Combine a metric's spreads, one for each seed, into its entry in the report."""
    delta = max(spread.delta for spread in spreads)
    finite = all(math.isfinite(value) for spread in spreads for value in spread.last_values)
    means = [statistics.mean(spread.last_values) for spread in spreads] if finite else []
    return MetricReport(
        max_delta=delta if math.isfinite(delta) else None,
        seed_mean=statistics.mean(means) if means else None,
        seed_std=statistics.stdev(means) if len(means) > 1 else None,
        step=min(spread.step for spread in spreads),
    )


def last_values(name: str, recordings: Sequence[Recording]) -> list[Sequence[float]]:
    """Return a metric's last value in each run, grouped by seed. Empty if a run lacks the metric."""
    spreads = [spread_of(name, repeats, Tolerance()) for repeats in by_seed(recordings).values()]
    return [spread.last_values for spread in spreads if spread] if all(spreads) else []
