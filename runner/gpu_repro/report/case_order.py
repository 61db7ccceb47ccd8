"""Number the cases of a matrix, and rank them by how much attention they need."""

from collections.abc import Sequence

from gpu_repro.model.enums import Agreement, Verdict
from gpu_repro.model.report import CaseReport, Report
from gpu_repro.util.text import some

FEW_CASES = 8  # rows that leave room on a screen for what follows them

NumberedCase = tuple[int, CaseReport]


def numbered(report: Report) -> list[NumberedCase]:
    """Pair each case with its number in the whole matrix. Older reports store none."""
    return [(case.number or place, case) for place, case in enumerate(report.cases, 1)]


def worst_first(report: Report) -> list[NumberedCase]:
    """Rank failures before errors before passes. Within each, cases that differ from their base come first."""
    order = (Verdict.FAIL, Verdict.ERROR, Verdict.PASS)
    return sorted(numbered(report), key=lambda pair: (order.index(pair[1].verdict), not differs_from_base(pair[1])))


def needs_attention(case: CaseReport) -> bool:
    return case.verdict != Verdict.PASS or differs_from_base(case)


def differs_from_base(case: CaseReport) -> bool:
    return case.base is not None and case.base.agreement in (Agreement.DIVERGED, Agreement.WITHIN_TOLERANCE)


def case_list(numbers: Sequence[int]) -> str:
    """Name cases by number: "case 2", or "cases 1, 3"."""
    noun = "cases" if len(numbers) > 1 else "case"
    return f"{noun} {some([str(number) for number in numbers], FEW_CASES)}"
