"""What the host tells the probe. Both sides import this module."""

import json
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

VARIABLE = "GPU_REPRO_PROBE"  # holds the path of the settings file
RECORD_VERSION = 1
FIXED_SEED = 42  # what a pinned generator is seeded with

# Step units, weakest first. A run is counted in the strongest one that it shows.
UNITS = ("forward", "backward", "optimizer")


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
    pins: tuple[str, ...] = ()
    shuffle: tuple[str, ...] = ()  # directory listings, by pin name
    shuffle_seed: int = 0
    fill_memory: bool = False  # uninitialised memory gets a marker value, or zeros where pinned
    scout: bool = False  # look for generators in ways that are too slow for ordinary runs
    twin: bool = False  # run ops twice and compare
    focus: int | None = None  # the step at which the runs part
    values: bool = False  # fingerprint every op's inputs and outputs in the focus step


@dataclass(frozen=True)
class Settings:
    records: str
    log: str
    roots: list[str]  # the run's copy of the project, then the original
    scratch: str
    check_started: float
    run_started: float
    seed: int
    seeding: str
    steps: int | None
    changes: Changes

    def save(self, path: str) -> None:
        with open(path, "w", encoding="utf-8") as file:
            json.dump(asdict(self), file)

    @staticmethod
    def load(path: str) -> "Settings":
        with open(path, encoding="utf-8") as file:
            fields = json.load(file)
        return Settings(**{**fields, "changes": Changes(**fields["changes"])})
