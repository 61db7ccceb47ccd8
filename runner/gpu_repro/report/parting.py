"""Where the runs part, in the space of a table cell: a comment can hold no picture."""

import math
from collections.abc import Sequence

from gpu_repro.model.report import CaseReport
from gpu_repro.report import wording
from gpu_repro.report.tables import Cell, Name, Table, table

BARS = "▁▂▃▄▅▆▇█"
EQUAL, UNKNOWN = "·", "?"
WIDTH = 24


def gaps(case: CaseReport) -> Table | None:
    """One row for each mode whose losses differ, all on one scale."""
    if case.curves is None or not case.curves.steps:
        return None
    parted = {mode: sizes for mode, found in case.curves.gaps.items() if (sizes := positive(found))}
    if not parted:
        return None
    low, high = math.log(min(map(min, parted.values()))), math.log(max(map(max, parted.values())))
    high = max(high, low + math.log(100))  # a gap that only doubles must not look as if it grew
    rows: list[list[Cell]] = [
        [
            wording.mode_name(mode),
            Name(_bars(case.curves.gaps[mode], low, high)),
            f"{min(sizes):.2g} to {max(sizes):.2g}",
        ]
        for mode, sizes in parted.items()
    ]
    return table(["mode", f"loss gap over {case.curves.steps[-1]} steps, log scale", "size"], rows)


def positive(values: Sequence[float | None]) -> list[float]:
    return [value for value in values if value is not None and value > 0]


def _bars(values: Sequence[float | None], low: float, high: float) -> str:
    count, bars = min(WIDTH, len(values)), ""
    for index in range(count):
        part = values[len(values) * index // count : len(values) * (index + 1) // count]
        if sizes := positive(part):
            height = (math.log(max(sizes)) - low) / (high - low)
            bars += BARS[round(height * (len(BARS) - 1))]
        else:
            bars += UNKNOWN if None in part else EQUAL
    return bars
