"""A `Rule`: all that the search knows about one finding. Rules get a `Divergence`, and return `Cause`s."""

import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from gpu_repro.compare.agreement import ComparedRuns
from gpu_repro.compare.difference import Aspect, Difference
from gpu_repro.compare.line_values import Origin
from gpu_repro.diagnose.experiments import Experiment, Experiments, Point, Setup
from gpu_repro.model.codes import Explanation
from gpu_repro.model.enums import Mode, Severity
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.patch.changes import Change
from gpu_repro.probe.protocol.events import Event
from gpu_repro.probe.protocol.settings import Instruments, Intervention, Site, Source, StepUnit
from gpu_repro.recording.run_folder import Recording, events_in

E = TypeVar("E", bound=Event)
Changes = tuple[Change, ...]
COMPUTED = (Aspect.OUTPUT, Aspect.LOSS, Aspect.GRADIENTS, Aspect.WEIGHTS)


@dataclass(frozen=True)
class Cause:
    """A finding, with how to remove what it is about. Until an experiment has shown it, we call it a suspect."""

    finding: Finding
    control: Intervention | None = None  # removes it from outside, for an experiment
    fixes: tuple[Changes, ...] = ()  # edits that may remove it for good. The first that can be made and helps is taken.
    exports: Mapping[str, str] = field(default_factory=dict)  # variables that do, which no edit can set in time
    may_cost: bool = False  # its fix may slow a step, and is no switch of a mode
    survives_strict: bool = False  # deterministic mode does not cure it
    only_by_fix: bool = False  # the only evidence for it is that runs agree with its fix
    cured_until: Point | None = None  # runs that control it should agree at least so far

    @staticmethod
    def of(source: Source, where: Site | str | None, finding: Finding, *fixes: Changes) -> "Cause":
        """A source that the probe can control by name."""
        return Cause(finding, Intervention(controls=(source.at(where),)), fixes)

    @property
    def label(self) -> str:
        return str(self.finding.site or self.finding.code)

    def with_evidence(self, *evidence: str) -> "Cause":
        return replace(self, finding=replace(self.finding, evidence=(*self.finding.evidence, *evidence)))


@dataclass(frozen=True)
class Divergence:
    """Runs of one setup that differ, with the causes found so far already controlled."""

    experiments: Experiments
    compared: ComparedRuns
    setup: Setup
    runs: Sequence[Recording]  # they show how often, and from where, runs differ while the cause is not controlled
    first: Difference
    strictest: Setup  # the nearest to deterministic mode, with the same controls
    as_written: Setup  # with the same controls
    # Runs the project with the fixes so far and these causes' too, and says whether the runs agree:
    is_cured_by: Callable[[Sequence[Cause]], bool]
    doubts: list[str] = field(default_factory=list)  # what experiments hinted at, and could not show

    @property
    def is_strict(self) -> bool:
        return self.setup.mode == Mode.DETERMINISTIC

    @property
    def is_strictest(self) -> bool:
        return self.setup == self.strictest

    @property
    def may_be_an_op(self) -> bool:
        """Whether the runs first differ in what the model computes, from equal batches and initial weights."""
        return self.first.part in COMPUTED and not self.first.is_input

    @property
    def sample(self) -> Recording:
        return self.runs[0]

    def experiment(self, setup: Setup, purpose: str, runs: int = 1) -> Experiment:
        """Plan runs that stop just after the step in question."""
        return Experiment(setup, purpose, self.experiments.steps_to_see(self.runs), runs)

    def tracing(self, instruments: Instruments) -> Setup:
        """Return the setup with these instruments, aimed at the step in question."""
        unit = self.sample.trainer.unit if self.sample.has_steps else None
        return self.setup.recording(replace(instruments, focus=self.first.step, unit=unit or StepUnit.OPTIMIZER))


class Area(enum.Enum):
    """Where a rule looks. The first difference decides the order."""

    OPS = enum.auto()
    PYTHON = enum.auto()
    SWITCHES = enum.auto()  # what deterministic mode sets, besides strict algorithms
    ANYWHERE = enum.auto()


@dataclass(frozen=True)
class Rule(Explanation):
    """A finding's text, and whichever ways it has to be found."""

    # Lists what might vary, from two runs with `trace_python`. One ablation tries the suspects of all rules.
    suspects: Callable[[Sequence[Recording]], Iterable[Cause]] | None = None
    is_last_resort: bool = False  # nearly every script has such suspects, so they are tried only if the others fail
    # Names the cause at the first of the user's lines whose value varies, if it is of this kind.
    recognise: Callable[[Divergence, Origin], Iterable[Cause]] | None = None
    # Runs experiments of its own.
    investigate: Callable[[Divergence], Iterable[Cause]] | None = None
    area: Area = Area.ANYWHERE
    likely_experiments: Callable[[Divergence], Iterable[Experiment]] | None = None  # to start together

    def finding(self, message: str, fix: Fix | None = None, event: Event | None = None, *evidence: str) -> Finding:
        """Build a finding at the place of an event. Its severity is settled last."""
        finding = Finding(self.code, Severity.WARNING, message, evidence=evidence, fix=fix or Fix(self.remedy))
        return replace(finding.at(event.site), library=event.frame) if event else finding


def by_site(recordings: Iterable[Recording], kind: type[E]) -> dict[Site | None, list[E]]:
    """Group the events of one kind by their line, which is how most suspects are told apart."""
    groups: dict[Site | None, list[E]] = {}
    for event in events_in(recordings, kind):
        groups.setdefault(event.site, []).append(event)
    return groups
