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
STOPPED = " (we stopped the script there)"


def of_case(report: Report, case: CaseReport) -> list[str]:
    """Say how much of one case was compared, and on what."""
    text = joined(", ", [_extent(report, case), machine(case)])
    if len(report.cases) == 1 and case.values:  # a shard may hold one case of many, and nothing else names it
        text = f"{case.name}: {text}"
    return [text] if text else []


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
    """Count the seeds, runs, steps and files that were compared."""
    files = f"{plural(len(case.files_compared), 'file')} ({some(case.files_compared)})" if case.files_compared else ""
    if case.steps_compared:
        steps = plural(case.steps_compared, STEP_NAMES[case.step_unit or StepUnit.OPTIMIZER])
        stopped = STOPPED if case.stopped_early else ""
        return joined(" and ", [f"{_runs(report)} x {steps}{stopped}", files])
    if not compared_without_steps(report, case):
        return ""
    names = metric_names(case)
    metrics = f"{plural(len(names), 'metric')} ({some(names)})" if names else ""
    what = joined(" and ", [metrics, files]) or "their metrics and files"
    return f"{_runs(report)} with no torch steps, compared only by {what}"


def _range_of_extents(report: Report, cases: list[CaseReport]) -> str:
    steps = [case.steps_compared for case in cases]
    stopped = STOPPED if any(case.stopped_early for case in cases) else ""
    return f"{_runs(report)} x {min(steps)} to {max(steps)} steps{stopped}"
