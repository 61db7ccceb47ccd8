"""Whether the runs of each mode agree, where they first diverge, and how far their metrics are apart."""

from collections.abc import Iterator, Sequence

from gpu_repro.model.enums import Agreement, Mode, Verdict
from gpu_repro.model.report import CaseReport, ModeReport, Report
from gpu_repro.report.blocks import Block, Cell, Details, Name, Paragraph, Priority, Table
from gpu_repro.report.formatting import metric_columns, milliseconds, spaced
from gpu_repro.report.sections.cost import short_cost
from gpu_repro.report.sections.scope import compared_without_steps, metric_names
from gpu_repro.util.text import plural, sentence, some


def agreement(report: Report, case: CaseReport) -> Iterator[Block]:
    """Yield the table of modes, and the remarks that have no room in it."""
    remarks = []
    if any(mode.agreement != Agreement.ERROR for mode in case.modes.values()):
        yield _modes_table(case)
        remarks = list(_remarks(report, case))
    yield Paragraph([*remarks, replaced_ops_sentence([case])], priority=Priority.HIGH)


def all_metrics(report: Report, case: CaseReport) -> Iterator[Block]:
    """Yield the run-to-run gap of every metric, if the table of modes has no column for some."""
    names, columns = metric_names(case), _metric_columns(case)
    if len(names) == len(columns):
        return
    differing = [name for name in names if name not in columns and _differs(case, name)]
    equal = [name for name in names if name not in columns and not _differs(case, name)]
    digest: list[Block] = [_gaps_table(case, differing)]
    if equal:
        digest.append(Paragraph([f"No run-to-run gap in {plural(len(equal), 'more metric')}: {some(equal)}."]))
    yield Details(f"All {len(names)} metrics", [_gaps_table(case, names)], digest)


def replaced_ops_sentence(cases: Sequence[CaseReport]) -> str:
    ops = sorted({op for case in cases for op in case.replacements})
    return f"Our deterministic kernels replaced {', '.join(ops)}." if ops else ""


def _modes_table(case: CaseReport) -> Table:
    """Make a row for each mode."""
    metrics = _metric_columns(case)
    rows: list[list[Cell]] = []
    for name, mode in case.modes.items():
        gaps = [_gap(mode, metric) for metric in metrics]
        rows.append([spaced(name), mode.agreement, *gaps, milliseconds(mode.step_ms), short_cost(mode)])
    header: list[Cell] = ["mode", "agreement", *(Name(name, " gap") for name in metrics), "step time", "cost"]
    return Table(header, rows, priority=Priority.HIGH)


def _gaps_table(case: CaseReport, names: Sequence[str]) -> Table:
    rows: list[list[Cell]] = [[Name(name), *(_gap(mode, name) for mode in case.modes.values())] for name in names]
    return Table(["gap between runs", *map(spaced, case.modes)], rows)


def _metric_columns(case: CaseReport) -> list[str]:
    """Choose the metrics that get a column. Of too many, those that differ between runs come first."""
    names = metric_names(case)
    if metric_columns(names) != names:
        names.sort(key=lambda name: not _differs(case, name))
    return metric_columns(names)


def _differs(case: CaseReport, metric: str) -> bool:
    return any(metric in mode.metrics and mode.metrics[metric].max_delta != 0 for mode in case.modes.values())


def _gap(mode: ModeReport, metric: str) -> str:
    if metric not in mode.metrics:
        return ""
    gap = mode.metrics[metric].max_delta
    return "not finite" if gap is None else f"{gap:.2g}"


def _remarks(report: Report, case: CaseReport) -> Iterator[str]:
    """Say where the runs of each mode diverge, and why there is no cost or no timing."""
    has_steps = not compared_without_steps(report, case)
    for name, mode in case.modes.items():
        lead = "As written" if name == Mode.AS_WRITTEN else f"In {name} mode"
        if mode.first_difference:
            step = f" at step {mode.first_step}," if has_steps and mode.first_step is not None else ""
            yield f"{lead}, runs first differ{step} in {mode.first_difference}."
        if mode.not_tolerated:
            yield f"{lead}, {mode.not_tolerated}."
    for reason in dict.fromkeys(mode.inconclusive for mode in case.modes.values() if mode.inconclusive):
        yield sentence(f"The cost is inconclusive: {reason}")
    if case.timed_apart and any(mode.cost for mode in case.modes.values()):
        yield sentence(f"Each mode was timed in processes of its own, because {case.timed_apart}")
    untimed = all(mode.step_ms is None and not mode.inconclusive for mode in case.modes.values())
    if case.verdict == Verdict.PASS and untimed and has_steps:
        yield "Too few steps after the warm-up to time."
