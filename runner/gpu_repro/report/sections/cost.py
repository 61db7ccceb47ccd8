"""What determinism costs in step time: for each mode, each switch, each op and each case."""

from collections.abc import Iterator, Sequence

from gpu_repro.model.enums import Agreement, Mode
from gpu_repro.model.report import CaseReport, Cost, ModeReport, Report
from gpu_repro.report.blocks import Block, Cell, Chart, Details, Interval, IntervalPlot, Name, Table
from gpu_repro.report.case_order import FEW_CASES, numbered
from gpu_repro.report.formatting import cost_text, milliseconds, spaced
from gpu_repro.util.text import plural

WIDEST_INTERVAL = 2  # its high end over its low end; beyond that, a figure would only mislead
MAX_CHARTED_CASES = 60


def chart(report: Report, case: CaseReport) -> Iterator[Block]:
    """Yield a chart of every cost that was measured in a case."""
    intervals = []
    for name, mode in case.modes.items():
        if cost := _conclusive_cost(mode):
            intervals.append(_in_percent(spaced(name), name, cost))
    for switch in case.switches:
        if switch.cost and not switch.inconclusive:
            intervals.append(_in_percent(switch.switch, None, switch.cost))
    if case.base and case.base.cost and not case.base.cost_inconclusive:
        intervals.append(_in_percent("against the base", None, case.base.cost))
    yield Chart("Cost in % of step time, with 95% intervals", [IntervalPlot(intervals, shows_zero=True)])


def switches(report: Report, case: CaseReport) -> Iterator[Block]:
    rows = [[one.switch, one.against, cost_text(one.cost, one.inconclusive)] for one in case.switches]
    yield Table(["switch", "against", "cost"], rows)


def op_times(report: Report, case: CaseReport) -> Iterator[Block]:
    modes = list(dict.fromkeys(mode for op in case.op_times for mode in op.ms))
    rows: list[list[Cell]] = [[Name(op.op), *(milliseconds(op.ms.get(mode)) for mode in modes)] for op in case.op_times]
    yield Table(["op, time per step", *map(spaced, modes)], rows)


def chart_of_matrix(report: Report) -> Iterator[Block]:
    """Yield a chart of what each case's recipe costs, the most expensive first."""
    intervals = []
    for number, case in numbered(report):
        if cost := _conclusive_cost(recipe_mode(case)):
            intervals.append(_in_percent(f"{number}: {case.name}", _recipe_mode_name(case), cost))
    intervals.sort(key=lambda interval: -interval.centre)
    shown = intervals[:MAX_CHARTED_CASES]
    note = f"The {len(shown)} most expensive of {len(intervals)}." if len(shown) < len(intervals) else ""
    title = "Cost of each case's recipe in % of step time, with 95% intervals"
    figure = Chart(title, [IntervalPlot(shown, shows_zero=True)], note)
    yield Details("The cost in each case", [figure], is_open=len(report.cases) <= FEW_CASES)


def range_over_cases(report: Report, cases: Sequence[CaseReport]) -> list[str]:
    """Give the lowest and highest cost, if there are too many cases to see them at a glance."""
    costs = [_conclusive_cost(recipe_mode(case)) for case in cases]
    extra = [cost.ratio - 1 for cost in costs if cost]
    if len(report.cases) <= FEW_CASES or not extra:
        return []
    return [f"Determinism costs from {min(extra):+.0%} to {max(extra):+.0%}, in {plural(len(extra), 'timed case')}."]


def recipe_mode(case: CaseReport) -> ModeReport | None:
    """Return the mode whose cost is what determinism costs this case. One whose runs diverge buys nothing."""
    mode = case.modes.get(_recipe_mode_name(case))
    return mode if mode and mode.agreement != Agreement.DIVERGED else None


def short_cost(mode: ModeReport) -> str:
    """Write a mode's cost, or "inconclusive" without the reason."""
    if cost := _conclusive_cost(mode):
        return str(cost)
    return str(Agreement.INCONCLUSIVE) if mode.inconclusive or mode.cost else ""


def _recipe_mode_name(case: CaseReport) -> str:
    return case.recipe.mode if case.recipe else Mode.DETERMINISTIC


def _conclusive_cost(mode: ModeReport | None) -> Cost | None:
    """Return a mode's cost if it can be trusted. Reports from before `speed` gave one however wide its interval."""
    if mode is None or mode.cost is None or mode.inconclusive:
        return None
    is_too_wide = mode.speed is None and mode.cost.high > WIDEST_INTERVAL * mode.cost.low
    return None if is_too_wide else mode.cost


def _in_percent(label: str, mode: str | None, cost: Cost) -> Interval:
    return Interval(label, mode, 100 * (cost.ratio - 1), 100 * (cost.low - 1), 100 * (cost.high - 1))
