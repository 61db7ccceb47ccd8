"""What the probe reports besides the steps: seeding calls, switches, directory listings and the like.

The probe writes one with `record.event(SeedCall(...))`, and the host reads them with `recording.events(SeedCall)`.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar

from .settings import LibraryFrame, Site

EVENTS: dict[str, type["Event"]] = {}  # by kind


@dataclass(frozen=True, kw_only=True)
class Event:
    """Something that happened in the script.

    In a record it is a `note` line. A subclass gives its `kind`, and says which of its fields are stored under the
    line's `what` and `value`. The others are stored under `detail`.
    """

    site: Site | None = None  # the innermost line of the user's code
    frame: LibraryFrame | None = None  # the innermost one that this line called
    step: int = 0  # the step that was in progress. The record fills it in.

    kind: ClassVar[str]
    _stored_as: ClassVar[dict[str, str]]

    def __init_subclass__(cls, kind: str, **stored_as: str) -> None:
        cls.kind, cls._stored_as = kind, stored_as
        EVENTS[kind] = cls

    def to_line(self, step: int) -> dict[str, Any]:
        line = {"t": "note", "kind": self.kind, "site": self.site, "what": "", "value": "", "step": step}
        detail = {name: value for name, value in asdict(self).items() if name not in ("site", "step")}
        if self.frame is None:
            del detail["frame"]
        for key, name in self._stored_as.items():
            line[key] = detail.pop(name)
        return {**line, "detail": detail}

    @classmethod
    def fields_in(cls, line: Mapping[str, Any]) -> dict[str, Any]:
        """Undo `to_line`: the event's fields by name, for the host to validate."""
        named = {name: line[key] for key, name in cls._stored_as.items()}
        return {**line["detail"], **named, "site": line["site"], "step": line["step"]}


# The process


@dataclass(frozen=True)
class TorchImported(Event, kind="torch", value="version"):
    version: str


@dataclass(frozen=True)
class CompilerImported(Event, kind="compiler"):
    """The script uses torch.compile."""


@dataclass(frozen=True)
class GraphCaptured(Event, kind="cuda-graph"):
    """The script captures a CUDA graph."""


@dataclass(frozen=True)
class RanWithoutTorch(Event, kind="ran"):
    """The probe was loaded in a process that trains with another framework, or none, so it missed no step."""

    versions: dict[str, str]


@dataclass(frozen=True)
class EnvironmentUsed(Event, kind="environment"):
    """What a process ran with, as it exits."""

    machine: dict[str, str]  # `cpu`, and with torch `threads`
    libraries: dict[str, str]  # the version of each distribution that it imported
    script: str | None = None  # the file that it was started with


@dataclass(frozen=True)
class FirstStepTaken(Event, kind="first-step"):
    """A process ended its first step, or its first in a stronger unit."""

    clock: float  # unlike a step's own, it never lags behind the time stamp of an earlier file


@dataclass(frozen=True)
class ChildStarted(Event, kind="child"):
    """The script started a process, such as a pool's worker, which may never run a line of the user's."""

    pid: int


@dataclass(frozen=True)
class Crashed(Event, kind="crash", what="exception"):
    exception: str


@dataclass(frozen=True)
class UnseenBackward(Event, kind="unseen-backward"):
    """Gradients were taken inside torch.func, where tensors hold no values that we can read."""


# Random numbers


@dataclass(frozen=True)
class SeedOption:
    """A way to seed a library's RNG: a parameter of the call at `site`, or a method of the object that is called."""

    site: Site
    callee: str
    parameter: str = ""
    method: str = ""
    receiver: str = ""  # the variable whose method it is, if the call at `site` only uses that object


@dataclass(frozen=True)
class SeedCall(Event, kind="seed", what="rng", value="seed"):
    """An RNG was seeded."""

    rng: str
    seed: str  # as text that is equal between runs exactly when the seed is
    caller: Site | None = None  # the line that called the function in which `site` lies
    clock: float = 0.0
    options: tuple[SeedOption, ...] = ()


