"""A validated spec. The schema holds the defaults and says what each key means."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gpu_repro.model.enums import Agreement, Mode
from gpu_repro.probe.protocol.settings import Seeding
from gpu_repro.spec.commands import Command
from gpu_repro.spec.environment import Environment

LOSS = "loss"


@dataclass(frozen=True)
class Tolerance:
    absolute: float = 0.0
    relative: float = 0.0

    def covers(self, low: float, high: float) -> bool:
        return high - low <= self.absolute + self.relative * max(abs(low), abs(high))


@dataclass(frozen=True)
class Metric:
    name: str
    pattern: str | None = None
    file: str | None = None
    key: str | None = None
    curve: bool = False


@dataclass(frozen=True)
class Allowance:
    finding: str
    reason: str
    op: str | None = None


@dataclass(frozen=True)
class Spec:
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
    timeout: float
    device: str
    gpus_per_run: int | None  # None: a bare command sees every card that it may use
    tolerance: Mapping[str, Tolerance]
    metrics: tuple[Metric, ...]
    cases: tuple[Mapping[str, str], ...]
    environments: tuple[Environment, ...]  # one for each case
    warmup: int
    max_cost: float | None  # a share: 0.15 for 15%
    price_switches: bool
    replacements: bool
    base_require: Agreement | None
    base_max_cost: float | None
    require: Mode
    allow: tuple[Allowance, ...]
    outputs: tuple[str, ...] = ()
    bare_tolerance: Tolerance | None = None  # it also covers the metrics that we find in a script without steps
