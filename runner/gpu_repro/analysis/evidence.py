"""What the runs of a case hand to its analysis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpu_repro.analysis.agreement import Agreement
from gpu_repro.plan import Case
from gpu_repro.report.model import Finding, Problem
from gpu_repro.results import Result


@dataclass(frozen=True)
class Evidence:
    """All that was learned about a case."""

    case: Case
    compared: Mapping[str, Sequence[Result]]  # by mode
    modes: Mapping[str, Agreement]
    findings: tuple[Finding, ...] = ()  # from follow-up runs
    problems: tuple[Problem, ...] = ()
    every_run: tuple[Result, ...] = ()