@dataclass(frozen=True)
class UnseededPrivateRng(Event, kind="private", what="rng"):
    """An RNG object was made without a seed, and took one from the OS."""

    rng: str
    caller: Site | None = None
    options: tuple[SeedOption, ...] = ()


@dataclass(frozen=True)
class SharedRngUsed(Event, kind="shared-rng", what="rng"):
    """A thread drew from an RNG that other threads use too."""

    rng: str  # random, numpy or torch


@dataclass(frozen=True)
class UnseededDraw(Event, kind="unseeded", what="rng"):
    """The first draw from a global RNG that nobody had seeded."""

    rng: str


@dataclass(frozen=True)
class UnseededTensorFlowDraw(Event, kind="unseeded-tensorflow"):
    """A draw from TensorFlow's global RNG before it was seeded."""


@dataclass(frozen=True)
class OsEntropyRead(Event, kind="os-entropy"):
    """The user's code called `os.urandom`, `secrets`, `uuid4` or `SystemRandom`."""


@dataclass(frozen=True)
class ClockRead(Event, kind="clock", what="package"):
    package: str  # empty for the user's own code


# Order


@dataclass(frozen=True)
class CompletionOrderUsed(Event, kind="unordered", what="api"):
    """Results are taken in the order in which workers finish."""

    api: str  # DataLoader, imap_unordered or as_completed


@dataclass(frozen=True)
class DirectoryListed(Event, kind="listing", what="function"):
    function: str = ""  # such as walk or glob; empty for listdir


@dataclass(frozen=True)
class SetIteration(Event, kind="set-use"):
    """A place in the source that may depend on the order of a set."""

    begin: int  # the set's byte offsets in its file
    end: int


@dataclass(frozen=True)
class NotebookRun(Event, kind="notebook", what="file", value="code"):
    """The Python that a notebook's cells became, under the line numbers that events have."""

    file: str
    code: str


@dataclass(frozen=True)
class HashCall(Event, kind="hash-call"):
    """A call of `hash()` in the source."""


# Switches


@dataclass(frozen=True)
class SwitchSet(Event, kind="flag", what="switch", value="value"):
    """The script set a determinism flag or variable."""

    switch: str
    value: str
    held: bool  # we kept the mode's own value instead
    variable: bool = False  # it is an environment variable


@dataclass(frozen=True)
class VariableSetLate(Event, kind="late-variable", what="name", value="value"):
    """The script set an environment variable after Python or CUDA had read it."""

    name: str
    value: str


# Ops and kernels


@dataclass(frozen=True)
class OpDiffered(Event, kind="differs", what="op"):
    """Run twice on equal inputs, an op gave different outputs."""

    op: str
    module: str | None
    backward: bool


@dataclass(frozen=True)
class TracerFailed(Event, kind="tracer-failed", what="op", value="error"):
    """An op could not be traced, and ran untraced. That is our bug."""

    op: str
    error: str


@dataclass(frozen=True)
class StreamCreated(Event, kind="stream"):
    """The script, or a library other than torch, made a CUDA stream."""


@dataclass(frozen=True)
class StreamRace(Event, kind="stream-race", what="op"):
    """An op used a tensor that an earlier op on another stream used too, with no wait between them. One wrote to it."""

    op: str
    writes: bool
    earlier_op: str
    earlier_writes: bool
    earlier_site: Site | None


@dataclass(frozen=True)
class OpRefused(Event, kind="refused", what="op", value="kernel"):
    """Strict mode refused an op, which we then ran natively."""

    op: str
    kernel: str  # as torch's error names it
    module: str | None
    backward: bool


@dataclass(frozen=True)
class ReplacementUsed(Event, kind="replacement", what="op"):
    op: str


@dataclass(frozen=True)
class AutotunerChose(Event, kind="autotune", what="kernel", value="config"):
    kernel: str
    config: str


