"""The changes that a patch can make. Each names a place in the unpatched source.

A site's line may be any line of a statement that has several.
"""

from dataclasses import dataclass

from gpu_repro.probe.protocol.settings import Site


@dataclass(frozen=True)
class Seed:
    """The script's own seed where that is certainly defined, and else `value`."""

    value: int


@dataclass(frozen=True)
class AddSwitches:
    """Put lines after a file's leading imports, and import those of the modules that are missing."""

    file: str
    lines: tuple[str, ...]
    imports: tuple[str, ...]


@dataclass(frozen=True)
class SeedGlobals:
    """Seed a global generator before `site`, where it was first used without a seed."""

    site: Site
    rng: str  # random, numpy or torch
    seed: Seed
    main_file: str


@dataclass(frozen=True)
class SeedEarlier:
    """Repeat the seeding call at `site` earlier in its block, or the call of the helper that it is in, at `caller`."""

    site: Site
    caller: Site | None


@dataclass(frozen=True)
class SetArgument:
    """Replace an argument that a call has by `keyword` or at `position`, or else add it."""

    site: Site
    callee: str  # the last part of its name
    keyword: str  # empty for an argument that has no keyword
    value: Seed | str  # a string is source text
    position: int | None = None


@dataclass(frozen=True)
class CallSeedMethod:
    """Call `method` with the seed, once, on the object whose `callee` is called at `site`."""

    site: Site
    callee: str  # `__call__` if the object itself is called, and `__init__` if the statement makes it
    method: str
    seed: Seed
    receiver: str = ""  # a variable to call it on instead


@dataclass(frozen=True)
class SortSet:
    """Put `sorted()` around the expression between two byte offsets. No line number changes."""

    site: Site
    begin: int
    end: int


@dataclass(frozen=True)
class KeepInsertionOrder:
    """Use `dict.fromkeys` in place of a statement's sets, for items that cannot be sorted."""

    site: Site


@dataclass(frozen=True)
class SortListing:
    """Sort a directory listing."""

    site: Site


@dataclass(frozen=True)
class TakeInOrder:
    """Take workers' results in the order of submission, and not of completion."""

    site: Site


@dataclass(frozen=True)
class SetSwitch:
    """Make a statement set a switch as `line` does, or add `line` after it if a library sets the switch."""

    site: Site
    line: str


Change = (
    AddSwitches
    | SeedGlobals
    | SeedEarlier
    | SetArgument
    | CallSeedMethod
    | SortSet
    | KeepInsertionOrder
    | SortListing
    | TakeInOrder
    | SetSwitch
)
