"""The loss curves for the report's pictures, thinned so that a long run or a large matrix stays small."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise

from gpu_repro.model.enums import Mode
from gpu_repro.model.report import Curves, LossCurve
from gpu_repro.recording.run_folder import Recording, by_seed

BUDGET = 20_000  # numbers in the curves of a whole check
FEWEST_POINTS, MOST_POINTS = 8, 200

Span = tuple[int, int]
Losses = Sequence[float | None]  # None for a step that has no loss


def loss_curves(runs: Mapping[Mode, Sequence[Recording]], case_count: int) -> Curves | None:
    """The thinned loss of every usable run. The more cases there are, the fewer points each gets."""
    losses = {
        (mode, seed): found
        for mode, recordings in runs.items()
        for seed, repeats in by_seed(recordings).items()
        if (found := [loss for recording in repeats if (loss := _loss(recording))])
    }
    return thinned(losses, case_count)


def _loss(recording: Recording) -> Losses:
    """Of the first rank. Which steps a pool's worker takes is a matter of chance."""
    processes = [] if not recording.ok else recording.main_trainers
    for process in processes:
        if process.has_loss and not process.pooled:
            return [
                loss if has else None for loss, has in zip(process.series.loss, process.series.has_loss, strict=True)
            ]
    return ()


def points_for(curve_count: int) -> int:
    return min(max(BUDGET // curve_count, FEWEST_POINTS), 5 * MOST_POINTS)


def thinned(losses: Mapping[tuple[Mode, int], Sequence[Losses]], case_count: int) -> Curves | None:
    """A point stands for a span of steps: their mean loss, and their largest gap, so that no gap is lost."""
    if not losses:
        return None
    length = max(len(loss) for runs in losses.values() for loss in runs)
    count = min(length, MOST_POINTS, points_for(case_count * sum(map(len, losses.values()))))
    spans = list(pairwise(length * index // count for index in range(count + 1)))
    curves = Counter((*key, _means(loss, spans)) for key, runs in losses.items() for loss in runs)
    gaps: dict[str, list[float]] = {}
    for (mode, _), runs in losses.items():
        if len(runs) > 1:
            gaps[mode] = list(map(max, gaps.get(mode, [-1.0] * count), _gaps(runs, spans)))
    return Curves(
        steps=tuple(end for _, end in spans),
        losses=tuple(LossCurve(mode, seed, runs, values) for (mode, seed, values), runs in curves.items()),
        gaps={mode: tuple(None if gap < 0 else _short(gap, 2) for gap in found) for mode, found in gaps.items()},
    )


def _means(loss: Losses, spans: Sequence[Span]) -> tuple[float | None, ...]:
    parts = ([value for value in loss[start:end] if value is not None] for start, end in spans)
    return tuple(_short(sum(part) / len(part), 5) if part else None for part in parts)


def _gaps(runs: Sequence[Losses], spans: Sequence[Span]) -> list[float]:
    """-1 for a span that a run does not reach or has no loss in, and infinity where a loss is not finite."""
    by_step = [_gap(values) for values in zip(*runs, strict=False)]
    return [max(by_step[start:end], default=-1.0) for start, end in spans]


def _gap(each_run: Losses) -> float:
    values = [value for value in each_run if value is not None]
    if len(values) < len(each_run):
        return -1.0
    return max(values) - min(values) if math.isfinite(sum(values)) else math.inf


def _short(value: float, digits: int) -> float | None:
    rounded = float(f"{value:.{digits}g}")
    return rounded if math.isfinite(rounded) else None
