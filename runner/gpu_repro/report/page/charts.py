"""The pictures. Each is None where the report holds nothing to draw."""

from collections.abc import Callable, Iterable, Sequence

from gpu_repro.model.report import CaseReport, Cost, GpuSample
from gpu_repro.report import parting, wording
from gpu_repro.report.page import plot
from gpu_repro.report.page.plot import Row, Series
from gpu_repro.report.page.tags import Content, Markup, box, tag
from gpu_repro.report.tables import MAX_METRICS, Numbered
from gpu_repro.util.text import plural

STYLES = {"as-written": "written", "deterministic": "strict", "lean": "lean"}
MAX_BARS = 60


def of_case(case: CaseReport) -> Markup | None:
    power = _card(case, "Power in watts", lambda sample: sample.watts)
    clock = _card(case, "SM clock in MHz", lambda sample: sample.sm_mhz)
    return box("div.charts", _gaps(case), _losses(case), _costs(case), _seeds(case), power, clock)


def _style(mode: str) -> str:
    return STYLES.get(mode, "other")


def _figure(title: str, picture: Content, modes: Iterable[str] = (), note: str = "") -> Markup | None:
    keys = [tag(f"span.key.{_style(mode)}", wording.mode_name(mode)) for mode in dict.fromkeys(modes)]
    return tag("figure", tag("figcaption", title), picture, box("p.legend", keys, note)) if picture else None


def _losses(case: CaseReport) -> Markup | None:
    if (curves := case.curves) is None:
        return None
    series = [
        Series(
            _style(curve.mode),
            f"{wording.mode_name(curve.mode)}, seed {curve.seed}, {plural(curve.runs, 'run')}",
            list(zip(curves.steps, curve.values, strict=False)),
        )
        for curve in curves.losses
    ]
    title = f"Loss by step, in {plural(sum(curve.runs for curve in curves.losses), 'run')}"
    is_thinned = curves.steps and curves.steps[-1] > len(curves.steps)
    note = f"Averaged down to {len(curves.steps)} points." if is_thinned else ""
    return _figure(title, box("div.under", plot.lines(series, title)), (curve.mode for curve in curves.losses), note)


def _gaps(case: CaseReport) -> Markup | None:
    if (curves := case.curves) is None:
        return None
    parted = {mode: gaps for mode, gaps in curves.gaps.items() if parting.positive(gaps)}
    series = [
        Series(_style(mode), wording.mode_name(mode), list(zip(curves.steps, gaps, strict=False)))
        for mode, gaps in parted.items()
    ]
    equal = [wording.mode_name(mode) for mode, gaps in curves.gaps.items() if set(gaps) == {0}]
    title = "Loss gap between runs with one seed, by step"
    note = f"No gap: {', '.join(equal)}." if equal else ""
    return _figure(title, plot.lines(series, title, is_log=True), parted, note)


def _percent(label: str, style: str, cost: Cost) -> Row:
    return Row(label, style, 100 * (cost.ratio - 1), (100 * (cost.low - 1), 100 * (cost.high - 1)))


def _costs(case: CaseReport) -> Markup | None:
    costs = {name: cost for name, mode in case.modes.items() if (cost := wording.known_cost(mode))}
    rows = [_percent(wording.mode_name(name), _style(name), cost) for name, cost in costs.items()]
    rows += [_percent(one.switch, "other", one.cost) for one in case.switches if one.cost and not one.inconclusive]
    if case.base and case.base.cost and not case.base.cost_inconclusive:
        rows.append(_percent("against the base", "other", case.base.cost))
    title = "Cost in % of step time, with 95% intervals"
    return _figure(title, plot.intervals(rows, title, zero=True, left=150 if case.switches else 110))


def costs_of(cases: Sequence[Numbered]) -> Markup | None:
    """The dearest first."""
    rows = [
        _percent(f"{number}: {case.name}", _style(case.recipe.mode if case.recipe else "deterministic"), cost)
        for number, case in cases
        if (mode := wording.priced(case)) and (cost := wording.known_cost(mode))
    ]
    rows.sort(key=lambda row: -(row.centre or 0))
    title = "Cost of each case's recipe in % of step time, with 95% intervals"
    note = f"The dearest {MAX_BARS} of {len(rows)}." if len(rows) > MAX_BARS else ""
    return box("div.charts", _figure(title, plot.intervals(rows[:MAX_BARS], title, zero=True, left=250), note=note))


def _seeds(case: CaseReport) -> Markup | None:
    if (seeds := case.over_seeds) is None:
        return None
    pictures = []
    for name, spread in list(seeds.metrics.items())[:MAX_METRICS]:
        rows = [
            Row(
                name,
                _style(seeds.mode),
                spread.mean,
                (spread.mean - spread.std, spread.mean + spread.std),
                spread.values,
            )
        ]
        if spread.run_std:
            rows.append(
                Row("run to run", "written", spread.mean, (spread.mean - spread.run_std, spread.mean + spread.run_std))
            )
        pictures.append(plot.intervals(rows, f"{name} over seeds"))
    note = "A dot is a seed. A band is one standard deviation each way."
    return _figure("Spread over seeds", list(filter(None, pictures)), note=note)


def _card(case: CaseReport, what: str, read: Callable[[GpuSample], float | None]) -> Markup | None:
    """Dots, because the modes take turns and a line would cross the others' time."""
    sampled = {sample.mode for sample in case.gpu_samples}
    points: dict[str, list[plot.Point]] = {mode: [] for mode in case.modes if mode in sampled}
    for sample in case.gpu_samples:
        points.setdefault(sample.mode, []).append((sample.seconds, read(sample)))
    series = [Series(_style(mode), wording.mode_name(mode), found) for mode, found in points.items()]
    return _figure(f"{what}, by second", plot.lines(series, what, joined=False), points)
