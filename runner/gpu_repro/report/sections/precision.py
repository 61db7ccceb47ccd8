"""What each precision in a matrix gained in speed and memory over the widest one."""

import math
from collections.abc import Iterator, Sequence

from gpu_repro.model.enums import Agreement, Mode
from gpu_repro.model.report import CaseReport, ModeReport, Report
from gpu_repro.report.blocks import Block, Cell, Details, Name, Priority, Table
from gpu_repro.report.case_order import FEW_CASES
from gpu_repro.report.formatting import memory
from gpu_repro.report.sections.scope import machine

BITS = {"float64": 64, "float32": 32, "tf32": 19, "bfloat16": 16, "float16": 16}


def gains(report: Report) -> Iterator[Block]:
    """Yield a row for each case that has a counterpart in a wider precision."""
    rows: list[list[Cell]] = [
        [Name(case.name), f"{case.precision} over {wide.precision}", _speed_cell(case, wide), _memory_cell(case, wide)]
        for case, wide in _with_widest_counterpart(report.cases)
    ]
    table = Table(["case", "precision", "speed as written", "peak memory"], rows, 2, Priority.HIGH)
    yield Details("What each precision gained", [table], is_open=len(rows) <= FEW_CASES, priority=Priority.HIGH)


def speedup(narrow: ModeReport | None, wide: ModeReport | None) -> tuple[float, float, float] | None:
    """Return how many times faster `narrow` is, and the ends of the 95% interval. None if either has no timing."""
    narrow_time, wide_time = _log_step_time(narrow), _log_step_time(wide)
    if narrow_time is None or wide_time is None:
        return None
    difference = wide_time[0] - narrow_time[0]
    margin = math.hypot(narrow_time[1], wide_time[1])  # the two were timed apart, so their errors are independent
    return math.exp(difference), math.exp(difference - margin), math.exp(difference + margin)


def _log_step_time(mode: ModeReport | None) -> tuple[float, float] | None:
    """Return the logarithm of the step time, and half the width of its interval on that scale."""
    if mode is None or mode.speed is None or mode.step_ms is None or mode.inconclusive:
        return None
    times = (mode.step_ms, mode.speed.step_ms_low, mode.speed.step_ms_high)
    if not all(1e-9 < time < 1e12 for time in times):
        return None
    centre, low, high = map(math.log, times)
    return centre, (high - low) / 2


def _with_widest_counterpart(cases: Sequence[CaseReport]) -> Iterator[tuple[CaseReport, CaseReport]]:
    """Pair each case with the widest of those that differ from it in one matrix key, if that is wider."""
    known = [case for case in cases if case.precision in BITS]
    widest: dict[object, CaseReport] = {}
    for case in known:
        for group in _groups(case):
            widest[group] = max(widest.get(group, case), case, key=_bits)
    for case in known:
        counterpart = max((widest[group] for group in _groups(case)), key=_bits, default=case)
        if _bits(counterpart) > _bits(case):
            yield case, counterpart


def _groups(case: CaseReport) -> Iterator[object]:
    """Yield, for each matrix key, a value that is equal for all cases that differ only in that key."""
    for key, value in case.values.items():
        yield key, frozenset(case.values.items()) - {(key, value)}


def _bits(case: CaseReport) -> int:
    return BITS[case.precision or ""]


def _speed_cell(case: CaseReport, wide: CaseReport) -> str:
    """Write the speedup as written. Timings from two machines say nothing about precision."""
    estimate = speedup(case.modes.get(Mode.AS_WRITTEN), wide.modes.get(Mode.AS_WRITTEN))
    if estimate is None:
        return Agreement.INCONCLUSIVE
    if machine(case) != machine(wide):
        return f"{Agreement.INCONCLUSIVE}: another GPU or library version"
    ratio, low, high = estimate
    return f"{ratio:.2f}x ({low:.2f} to {high:.2f})"


def _memory_cell(case: CaseReport, wide: CaseReport) -> str:
    peak, wide_peak = _peak_memory(case), _peak_memory(wide)
    return f"{memory(peak)} ({peak / wide_peak - 1:+.0%})" if peak and wide_peak else ""


def _peak_memory(case: CaseReport) -> int | None:
    mode = case.modes.get(Mode.AS_WRITTEN)
    return mode.speed.peak_memory_bytes if mode and mode.speed else None
