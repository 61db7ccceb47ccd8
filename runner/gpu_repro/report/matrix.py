"""What many cases have in common, so that it is said once."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from gpu_repro.model.enums import Agreement, Severity, Verdict
from gpu_repro.model.finding import Finding
from gpu_repro.model.report import CaseReport, Report
from gpu_repro.report import wording
from gpu_repro.report.tables import Numbered
from gpu_repro.util.text import plural, some

FEW = 8  # rows that leave room on a screen for what follows them


@dataclass(frozen=True)
class Shared:
    finding: Finding  # as the first of its cases has it
    numbers: tuple[int, ...]

    @property
    def where(self) -> str:
        return f"In {_cases(self.numbers)}."


def numbered(report: Report) -> list[Numbered]:
    return [(case.number or place, case) for place, case in enumerate(report.cases, 1)]


def worst_first(report: Report) -> list[Numbered]:
    return sorted(
        numbered(report),
        key=lambda pair: ((Verdict.FAIL, Verdict.ERROR, Verdict.PASS).index(pair[1].verdict), not _moved(pair[1])),
    )


def _moved(case: CaseReport) -> bool:
    return case.base is not None and case.base.agreement in (Agreement.DIVERGED, Agreement.WITHIN_TOLERANCE)


def stands_out(case: CaseReport) -> bool:
    return case.verdict != Verdict.PASS or _moved(case)


def split(report: Report) -> tuple[list[Numbered], list[Numbered]]:
    """The cases to show at once, and those to fold away."""
    if len(report.cases) <= FEW:
        return numbered(report), []
    ranked = worst_first(report)
    count = min(sum(stands_out(case) for case in report.cases), FEW)
    return ranked[:count], ranked[count:]


def rest_title(report: Report, rest: Sequence[Numbered]) -> str:
    if len(rest) == len(report.cases):
        return f"All {len(rest)} cases"
    failing = sum(case.verdict != Verdict.PASS for _, case in rest)
    return f"{plural(len(rest), 'more case')}: {f'{failing} did not pass' if failing else 'all pass'}"


def findings(report: Report) -> list[Shared]:
    """One for each line of code, however many cases share it. The gravest come first."""
    groups: dict[object, tuple[Finding, list[int]]] = {}
    for number, case in worst_first(report):
        for one in case.findings:
            is_confirmed = bool(one.fix and one.fix.confirmed_by)  # in one case, it says nothing of another
            key = (one.severity, one.code, one.op, one.file, one.line, is_confirmed)
            groups.setdefault(key, (one, []))[1].append(number)
    shared = [Shared(first, tuple(sorted(set(numbers)))) for first, numbers in groups.values()]
    return sorted(shared, key=lambda one: one.finding.severity.rank)


def troubles(report: Report) -> list[str]:
    """The commonest reasons why runs gave no answer. Their logs are with the cases."""
    groups: dict[tuple[Severity, str], list[int]] = {}
    for number, case in numbered(report):
        for problem in case.problems[:1]:
            groups.setdefault((problem.severity, problem.message.partition("\n")[0]), []).append(number)
    ranked = sorted(groups.items(), key=lambda pair: (pair[0][0].rank, -len(pair[1])))
    return [f"{severity.capitalize()} in {_cases(numbers)}: {message}" for (severity, message), numbers in ranked[:3]]


def without(case: CaseReport, told: Collection[Finding]) -> tuple[CaseReport, str]:
    """The case without the findings that were shown already, and a sentence that names them."""
    codes = dict.fromkeys(finding.code for finding in case.findings if finding in told)
    rest = replace(case, findings=tuple(finding for finding in case.findings if finding not in told))
    return rest, f"Its findings above: {', '.join(codes)}." if codes else ""


def _cases(numbers: Sequence[int]) -> str:
    return f"case{'s' * (len(numbers) > 1)} {some([str(number) for number in numbers], FEW)}"


def overview(report: Report) -> Iterator[str]:
    """How much was compared and on what, and the range of the costs."""
    if not (compared := [case for case in report.cases if case.verdict != Verdict.ERROR]):
        return
    machines: dict[str, list[int]] = {}
    for number, case in numbered(report):
        if machine := wording.machine(case):
            machines.setdefault(machine, []).append(number)
    scopes = {wording.extent(report, case) for case in compared} - {""}
    extent = f"Each case: {scopes.pop()}" if len(scopes) == 1 else _varying(report, compared)
    yield ", ".join([extent, *(machines if len(machines) == 1 else ())])
    if len(machines) > 1:
        listed = [f"{machine} ({_cases(numbers)})" for machine, numbers in machines.items()]
        yield f"Bits were compared only within each case, as the GPUs or the libraries differ: {'; '.join(listed)}."
    costs = [
        cost.ratio - 1 for case in compared if (mode := wording.priced(case)) and (cost := wording.known_cost(mode))
    ]
    if len(report.cases) > FEW and costs:
        timed = plural(len(costs), "timed case")
        yield f"Determinism costs from {min(costs):+.0%} to {max(costs):+.0%}, in {timed}."


def _varying(report: Report, cases: Sequence[CaseReport]) -> str:
    steps = [case.steps_compared for case in cases]
    stopped = " (we stopped the script there)" if any(case.stopped_early for case in cases) else ""
    runs = f"{plural(len(report.seeds), 'seed')} x {report.repeats} runs"
    return f"Each case: {runs} x {min(steps)} to {max(steps)} steps{stopped}"