@dataclass(frozen=True)
class MemoryAllocated(Event, kind="allocation", what="library"):
    """Memory was allocated and left uninitialised."""

    library: str  # torch or numpy


@dataclass(frozen=True)
class OpsProfiled(Event, kind="op-times"):
    ms: dict[str, float] = field(default_factory=dict)  # a step, by op


# Ranks


@dataclass(frozen=True)
class DataParallel(Event, kind="data-parallel", what="wrapper"):
    """These ranks train one model, each on its own part of the data."""

    wrapper: str  # DDP or FSDP
    ranks: tuple[int, ...]
    replicated: tuple[str, ...] = ()  # the weights that must be equal on all of them


@dataclass(frozen=True)
class WrapperBypassed(Event, kind="bypass"):
    """The module inside DistributedDataParallel was called with gradients, and not through it."""


@dataclass(frozen=True)
class EpochShuffled(Event, kind="shuffled", what="sampler"):
    """A sampler that shuffles began an epoch of training."""

    sampler: str  # its class, and a number that tells it from others
    order: tuple[int, ...]  # the first indices
    seed: int | None = None  # from which a DistributedSampler draws the order that it deals out


# Resuming


@dataclass(frozen=True)
class CheckpointCopied(Event, kind="checkpoint-copied"):
    """The run's files were copied at the end of this step. `site` is the line that saved the checkpoint."""

    copy: str = ""  # the copy's folder, under the check's temporary one
    checkpoint: str = ""  # relative to the run's folder
    files: tuple[str, ...] = ()  # all that was written with it
    error: str = ""  # why there is no copy


@dataclass(frozen=True)
class CheckpointOpened(Event, kind="checkpoint-opened"):
    """A resumed run began to read its checkpoint."""


@dataclass(frozen=True)
class StateDiffers(Event, kind="state-differs", what="state"):
    """A resumed run has other state than the unbroken one had."""

    state: str  # a `State`
    how: str


@dataclass(frozen=True)
class SchedulersAt(Event, kind="schedulers"):
    """At the end of the step in which a checkpoint is copied, and of a resumed run's first steps."""

    counts: tuple[tuple[str, int], ...]  # each scheduler's class, and its `last_epoch`


@dataclass(frozen=True)
class SameSamples(Event, kind="same-samples"):
    """A resumed run's DataLoader gave the indices that the unbroken one's did."""


@dataclass(frozen=True)
class DataSetDrew(Event, kind="data-set-drew", what="states"):
    """A data set drew random numbers for a batch."""

    states: str  # a checksum of the generators that it used, afterwards
    clock: float


# Files


@dataclass(frozen=True)
class WroteOutside(Event, kind="wrote-outside", value="path"):
    """The run opened a file outside the project for writing."""

    path: str


@dataclass(frozen=True)
class OutsideFileRead(Event, kind="outside-file", value="path"):
    """The run read a file outside the project that an earlier run of this check had written."""

    path: str
    written: float = 0.0  # when
    binary: bool = False  # Python opened it in binary mode, as `torch.load` does


@dataclass(frozen=True)
class OutsideFileFound(Event, kind="outside-file-found", value="path"):
    """The run looked for such a file, and found it. C code may then have read it unseen."""

    path: str
    written: float


@dataclass(frozen=True)
class FileMade(Event, kind="file-made", value="path"):
    """The run looked for a file or a folder in vain, and then made it."""

    path: str  # relative to the project if it lies inside
    written: float  # when it was last written
    outside: bool


@dataclass(frozen=True)
class InstalledCopyImported(Event, kind="installed-copy", what="file"):
    """A run of the base commit imported an installed copy of a file that the change touches."""

    file: str


@dataclass(frozen=True)
class CheckoutRead(Event, kind="checkout-read", what="file"):
    """A run of the base commit read a changed file from the checkout, and not from its own copy."""

    file: str


@dataclass(frozen=True)
class RecentFileRead(Event, kind="recent-read", value="file"):
    """A run of the base commit read a file that git does not track, and that the new code may have made."""

    file: str
