"""What a check is given, and what it returns."""

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol, TypedDict

from gpu_repro.checks.compared_runs import run_and_compare
from gpu_repro.compare.agreement import ComparedRuns
from gpu_repro.errors import BudgetSpent, Unfinished
from gpu_repro.model.enums import Mode
from gpu_repro.model.finding import Finding, Problem
from gpu_repro.model.report import (
    BaseReport,
    ComparedTest,
    Cost,
    Curves,
    GpuSample,
    MetricReport,
    NotCompared,
    OpTime,
    PatchReport,
    Recipe,
    ResumeReport,
    SeedReport,
    Speed,
    SwitchCost,
    Telemetry,
)
from gpu_repro.plan.request import Request
from gpu_repro.plan.runs import Case, Run
from gpu_repro.probe.protocol.settings import StepUnit
from gpu_repro.recording.manifest import Machine
from gpu_repro.recording.run_folder import Recording


class Executor(Protocol):
    """Turns the runs of one case into recordings: by starting the script, or by reading stored run folders."""

    def execute(self, runs: Sequence[Run], budgeted: bool = False, next_timed: Run | None = None) -> list[Recording]:
        """Return a recording for each run, in order. A run may be left out if one just like it has failed.

        If they are `budgeted`, it raises BudgetSpent once the spec's `budget` is. `next_timed` is a timing run that the
        next call is likely to ask for, and that may start up now.
        """

    def source_of(self, file: str) -> bytes | None:
        """Return the code in one of the project's files, or None if it has no such file."""

    def changed_data(self) -> Sequence[str]:
        """Return the paths under the spec's `data` that have changed since the case began."""


class CaseContext:
    """One case: what was asked for, its compared runs, and a way to start more."""

    def __init__(
        self, request: Request, case: Case, machine: Machine, executor: Executor, alike: Sequence["CaseContext"] = ()
    ) -> None:
        """`request` holds only this case, as `Request.for_case` gives it.

        `alike` are the cases that have been judged, and differ from it only in the keys under `must_agree`.
        """
        self.alike = tuple(alike)
        self.request = request
        self.spec = request.spec
        self.case = case
        self.machine = machine
        self.changed_data = executor.changed_data
        self.source_of = executor.source_of
        self._executor = executor
        self._recordings: list[Recording] = []
        self.may_run = True  # false while the case is judged by its compared runs alone
        self.wanted_runs = False
        self.over_budget: list[Run] = []  # the follow-up runs that were asked for after the budget was spent

    @cached_property
    def compared(self) -> ComparedRuns:
        """Every repeat of every seed in each mode, and how well they agree. They run once, for all checks."""
        return run_and_compare(self.spec, self.case, self._execute, expects_gpu=bool(self.machine.gpus))

    @property
    def recordings(self) -> Sequence[Recording]:
        """All runs so far, follow-ups included."""
        return tuple(self._recordings)

    def follow_up(self, runs: Sequence[Run]) -> list[Recording]:
        """Carry out further runs, within the budget. Ask for them in one call where you can, as they start together.

        It raises Unfinished if they cannot be made. A check then returns what it has found so far.
        """
        return self._execute(runs, budgeted=True)

    def execute(self, runs: Sequence[Run]) -> list[Recording]:
        """The same, whatever the budget: for runs that the user has asked for, or that can fail the check."""
        return self._execute(runs)

    def _execute(self, runs: Sequence[Run], next_timed: Run | None = None, budgeted: bool = False) -> list[Recording]:
        if runs and not self.may_run:
            self.wanted_runs = True
            raise Unfinished("its runs were not made")
        try:
            recordings = self._executor.execute(runs, budgeted, next_timed) if runs else []
        except BudgetSpent:
            self.over_budget += runs
            raise
        self._recordings += recordings
        return recordings


class CaseFields(TypedDict, total=False):
    """The fields of `CaseReport` that checks fill in."""

    steps_compared: int
    step_unit: StepUnit | None
    stopped_early: bool
    environment: Mapping[str, str]
    libraries: Mapping[str, str]
    evaluations_compared: int
    metrics_compared: int
    saves_compared: int
    files_compared: tuple[str, ...]
    not_compared: tuple[NotCompared, ...]
    curves: Curves | None
    precision: str | None
    timed_apart: str | None
    recipe: Recipe | None
    patch: PatchReport | None
    replacements: tuple[str, ...]
    switches: tuple[SwitchCost, ...]
    op_times: tuple[OpTime, ...]
    gpu_samples: tuple[GpuSample, ...]
    base: BaseReport | None
    over_seeds: SeedReport | None
    suggested_tolerance: Mapping[str, float]
    tests: tuple[ComparedTest, ...]
    resume: ResumeReport | None
    agrees_with: str | None


class ModeFields(TypedDict, total=False):
    """The fields of `ModeReport` that checks fill in."""

    first_step: int | None
    first_difference: str | None
    not_tolerated: str | None
    metrics: Mapping[str, MetricReport]
    flags: Mapping[str, bool | str]
    step_ms: float | None
    cost: Cost | None
    inconclusive: str | None
    speed: Speed | None
    telemetry: Telemetry | None


@dataclass(frozen=True)
class Outcome:
    """What one check found. A finding that is an error fails the case, and a problem that is one leaves it unjudged."""

    findings: Sequence[Finding] = ()
    problems: Sequence[Problem] = ()
    # The check's own part of the report. No two checks may fill in one field.
    fields: CaseFields = field(default_factory=lambda: CaseFields())
    modes: Mapping[Mode, ModeFields] = field(default_factory=dict)
    not_compared: Sequence[NotCompared] = ()
    voids_recipe: bool = False  # the runs would have been identical without a recipe too
    patch_costs_as: Mode | None = None  # the patch sets that mode's switches
    revised: ComparedRuns | None = None  # replaces the compared runs, which further ones have contradicted


class Check(abc.ABC):
    """One question about a case.

    A check must go by its `CaseContext` alone, and not by the project's files or the clock, so that a stored case
    can be judged again.
    """

    reads_follow_ups = False  # it looks at the other checks' runs, so it is called again after them

    def applies(self, case: CaseContext) -> bool:
        return True

    @abc.abstractmethod
    def run(self, case: CaseContext) -> Outcome:
        """It is called before follow-up runs are allowed, and again if it asked for some."""
