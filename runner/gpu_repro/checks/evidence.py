"""What the runs of a case hand to its analysis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpu_repro.compare.agreement import RunsAgreement
from gpu_repro.compare.speed import Timings
from gpu_repro.gpu.telemetry import GpuLog
from gpu_repro.model.enums import Mode
from gpu_repro.model.finding import Finding, Problem
from gpu_repro.model.report import OpTime, SwitchCost
from gpu_repro.plan.runs import Case
from gpu_repro.recording.run_folder import Recording


@dataclass(frozen=True)
class Evidence:
    """All that was learned about a case."""

    case: Case
    compared: Mapping[Mode, Sequence[Recording]]  # by mode
    modes: Mapping[Mode, RunsAgreement]
    findings: tuple[Finding, ...] = ()  # from follow-up runs
    problems: tuple[Problem, ...] = ()
    every_run: tuple[Recording, ...] = ()
    lean: Sequence[Recording] = ()
    lean_agreement: RunsAgreement | None = None  # None unless the script ran on a GPU
    timings: Timings = field(default_factory=Timings)
    card: GpuLog = field(default_factory=GpuLog)
    switches: tuple[SwitchCost, ...] = ()
    op_times: tuple[OpTime, ...] = ()

    @property
    def runs_with_lean(self) -> Mapping[Mode, Sequence[Recording]]:
        return {**self.compared, Mode.LEAN: self.lean} if self.lean_agreement else self.compared
