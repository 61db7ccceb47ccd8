"""From a spec to the runs that a check starts with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpu_repro.model.enums import DECIDING_MODES, Mode
from gpu_repro.plan.modes import changes_for
from gpu_repro.probe.protocol.settings import Changes
from gpu_repro.spec.model import Spec


@dataclass(frozen=True)
class Case:
    number: int
    name: str
    values: Mapping[str, str]


@dataclass(frozen=True)
class Run:
    case: Case
    mode: Mode
    seed: int
    purpose: str  # "run 1" for a planned run; for a follow-up, what it is meant to find out
    changes: Changes
    steps: int | None
    timed: bool = False
    base: bool = False  # of the commit that --against names

    def is_compared_with(self, other: "Run") -> bool:
        return (self.mode, self.changes, self.base) == (other.mode, other.changes, other.base)


def cases_of(spec: Spec) -> list[Case]:
    return [
        Case(number, ", ".join(f"{key}={value}" for key, value in values.items()) or "default", values)
        for number, values in enumerate(spec.cases, 1)
    ]


def runs_of(spec: Spec, case: Case, modes: Sequence[Mode] = DECIDING_MODES) -> list[Run]:
    """The modes take turns, and swap places each round, so that drift affects all alike."""
    rounds = [(seed, repeat) for seed in spec.seeds for repeat in range(1, spec.repeats + 1)]
    return [
        Run(case, mode, seed, f"run {repeat}", changes_for(mode, spec.env), spec.steps, timed=True)
        for index, (seed, repeat) in enumerate(rounds)
        for mode in (modes[::-1] if index % 2 else modes)
    ]
