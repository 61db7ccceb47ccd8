"""A validated spec. The schema holds the defaults and says what each key means."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gpu_repro.model.enums import Agreement, Mode
from gpu_repro.probe.protocol.settings import Seeding
from gpu_repro.spec.commands import Command
from gpu_repro.spec.environment import Environment

LOSS = "loss"
LOGGED_LOSS = "loss (logged)"  # an undeclared `loss` in a metric file, beside the one that the probe records


@dataclass(frozen=True)
class Tolerance:
    """How far a metric may differ between runs. The two parts add up."""

    absolute: float = 0.0
    relative: float = 0.0

    def covers(self, low: float, high: float) -> bool:
        """Return whether the gap between a metric's lowest and highest value is within this tolerance."""
        return high - low <= self.absolute + self.relative * max(abs(low), abs(high))


@dataclass(frozen=True)
class Metric:
    """An entry of `metrics`: a number to compare, and where to read it."""

    name: str
    pattern: str | None = None
    file: str | None = None
    key: str | None = None
    curve: bool = False


@dataclass(frozen=True)
class Allowance:
    """An entry of `allow`: a finding that the user accepts."""

    finding: str
    reason: str
    op: str | None = None


@dataclass(frozen=True)
class Ignored:
    """An entry of `ignore`: values that are no result."""

    name: str  # a pattern, with * and ?
    reason: str


@dataclass(frozen=True)
class Resume:
    """The spec's `resume`: how to go on from a checkpoint."""

    checkpoint: str = ""  # a pattern; empty to find it from what the script saves
    args: tuple[str, ...] = ()
    bitwise: bool = False  # a lost generator fails too


@dataclass(frozen=True)
class Spec:
    """Everything that a check is told to do, with defaults and command-line options applied."""

    path: Path | None  # None for a bare command
    name: str
    workdir: Path
    setup: Command | None
    command: Command
    is_script: bool  # the command's first word is a file for Python to run
    env: Mapping[str, str]
    secrets: tuple[str, ...]
    data: tuple[Path, ...]
    seeds: tuple[int, ...]
    seeding: Seeding
    repeats: int
    steps: int | None
    timeout: float  # in seconds
    device: str
    gpus_per_run: int | None  # None: a bare command sees every GPU that it may use
    tolerance: Mapping[str, Tolerance]
    metrics: tuple[Metric, ...]
    cases: tuple[Mapping[str, str], ...]
    environments: tuple[Environment, ...]  # one for each case
    warmup: int
    max_cost: float | None  # a fraction: 0.15 for 15%
    price_switches: bool
    replacements: bool
    base_require: Agreement | None  # `against.require`
    base_max_cost: float | None  # `against.max_cost`
    require: Mode
    allow: tuple[Allowance, ...]
    budget: float = 900.0  # in seconds, for the follow-up runs of a case
    paths: tuple[str, ...] = ()  # whose change makes a pull request need this check; empty for any
    ranks: int = 1  # that the command starts, if the spec leaves `gpus_per_run` to follow them
    outputs: tuple[str, ...] = ()
    ignore: tuple[Ignored, ...] = ()
    bare_tolerance: Tolerance | None = None  # `tolerance: 0.1`; without steps, it also covers undeclared metrics
    must_agree: tuple[str, ...] = ()  # keys of the matrix
    resume: Resume | None = None

    @property
    def groups(self) -> tuple[int, ...]:
        """For each case, the number of its group. A group's cases differ only in the keys under `must_agree`."""
        numbers: dict[object, int] = {}
        return tuple(numbers.setdefault(self.fixed_values(case), len(numbers) + 1) for case in self.cases)

    def fixed_values(self, case: Mapping[str, str]) -> frozenset[tuple[str, str]]:
        """Return what all cases of one group have in common."""
        return frozenset(item for item in case.items() if item[0] not in self.must_agree)
