"""What the runs of a case hand to its analysis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpu_repro.analysis.agreement import Agreement
from gpu_repro.analysis.cost import Timings
from gpu_repro.modes import LEAN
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
    timings: Timings = field(default_factory=Timings)
    card: CardLog = field(default_factory=CardLog)
    switches: tuple[SwitchCost, ...] = ()
    op_times: tuple[OpTime, ...] = ()

    @property
    def runs_with_lean(self) -> Mapping[str, Sequence[Result]]:
        return {**self.compared, LEAN: self.lean} if self.lean_agreement else self.compared
