"""What the runs of a case hand to its analysis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpu_repro.analysis.agreement import Agreement
from gpu_repro.plan import Case
from gpu_repro.report.model import Finding, OpTime, Problem, SwitchCost
from gpu_repro.results import Result
from gpu_repro.telemetry import CardLog


@dataclass(frozen=True)
class Evidence:
    """All that was learned about a case."""

    case: Case
    compared: Mapping[str, Sequence[Result]]  # by mode
    modes: Mapping[str, Agreement]
    findings: tuple[Finding, ...] = ()  # from follow-up runs
    problems: tuple[Problem, ...] = ()
    every_run: tuple[Result, ...] = ()
    lean: Sequence[Result] = ()
    lean_agreement: Agreement | None = None  # None unless the script ran on a GPU
    card: CardLog = field(default_factory=CardLog)
    switches: tuple[SwitchCost, ...] = ()
    op_times: tuple[OpTime, ...] = ()
