"""What each precision of a matrix gained over the widest one."""

import math
from collections.abc import Iterator, Sequence

from gpu_repro.model.enums import Agreement, Mode
from gpu_repro.model.report import CaseReport
from gpu_repro.report import wording
from gpu_repro.report.tables import Cell, Name, Table, table

BITS = {"float64": 64, "float32": 32, "tf32": 19, "bfloat16": 16, "float16": 16}


def gains(cases: Sequence[CaseReport]) -> Table | None:
    rows: list[list[Cell]] = [
        [Name(case.name), f"{case.precision} over {widest.precision}", _speed(case, widest), _memory(case, widest)]
        for case, widest in _pairs(cases)
    ]
    return table(["case", "precision", "speed as written", "peak memory"], rows, labels=2)


def _pairs(cases: Sequence[CaseReport]) -> Iterator[tuple[CaseReport, CaseReport]]:
    """Each case, with the widest of those that differ from it in one key."""
    groups: dict[object, list[CaseReport]] = {}
    known = [case for case in cases if case.precision in BITS]
    for case in known:
        for neighbours in _neighbourhoods(case):
            groups.setdefault(neighbours, []).append(case)
    widest = {neighbours: max(group, key=_bits) for neighbours, group in groups.items()}
    for case in known:
        other = max((widest[neighbours] for neighbours in _neighbourhoods(case)), key=_bits, default=case)
        if _bits(other) > _bits(case):
            yield case, other


def _neighbourhoods(case: CaseReport) -> Iterator[object]:
    return ((key, frozenset(item for item in case.values.items() if item[0] != key)) for key in case.values)


def _bits(case: CaseReport) -> int:
    return BITS[case.precision or ""]


def _log_time(case: CaseReport) -> tuple[float, float] | None:
    """The logarithm of its step time as written, and half the width of its interval."""
    mode = case.modes.get(Mode.AS_WRITTEN)
    if mode is None or mode.speed is None or mode.step_ms is None or mode.inconclusive:
        return None
    times = (mode.step_ms, mode.speed.step_ms_low, mode.speed.step_ms_high)
    if not all(1e-9 < time < 1e12 for time in times):
        return None
    centre, low, high = map(math.log, times)
    return centre, (high - low) / 2


def _speed(case: CaseReport, widest: CaseReport) -> str:
    narrow, wide = _log_time(case), _log_time(widest)
    if narrow is None or wide is None:
        return Agreement.INCONCLUSIVE
    if wording.machine(case) != wording.machine(widest):
        return f"{Agreement.INCONCLUSIVE}: another GPU or library version"
    margin = math.hypot(narrow[1], wide[1])  # the two were timed apart, so their errors are independent
    ratio, low, high = (math.exp(wide[0] - narrow[0] + side * margin) for side in (0, -1, 1))
    return f"{ratio:.2f}x ({low:.2f} to {high:.2f})"


def _memory(case: CaseReport, widest: CaseReport) -> str:
    speeds = (mode.speed if (mode := one.modes.get(Mode.AS_WRITTEN)) else None for one in (case, widest))
    narrow, wide = (speed.peak_memory_bytes if speed else None for speed in speeds)
    return f"{wording.memory(narrow)} ({narrow / wide - 1:+.0%})" if narrow and wide else ""
