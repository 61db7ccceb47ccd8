"""The loss curves, and the gap between the losses of runs with one seed."""

import math
from collections.abc import Iterator, Sequence

from gpu_repro.model.report import CaseReport, Curves, Report
from gpu_repro.report.blocks import Block, Cell, Chart, LinePlot, Name, Series, Table
from gpu_repro.report.formatting import spaced
from gpu_repro.util.text import plural

BARS = "▁▂▃▄▅▆▇█"
EQUAL, UNKNOWN = "·", "?"
SPARKLINE_WIDTH = 24


def loss_chart(report: Report, case: CaseReport) -> Iterator[Block]:
    """Yield a chart of the losses. Runs with the same losses share a line."""
    if (curves := case.curves) is None:
        return
    series = []
    for curve in curves.losses:
        seed = f"seed {curve.seed}, " if len(report.seeds) > 1 else ""
        label = f"{spaced(curve.mode)}, {seed}{plural(curve.runs, 'run')}"
        series.append(Series(curve.mode, label, list(zip(curves.steps, curve.values, strict=False))))
    title = f"Loss by step, in {plural(sum(curve.runs for curve in curves.losses), 'run')}"
    is_averaged = curves.steps and curves.steps[-1] > len(curves.steps)
    note = f"Averaged down to {len(curves.steps)} points." if is_averaged else ""
    yield Chart(title, [LinePlot(series, overlapping=True)], note)


def gap_chart(report: Report, case: CaseReport) -> Iterator[Block]:
    """Yield a chart of the gap in each mode whose losses diverge, with sparklines as its fallback."""
    if (curves := case.curves) is None:
        return
    diverged = [mode for mode, gaps in curves.gaps.items() if _positive(gaps)]
    if not diverged or not curves.steps:
        return
    series = [Series(mode, spaced(mode), list(zip(curves.steps, curves.gaps[mode], strict=False))) for mode in diverged]
    equal = [spaced(mode) for mode, gaps in curves.gaps.items() if set(gaps) == {0}]
    note = f"No gap: {', '.join(equal)}." if equal else ""
    title = "Loss gap between runs with one seed, by step"
    yield Chart(title, [LinePlot(series, is_log=True)], note, fallback=[_sparklines(curves, diverged)])


def _sparklines(curves: Curves, modes: Sequence[str]) -> Table:
    """Draw each mode's gaps in a table cell, all on one log scale."""
    sizes = [size for mode in modes for size in _positive(curves.gaps[mode])]
    low = math.log(min(sizes))
    high = max(math.log(max(sizes)), low + math.log(100))  # a gap that only doubles must not look as if it grew
    rows: list[list[Cell]] = []
    for mode in modes:
        gaps = curves.gaps[mode]
        size = f"{min(_positive(gaps)):.2g} to {max(_positive(gaps)):.2g}"
        rows.append([spaced(mode), Name(_sparkline(gaps, low, high)), size])
    return Table(["mode", f"loss gap over {curves.steps[-1]} steps, log scale", "size"], rows)


def _sparkline(gaps: Sequence[float | None], low: float, high: float) -> str:
    """Draw one bar for the largest gap in each stretch of steps. `low` and `high` are logarithms."""
    width = min(SPARKLINE_WIDTH, len(gaps))
    bars = ""
    for index in range(width):
        stretch = gaps[len(gaps) * index // width : len(gaps) * (index + 1) // width]
        if sizes := _positive(stretch):
            height = (math.log(max(sizes)) - low) / (high - low)
            bars += BARS[round(height * (len(BARS) - 1))]
        else:
            bars += UNKNOWN if None in stretch else EQUAL
    return bars


def _positive(values: Sequence[float | None]) -> list[float]:
    return [value for value in values if value is not None and value > 0]
