"""The cases of a spec, and the runs that each starts with."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpu_repro.model.enums import DECIDING_MODES, Mode
from gpu_repro.plan.modes import intervention_for
from gpu_repro.probe.protocol.resume import Resumption
from gpu_repro.probe.protocol.settings import Instruments, Intervention
from gpu_repro.probe.protocol.timing import Schedule
from gpu_repro.spec.model import Spec

BASE_PURPOSE = "the base"


@dataclass(frozen=True)
class Case:
    """One combination of the spec's matrix. A spec without a matrix has one case."""

    number: int  # from 1
    name: str
    values: Mapping[str, str]


@dataclass(frozen=True)
class Run:
    """One start of the user's script: what to run, what to change, and what to record."""

    case: Case
    mode: Mode
    seed: int
    purpose: str  # "run 1" for a planned run; for a follow-up, what it is meant to find out
    intervention: Intervention
    steps: int | None
    instruments: Instruments = field(default_factory=Instruments)
    timed: bool = False  # it has the GPU to itself for its steps, and is compared with nothing
    schedule: Schedule | None = None  # for a timed run that switches between settings
    base: bool = False  # of the commit that --against names
    warm: bool = False  # its copy of the project has the files that the first run made before its first step
    resume: Resumption | None = None  # its part in the resume check

    def is_compared_with(self, other: "Run") -> bool:
        """Whether the two have the same settings but for the seed, as repeats of one experiment do."""
        ours = (self.case, self.mode, self.intervention, self.instruments, self.base, self.resume)
        return ours == (other.case, other.mode, other.intervention, other.instruments, other.base, other.resume)

    def is_repeat_of(self, other: "Run") -> bool:
        """Whether the two have the same settings and the same seed, and so should give the same result."""
        return self.is_compared_with(other) and self.seed == other.seed

    @property
    def has_final_results(self) -> bool:
        """Whether all that it writes is compared: it is a planned run, the base's counterpart of one, or resumed."""
        is_resumed = self.resume is not None and not self.resume.keeps_state
        return is_resumed or re.fullmatch(rf"run \d+|{BASE_PURPOSE}", self.purpose.partition(",")[0]) is not None

    @property
    def is_first_deterministic(self) -> bool:
        """Whether it is the first of its seed's compared runs in deterministic mode, or the base's counterpart."""
        return self.mode == Mode.DETERMINISTIC and self.purpose.partition(",")[0] in ("run 1", BASE_PURPOSE)

    def plus(self, intervention: Intervention) -> "Run":
        """The same run with a further intervention."""
        return replace(self, intervention=self.intervention | intervention)


def cases_of(spec: Spec) -> list[Case]:
    return [
        Case(number, ", ".join(f"{key}={value}" for key, value in values.items()) or "default", values)
        for number, values in enumerate(spec.cases, 1)
    ]


def timing_run(case: Case, seed: int) -> Run:
    """Plan a timing run as far as is needed to start it. Its steps and its schedule can follow."""
    return Run(case, Mode.AS_WRITTEN, seed, "timing", Intervention(), None, timed=True)


def runs_of(spec: Spec, case: Case, modes: Sequence[Mode] = DECIDING_MODES) -> list[Run]:
    """Plan every repeat of every seed in each mode.

    Each seed begins with the required mode: only the first run finds no cache or checkpoint outside the project, so it
    must be one of those that decide. The order is reversed each round, so that its runs start furthest apart.
    """
    modes = sorted(modes, key=lambda mode: mode != spec.require)
    return [
        Run(case, mode, seed, f"run {repeat}", intervention_for(mode, spec.env), spec.steps)
        for seed in spec.seeds
        for repeat in range(1, spec.repeats + 1)
        for mode in (modes if repeat % 2 else modes[::-1])
    ]
