"""The loss curves for the report's pictures, thinned so that a long run or a large matrix stays small."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from gpu_repro.checks.evidence import Evidence
from gpu_repro.compare.agreement import by_seed
from gpu_repro.model.report import CaseReport, Curves, LossCurve
from gpu_repro.recording.failure import trouble_with
from gpu_repro.recording.run_folder import Recording

BUDGET = 20_000  # numbers in the curves of a whole check
FEWEST_POINTS, MOST_POINTS = 8, 200

Span = tuple[int, int]


def with_curves(case: CaseReport, evidence: Evidence, case_count: int) -> CaseReport:
    losses = {
        (mode, seed): found
        for mode, results in evidence.runs_with_lean.items()
        for seed, repeats in by_seed(results).items()
        if (found := [loss for result in repeats if (loss := _loss(result))])
    }
    samples = case.gpu_samples[:: math.ceil(len(case.gpu_samples) / _points(case_count * 20)) or 1]
    return replace(case, curves=thinned(losses, case_count), gpu_samples=samples)


def _loss(result: Recording) -> Sequence[float]:
    """Of the first rank. Which steps a pool's worker takes is a matter of chance."""
    processes = [] if trouble_with(result) else result.leaders
    return next((process.curves.loss for process in processes if process.has_loss and not process.pooled), ())


def _points(curve_count: int) -> int:
    return min(max(BUDGET // curve_count, FEWEST_POINTS), 5 * MOST_POINTS)


def thinned(losses: dict[tuple[str, int], list[Sequence[float]]], case_count: int) -> Curves | None:
    """A point stands for a span of steps: their mean loss, and their largest gap, so that no gap is lost."""
    if not losses:
        return None
    length = max(len(loss) for runs in losses.values() for loss in runs)
    count = min(length, MOST_POINTS, _points(case_count * sum(map(len, losses.values()))))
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


def _means(loss: Sequence[float], spans: Sequence[Span]) -> tuple[float | None, ...]:
    return tuple(_short(sum(part) / len(part), 5) if (part := loss[start:end]) else None for start, end in spans)


def _gaps(runs: Sequence[Sequence[float]], spans: Sequence[Span]) -> list[float]:
    """-1 for a span that a run does not reach, and infinity where a loss is not finite."""
    by_step = [_gap(values) for values in zip(*runs, strict=False)]
    return [max(by_step[start:end], default=-1.0) for start, end in spans]


def _gap(values: Sequence[float]) -> float:
    return max(values) - min(values) if math.isfinite(sum(values)) else math.inf


def _short(value: float, digits: int) -> float | None:
    rounded = float(f"{value:.{digits}g}")
    return rounded if math.isfinite(rounded) else None
