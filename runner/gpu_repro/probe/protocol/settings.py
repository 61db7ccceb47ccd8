"""What the host tells the probe. Both sides import this module."""

import json
from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple

from . import StrEnum

VARIABLE = "GPU_REPRO_PROBE"  # holds the path of the settings file
RECIPE_VARIABLE = "GPU_REPRO_RECIPE"  # under `gpu-repro exec`, holds the recipe itself
SEED_VARIABLE = "GPU_REPRO_SEED"
RECORD_VERSION = 1
EVERYWHERE = "*"
AFTER_FORK = "random-after-fork"  # Python seeds `random` afresh from the OS in a forked child
PROFILED_STEPS = 3
MAX_SEED = 2**32 - 1  # NumPy takes no larger one
FIXED_SEED = 42  # what a pinned generator is seeded with


class StepUnit(StrEnum):
    """What counts as one step, weakest first. A process is counted in the strongest unit that it shows."""

    FORWARD = "forward"
    BACKWARD = "backward"
    OPTIMIZER = "optimizer"

    @property
    def strength(self) -> int:
        return list(StepUnit).index(self)


class Seeding(StrEnum):
    """Who seeds the global RNGs: the spec's `seeding`."""

    SCRIPT = "script"
    RUNNER = "runner"
    OVERRIDE = "override"


class Site(NamedTuple):
    """A line of the user's code. `file` is relative to the project if it lies inside."""

    file: str
    line: int


def pin_name(kind: str, what: Site | str | None) -> str:
    """Names one source of variation, so that an experiment can hold it still."""
    return f"{kind}:{what.file}:{what.line}" if isinstance(what, Site) else f"{kind}:{what or ''}"


@dataclass(frozen=True)
class Changes:
    """What a run does besides watching. The default changes nothing."""

    flags: dict[str, bool] = field(default_factory=dict)  # held against the script
    variables: dict[str, str] = field(default_factory=dict)  # set before it starts, and held too
    permit_refused: bool = False  # run an op that strict mode refuses natively, and note it
    allowed_ops: tuple[str, ...] = ()  # refused ops that run natively, at no cost to the others
    replacements: bool = False  # our kernels for the ops that strict mode refuses
    profile: bool = False  # note how long each op takes
    pins: tuple[str, ...] = ()  # sources of variation that are held still
    reverse: tuple[str, ...] = ()  # directory listings, by pin name
    memory: dict[str, int] = field(default_factory=dict)  # what fills new memory, by pin name or EVERYWHERE
    inserts: tuple[tuple[str, int, str], ...] = ()  # text for the run's own copy: file, byte offset, text
    scout: bool = False  # look for generators in ways that are too slow for ordinary runs
    list_sets: bool = False  # note where the user's code iterates over a set
    twin: bool = False  # run ops twice and compare
    values: bool = False  # fingerprint every op's inputs and outputs in the focus step
    focus: int = 1  # the step at which the runs part
    unit: StepUnit = StepUnit.OPTIMIZER  # in which `focus` is counted

    def plus(self, other: "Changes") -> "Changes":
        """With the other's flags, variables, pins, fills and inserts on top."""
        return replace(
            self,
            flags=self.flags | other.flags,
            variables=self.variables | other.variables,
            pins=tuple(dict.fromkeys(self.pins + other.pins)),
            memory=self.memory | other.memory,
            inserts=tuple(dict.fromkeys(self.inserts + other.inserts)),
        )


@dataclass(frozen=True)
class Settings:
    records: str
    log: str
    roots: list[str]  # the run's copy of the project, then the original
    scratch: str
    check_started: float
    run_started: float
    seed: int
    seeding: Seeding
    steps: int | None
    changes: Changes
    warmup: int = 0
    cache: str | None = None  # for bytecode and our kernels; it may outlive the check
    company: int = 0  # how many runs take turns, this one included; 0 if it has the machine to itself
    changed: list[str] | None = None  # in a run of the base commit, the files that the change touches
    recent: tuple[str, ...] = ()  # there, the files that git does not track and that are newer than the commit
    leader: str | None = None  # the trail of the run that this one must stay behind

    def save(self, path: str) -> None:
        with open(path, "w", encoding="utf-8") as file:
            json.dump(asdict(self), file)

    @staticmethod
    def load(path: str) -> "Settings":
        with open(path, encoding="utf-8") as file:
            fields = json.load(file)
        return Settings(**{**fields, "changes": Changes(**fields["changes"])})
