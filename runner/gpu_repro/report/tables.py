"""The tables that every rendering shares."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpu_repro.model.report import CaseReport, ModeReport, Speed, Telemetry
from gpu_repro.report import wording
from gpu_repro.util.text import shorten

Numbered = tuple[int, CaseReport]
ICONS = {"pass": "✅", "fail": "❌", "error": "⚠️"}
MAX_METRICS = 4  # columns; a project may log dozens


@dataclass(frozen=True)
class Name:
    """A name from the user's project, set as code where a format can."""

    text: str
    after: str = ""


Cell = str | Name


@dataclass(frozen=True)
class Table:
    header: Sequence[Cell]
    rows: Sequence[Sequence[Cell]]


def table(header: Sequence[Cell], rows: Sequence[Sequence[Cell]], labels: int = 1) -> Table | None:
    """Without its empty columns. None if nothing is left but the first `labels` of them."""
    kept = [index for index in range(len(header)) if index < labels or any(row[index] for row in rows)]
    if len(kept) == labels:
        return None
    return Table([header[index] for index in kept], [[row[index] for index in kept] for row in rows])


def modes(case: CaseReport) -> Table | None:
    if all(mode.agreement == "error" for mode in case.modes.values()):
        return None
    metrics, rows, reasons = _metric_columns(case), [], set()
    for name, mode in case.modes.items():
        is_new = mode.inconclusive and mode.inconclusive not in reasons
        reasons.add(mode.inconclusive)
        cost = wording.cost_text(None, mode.inconclusive) if is_new else wording.short_cost(mode)
        deltas = [_delta(mode, metric) for metric in metrics]
        rows.append(
            [*map(wording.mode_name, (name, mode.agreement)), *deltas, wording.milliseconds(mode.step_ms), cost]
        )
    return table(["mode", "agreement", *(Name(name, " run to run") for name in metrics), "step time", "cost"], rows)


def _metric_columns(case: CaseReport) -> list[str]:
    """Of too many, those that moved come first."""
    names = wording.metric_names(case)
    if len(names) <= MAX_METRICS:
        return names
    moved = {name for mode in case.modes.values() for name, metric in mode.metrics.items() if metric.max_delta != 0}
    return sorted(names, key=lambda name: name not in moved)[:MAX_METRICS]


def _delta(mode: ModeReport, metric: str) -> str:
    if metric not in mode.metrics:
        return ""
    delta = mode.metrics[metric].max_delta
    return "not finite" if delta is None else f"{delta:.2g}"


def all_metrics(case: CaseReport) -> Table | None:
    """For when the table of modes has no room for them."""
    if len(names := wording.metric_names(case)) <= MAX_METRICS:
        return None
    rows: list[list[Cell]] = [[Name(name), *(_delta(mode, name) for mode in case.modes.values())] for name in names]
    return table(["run to run", *map(wording.mode_name, case.modes)], rows)


def cases(listed: Sequence[Numbered], name_length: int = 300, icons: bool = True) -> Table | None:
    names = list(dict.fromkeys(name for _, case in listed for name in case.modes))
    rows: list[list[Cell]] = [
        [
            str(number),
            Name(shorten(case.name, name_length)),
            f"{ICONS[case.verdict]} {case.verdict}" if icons else case.verdict,
            *(wording.mode_name(case.modes[name].agreement) if name in case.modes else "" for name in names),
            _recipe_cost(case),
            wording.mode_name(case.base.agreement) if case.base else "",
        ]
        for number, case in listed
    ]
    return table(["", "case", "verdict", *map(wording.mode_name, names), "cost", "against base"], rows)


def _recipe_cost(case: CaseReport) -> str:
    cost = wording.short_cost(mode) if (mode := wording.priced(case)) else ""
    return f"{cost}, {wording.mode_name(case.recipe.mode)}" if cost and case.recipe else cost


def speed(case: CaseReport) -> Table | None:
    rows = [[wording.mode_name(name), *_speed_cells(mode.speed)] for name, mode in case.modes.items() if mode.speed]
    header = ["mode", "step time, 95% interval", "steps timed", "steps/s", "samples/s", "peak memory", "energy a step"]
    return table(header, rows)


def _speed_cells(speed: Speed) -> list[str]:
    return [
        f"{wording.amount(speed.step_ms_low)} to {wording.amount(speed.step_ms_high)} ms",
        str(speed.timed_steps),
        wording.amount(speed.steps_per_second),
        wording.amount(speed.samples_per_second),
        wording.memory(speed.peak_memory_bytes),
        wording.amount(speed.joules_per_step, " J"),
    ]


def telemetry(case: CaseReport) -> Table | None:
    rows = [[wording.mode_name(name), *_card_cells(m.telemetry)] for name, m in case.modes.items() if m.telemetry]
    return table(["mode", "power", "SM clock", "utilisation", "SM activity", "tensor activity", "throttled by"], rows)


def _card_cells(card: Telemetry) -> list[str]:
    return [
        wording.power(card),
        wording.amount(card.sm_mhz, " MHz"),
        *map(wording.share, (card.utilisation, card.sm_activity, card.tensor_activity)),
        ", ".join(card.throttle_reasons),
    ]


def switches(case: CaseReport) -> Table | None:
    rows = [[one.switch, one.against, wording.cost_text(one.cost, one.inconclusive)] for one in case.switches]
    return table(["switch", "against", "cost"], rows)


def op_times(case: CaseReport) -> Table | None:
    names = list(dict.fromkeys(name for op in case.op_times for name in op.ms))
    rows: list[list[Cell]] = [
        [Name(op.op), *(wording.milliseconds(op.ms.get(name)) for name in names)] for op in case.op_times
    ]
    return table(["op, time a step", *map(wording.mode_name, names)], rows)


def runs(case: CaseReport) -> Table | None:
    rows: list[list[Cell]] = [
        [wording.mode_name(r.mode), str(r.seed), Name(r.purpose), r.outcome, str(r.steps), f"{r.seconds:.0f} s"]
        for r in case.runs
    ]
    return table(["mode", "seed", "purpose", "outcome", "steps", "time"], rows)


def facts(case: CaseReport) -> list[str]:
    lines = [f"{key}: {value}" for key, value in case.environment.items()]
    for name, mode in case.modes.items():
        if mode.flags:
            lines.append(f"{name} flags: {', '.join(f'{flag}={value}' for flag, value in mode.flags.items())}")
    return lines + [f"file compared: {name}" for name in case.files_compared]
