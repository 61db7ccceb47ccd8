"""The sentences and table cells that every rendering shares."""

from collections.abc import Iterator

from gpu_repro.report.model import PASS, CaseReport, Cost, Finding, Fix, ModeReport, Report

UNITS = {"optimizer": "optimizer step", "backward": "backward pass", "forward": "forward call"}
WIDEST_INTERVAL = 2  # from its low end to its high end; beyond that, a figure would only mislead
LIBRARIES = {"torch": "torch", "cuda": "CUDA", "cudnn": "cuDNN"}


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def mode_name(mode: str) -> str:
    return mode.replace("-", " ")


def scope(report: Report, case: CaseReport) -> str:
    """How much was compared, and on what."""
    parts = []
    if case.steps_compared:
        steps = plural(case.steps_compared, UNITS[case.step_unit or "optimizer"])
        stopped = " (we stopped the script there)" if case.stopped_early else ""
        parts.append(f"{plural(len(report.seeds), 'seed')} x {report.repeats} runs x {steps}{stopped}")
    if "device" in case.environment:
        parts.append(case.environment["device"])
    parts += [f"{name} {case.environment[key]}" for key, name in LIBRARIES.items() if key in case.environment]
    return ", ".join(parts)


def cost_text(cost: Cost | None) -> str:
    if cost is None:
        return ""
    if cost.high > WIDEST_INTERVAL * cost.low:
        return "inconclusive"
    ratio, low, high = (round((value - 1) * 100) for value in (cost.ratio, cost.low, cost.high))
    return f"{ratio:+d}% ({low} to {high})"


def metric_columns(case: CaseReport) -> list[str]:
    return list(dict.fromkeys(name for mode in case.modes.values() for name in mode.metrics))


def mode_row(name: str, mode: ModeReport, metrics: list[str]) -> list[str]:
    deltas = [mode.metrics[metric].max_delta if metric in mode.metrics else "" for metric in metrics]
    return [
        mode_name(name),
        mode_name(mode.agreement),
        *("not finite" if delta is None else delta if delta == "" else f"{delta:.2g}" for delta in deltas),
        ""
        if mode.step_ms is None
        else f"{mode.step_ms:.{0 if mode.step_ms >= 100 else 1 if mode.step_ms >= 1 else 2}f} ms",
        cost_text(mode.cost),
    ]


def remarks(report: Report, case: CaseReport) -> Iterator[str]:
    """What the table cannot hold: where the runs part, and the spread over seeds."""
    for name, mode in case.modes.items():
        lead = "As written" if name == "as-written" else f"In {name} mode"
        if mode.first_difference:
            yield f"{lead}, runs first differ at step {mode.first_step}, in {mode.first_difference}."
        if mode.not_tolerated:
            yield f"{lead}, {mode.not_tolerated}."
    required = case.modes.get(report.require or "")
    for name, metric in required.metrics.items() if required else ():
        if metric.seed_mean is not None and metric.seed_std is not None:
            yield f"{name} over seeds: {metric.seed_mean:.4g} +/- {metric.seed_std:.2g}, at step {metric.step}."
    if case.verdict == PASS and all(mode.step_ms is None for mode in case.modes.values()):
        yield "Too few steps after the warm-up to time."


def place(finding: Finding) -> str:
    return f"{finding.file}:{finding.line}"


def fix_heading(fix: Fix) -> str:
    return f"fix, confirmed by {fix.confirmed_by} identical runs" if fix.confirmed_by else "next step"
