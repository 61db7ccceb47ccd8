"""The sentences and figures that every rendering shares."""

from collections.abc import Iterator, Sequence

from gpu_repro.model.enums import Agreement, Mode, Verdict
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.model.report import LIBRARIES, CaseReport, Cost, ModeReport, Report, Speed, Telemetry
from gpu_repro.util.text import plural, sentence, some

UNITS = {"optimizer": "optimizer step", "backward": "backward pass", "forward": "forward call"}
WIDEST_INTERVAL = 2  # from its low end to its high end; beyond that, a figure would only mislead


def mode_name(mode: str) -> str:
    return mode.replace("-", " ")


def is_stepless(report: Report, case: CaseReport) -> bool:
    """Whether runs were compared in which we saw no step. A refusal leaves no steps either, and compares nothing."""
    required = case.modes.get(report.require or "")
    return (
        not case.steps_compared
        and case.verdict != Verdict.ERROR
        and required is not None
        and required.agreement.was_compared
    )


def scope(report: Report, case: CaseReport) -> str:
    """How much was compared, and on what."""
    is_unnamed = len(report.cases) == 1 and case.values  # a shard may hold one case of many
    return (f"{case.name}: " if is_unnamed else "") + ", ".join(filter(None, [extent(report, case), machine(case)]))


def extent(report: Report, case: CaseReport) -> str:
    runs = f"{plural(len(report.seeds), 'seed')} x {report.repeats} runs"
    files = f"{plural(len(case.files_compared), 'file')} ({some(case.files_compared)})" if case.files_compared else ""
    if case.steps_compared:
        steps = plural(case.steps_compared, UNITS[case.step_unit or "optimizer"])
        stopped = " (we stopped the script there)" if case.stopped_early else ""
        return f"{runs} x {steps}{stopped}{files and f' and {files}'}"
    if not is_stepless(report, case):
        return ""
    names = metric_names(case)
    metrics = f"{plural(len(names), 'metric')} ({some(names)})" if names else ""
    what = " and ".join(filter(None, [metrics, files])) or "their metrics and files"
    return f"{runs} with no torch steps, compared only by {what}"


def machine(case: CaseReport) -> str:
    libraries = (f"{name} {case.environment[key]}" for key, name in LIBRARIES.items() if key in case.environment)
    return ", ".join(filter(None, [case.environment.get("device"), *libraries]))


def cost_text(cost: Cost | None, inconclusive: str | None = None) -> str:
    if inconclusive:
        return f"{Agreement.INCONCLUSIVE}: {inconclusive.removesuffix('.')}"
    return "" if cost is None else str(cost)


def known_cost(mode: ModeReport) -> Cost | None:
    """Reports without `speed` come from a release that gave a cost however wide its interval was."""
    too_wide = mode.speed is None and mode.cost is not None and mode.cost.high > WIDEST_INTERVAL * mode.cost.low
    return None if mode.inconclusive or too_wide else mode.cost


def priced(case: CaseReport) -> ModeReport | None:
    """The mode whose cost is what determinism costs this case. One whose runs differ buys nothing."""
    mode = case.modes.get(case.recipe.mode if case.recipe else Mode.DETERMINISTIC)
    return mode if mode and mode.agreement != Agreement.DIVERGED else None


def short_cost(mode: ModeReport) -> str:
    return cost_text(known_cost(mode)) or (Agreement.INCONCLUSIVE if mode.inconclusive or mode.cost else "")


def milliseconds(ms: float | None) -> str:
    return "" if ms is None else f"{ms:.{0 if ms >= 100 else 1 if ms >= 1 else 2}f} ms"


def amount(value: float | None, unit: str = "") -> str:
    return "" if value is None else (f"{value:,.0f}" if 100 <= value < 1e12 else f"{value:.3g}") + unit


def memory(size: int | None) -> str:
    return "" if size is None else amount(size / 2**30, " GiB") if size >> 30 else amount(size / 2**20, " MiB")


def share(value: float | None) -> str:
    return "" if value is None else f"{value:.0%}"


def power(card: Telemetry) -> str:
    limit = f" of {amount(card.watts_limit)}" if card.watts_limit else ""
    return amount(card.watts, f"{limit} W")


def speed_line(speed: Speed | None, card: Telemetry | None) -> str:
    parts = []
    if speed:
        parts += [amount(speed.steps_per_second, " steps/s"), amount(speed.samples_per_second, " samples/s")]
        parts += [memory(speed.peak_memory_bytes), amount(speed.joules_per_step, " J/step")]
    if card:
        parts += [amount(card.watts, " W"), amount(card.sm_mhz, " MHz")]
        busy = (("SMs", card.sm_activity), ("utilisation", card.utilisation))
        parts.append(next((f"{name} {share(value)}" for name, value in busy if value is not None), ""))
    return ", ".join(filter(None, parts))


def unknown_telemetry(case: CaseReport) -> list[str]:
    reasons = (mode.telemetry.unknown for mode in case.modes.values() if mode.telemetry)
    return [sentence(f"Telemetry: {reason}") for reason in dict.fromkeys(reasons) if reason]


def metric_names(case: CaseReport) -> list[str]:
    return list(dict.fromkeys(name for mode in case.modes.values() for name in mode.metrics))


def remarks(report: Report, case: CaseReport) -> Iterator[str]:
    """What the table cannot hold: where the runs part, and why nothing was timed."""
    stepless = is_stepless(report, case)
    for name, mode in case.modes.items():
        lead = "As written" if name == Mode.AS_WRITTEN else f"In {name} mode"
        if mode.first_difference:
            step = "" if stepless or mode.first_step is None else f" at step {mode.first_step},"
            yield f"{lead}, runs first differ{step} in {mode.first_difference}."
        if mode.not_tolerated:
            yield f"{lead}, {mode.not_tolerated}."
    untimed = all(mode.step_ms is None and not mode.inconclusive for mode in case.modes.values())
    if case.verdict == Verdict.PASS and untimed and not stepless:
        yield "Too few steps after the warm-up to time."


def replacements(cases: Sequence[CaseReport]) -> str:
    ops = sorted({op for case in cases for op in case.replacements})
    return f"Our deterministic kernels stood in for {', '.join(ops)}." if ops else ""


def place(finding: Finding) -> str:
    return f"{finding.file}:{finding.line}"


def fix_heading(fix: Fix) -> str:
    return f"fix, confirmed by {fix.confirmed_by} identical runs" if fix.confirmed_by else "next step"
