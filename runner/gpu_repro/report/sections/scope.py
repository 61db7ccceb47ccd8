"""How much was compared, and on what hardware and libraries: the lines under a verdict."""

from gpu_repro.model.enums import Verdict
from gpu_repro.model.report import LIBRARIES, CaseReport, Report
from gpu_repro.probe.protocol.settings import StepUnit
from gpu_repro.report.case_order import case_list, numbered
from gpu_repro.report.formatting import joined
from gpu_repro.report.sections import cost
from gpu_repro.util.text import plural, some

STEP_NAMES = {
    StepUnit.OPTIMIZER: "optimizer step",
    StepUnit.BACKWARD: "backward pass",
    StepUnit.FORWARD: "forward call",
}


def of_case(report: Report, case: CaseReport) -> list[str]:
    """Say how much of one case was compared, and on what."""
    text = joined(", ", [_extent(report, case), machine(case)])
    if len(report.cases) == 1 and case.values:  # a shard may hold one case of many, and nothing else names it
        text = f"{case.name}: {text}"
    return list(filter(None, [text, _besides_steps(case)]))


def of_report(report: Report) -> list[str]:
    """Say the same of all cases together, and for many of them what determinism costs."""
    if len(report.cases) == 1:
        return of_case(report, report.cases[0])
    compared = [case for case in report.cases if case.verdict != Verdict.ERROR]
    if not compared:
        return []
    extents = {_extent(report, case) for case in compared} - {""}
    extent = f"Each case: {extents.pop() if len(extents) == 1 else _range_of_extents(report, compared)}"
    machines: dict[str, list[int]] = {}
    for number, case in numbered(report):
        if name := machine(case):
            machines.setdefault(name, []).append(number)
    if len(machines) > 1:
        listed = "; ".join(f"{name} ({case_list(numbers)})" for name, numbers in machines.items())
        lines = [extent, f"Bits were compared only within each case, as the GPUs or the libraries differ: {listed}."]
    else:
        lines = [", ".join([extent, *machines])]
    besides = {_besides_steps(case) for case in compared}
    if len(besides) == 1:  # else each case says its own
        lines += filter(None, besides)
    return lines + cost.range_over_cases(report, compared)


def machine(case: CaseReport) -> str:
    """Name the device and the library versions that a case ran on."""
    libraries = [f"{name} {case.environment[key]}" for key, name in LIBRARIES.items() if key in case.environment]
    return joined(", ", [case.environment.get("device"), *libraries])


def compared_without_steps(report: Report, case: CaseReport) -> bool:
    """Whether only metrics and files were compared. A refused op leaves no steps either, but compares nothing."""
    if case.steps_compared or case.verdict == Verdict.ERROR:
        return False
    required = case.modes.get(report.require or "")
    return required is not None and required.agreement.was_compared


def metric_names(case: CaseReport) -> list[str]:
    return list(dict.fromkeys(name for mode in case.modes.values() for name in mode.metrics))


def _runs(report: Report) -> str:
    return f"{plural(len(report.seeds), 'seed')} x {report.repeats} runs"


def _extent(report: Report, case: CaseReport) -> str:
    """Count the seeds, runs and steps that were compared, or name what took the place of steps."""
    if case.steps_compared:
        steps = plural(case.steps_compared, STEP_NAMES[case.step_unit or StepUnit.OPTIMIZER])
        return f"{_runs(report)} x {steps} ({_ending([case])})"
    if not compared_without_steps(report, case):
        return ""
    names = metric_names(case)
    metrics = f"{plural(len(names), 'metric')} ({some(names)})" if names else ""
    what = joined(" and ", [metrics, _files(case)]) or "their metrics and files"
    return f"{_runs(report)} with no torch steps, compared only by {what}"


def _range_of_extents(report: Report, cases: list[CaseReport]) -> str:
    steps = [case.steps_compared for case in cases]
    count = f"{min(steps)} to {max(steps)} steps" if min(steps) < max(steps) else plural(steps[0], "step")
    return f"{_runs(report)} x {count} ({_ending(cases)})"


def _ending(cases: list[CaseReport]) -> str:
    """Say whether the steps are all that the script takes."""
    stopped = sum(case.stopped_early for case in cases)
    if not stopped:
        return "the whole script"
    return "we stopped the script there" if stopped == len(cases) else f"we stopped {plural(stopped, 'case')} early"


def _besides_steps(case: CaseReport) -> str:
    """Count the evaluations, saves, metrics and output files that were compared in a case with steps."""
    counts = {
        "evaluation call": case.evaluations_compared,
        "saved file": case.saves_compared,
        "metric": case.metrics_compared,
    }
    listed = joined(", ", [*(plural(count, noun) for noun, count in counts.items() if count), _files(case)])
    return f"Also compared: {listed}." if listed and case.steps_compared else ""


def _files(case: CaseReport) -> str:
    return (
        f"{plural(len(case.files_compared), 'output file')} ({some(case.files_compared)})"
        if case.files_compared
        else ""
    )
