"""The loss curves for the report's charts, thinned so that a long run or a large matrix stays small."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise

from gpu_repro.model.enums import Mode
from gpu_repro.model.report import Curves, LossCurve
from gpu_repro.recording.run_folder import Recording, by_seed

BUDGET = 20_000  # numbers in the curves of a whole check
FEWEST_POINTS, MOST_POINTS = 8, 200
NO_GAP = -1.0  # for steps that cannot be compared. Any real gap is larger, so `max` prefers it.

Span = tuple[int, int]  # of steps, as a slice
Losses = Sequence[float | None]  # None for a step that has no loss


def loss_curves(runs: Mapping[Mode, Sequence[Recording]], case_count: int) -> Curves | None:
    """Return the thinned loss of every usable run. The more cases there are, the fewer points each gets."""
    losses: dict[tuple[Mode, int], list[Losses]] = {}
    for mode, recordings in runs.items():
        for seed, repeats in by_seed(recordings).items():
            for recording in repeats:
                if loss := _losses_of(recording):
                    losses.setdefault((mode, seed), []).append(loss)
    return thinned(losses, case_count)


def _losses_of(recording: Recording) -> Losses:
    """Return the first rank's loss at each step. A pool's workers are left out, as chance decides their steps."""
    if not recording.ok:
        return ()
    for process in recording.main_trainers:
        if process.has_loss and not process.pooled:
            series = process.series
            return [loss if has_loss else None for loss, has_loss in zip(series.loss, series.has_loss, strict=True)]
    return ()


def points_for(curve_count: int) -> int:
    """Return how many points a curve may have if the whole check has that many curves."""
    return min(max(BUDGET // curve_count, FEWEST_POINTS), 5 * MOST_POINTS)


def thinned(losses: Mapping[tuple[Mode, int], Sequence[Losses]], case_count: int) -> Curves | None:
    """Downsample the losses of each mode and seed, and the gaps between repeats.

    A point stands for a span of steps. It has their mean loss and their largest gap, so that no gap is lost.
    """
    if not losses:
        return None
    length = max(len(loss) for runs in losses.values() for loss in runs)
    count = min(length, MOST_POINTS, points_for(case_count * sum(map(len, losses.values()))))
    spans = list(pairwise(length * index // count for index in range(count + 1)))
    curves = Counter((*key, _means(loss, spans)) for key, runs in losses.items() for loss in runs)
    gaps: dict[str, list[float]] = {}
    for (mode, _), runs in losses.items():
        if len(runs) > 1:
            gaps[mode] = list(map(max, gaps.get(mode, [NO_GAP] * count), _gaps(runs, spans)))
    return Curves(
        steps=tuple(end for _, end in spans),
        losses=tuple(LossCurve(mode, seed, runs, values) for (mode, seed, values), runs in curves.items()),
        gaps={
            mode: tuple(None if gap == NO_GAP else _rounded(gap, 2) for gap in found) for mode, found in gaps.items()
        },
    )


def _means(loss: Losses, spans: Sequence[Span]) -> tuple[float | None, ...]:
    """Return the mean loss in each span, or None where there is none or it is not finite."""
    groups = ([value for value in loss[start:end] if value is not None] for start, end in spans)
    return tuple(_rounded(sum(group) / len(group), 5) if group else None for group in groups)


def _gaps(runs: Sequence[Losses], spans: Sequence[Span]) -> list[float]:
    """Return the largest difference between the runs in each span."""
    by_step = [_gap(values) for values in zip(*runs, strict=False)]
    return [max(by_step[start:end], default=NO_GAP) for start, end in spans]


def _gap(each_run: Losses) -> float:
    """Return the range of the runs' losses at one step: NO_GAP if a run has none, and infinity if one is not finite."""
    values = [value for value in each_run if value is not None]
    if len(values) < len(each_run):
        return NO_GAP
    return max(values) - min(values) if math.isfinite(sum(values)) else math.inf


def _rounded(value: float, digits: int) -> float | None:
    """Round to that many significant digits. Returns None if the result is not finite, which JSON cannot hold."""
    rounded = float(f"{value:.{digits}g}")
    return rounded if math.isfinite(rounded) else None
