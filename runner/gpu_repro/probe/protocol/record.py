"""The lines of a process's record. Each is one JSON object, with its kind under `t`."""

from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, NamedTuple

from . import StrEnum
from .settings import LibraryFrame, Site, StepUnit

RECORD_VERSION = 2
READABLE_VERSIONS = (1, RECORD_VERSION)
CLOCK_REALTIME_COARSE = 5  # the clock of steps and saves. Linux stamps files with it.
FINGERPRINT_BYTES = 4  # of each named tensor, in the .bin file beside the record
SHORT_FINGERPRINT_BYTES = 2  # the same in a record of real training


class Tensors(StrEnum):
    """Which tensors a `Fingerprint` line stands for."""

    INITIAL = "initial"  # weights, when they are first seen
    LOADER = "loader"  # what a DataLoader returned
    BATCH = "batch"  # a model's input in training
    INPUT = "input"  # a model's input without gradients
    OUTPUT = "output"
    LOSS = "loss"
    GRADIENTS = "gradients"
    WEIGHTS = "weights"  # after an update
    FINAL = "final"  # weights at exit, or when their model is deleted
    SAVED = "saved"  # only in version 1: the floats in a checkpoint


class ProcessState(StrEnum):
    """What a process's status file says, for the host to follow it while it runs."""

    RUNNING = "running"
    STOPPED = "stopped"  # by the step limit
    ENDED = "ended"


LINES: dict[str, type["Line"]] = {}  # by `t`


class Line:
    """A line of a record. A subclass is a dataclass, and gives the values of `t` that stand for it."""

    _tag: ClassVar[str]

    def __init_subclass__(cls, tags: tuple[str, ...]) -> None:
        cls._tag = tags[0]
        LINES.update(dict.fromkeys(tags, cls))

    def to_json(self) -> dict[str, Any]:
        """The line as a JSON object. Fields that have their default are left out, as most lines need few."""
        defaults = vars(type(self))
        fields = {
            name: value for name, value in vars(self).items() if name not in defaults or defaults[name] is not value
        }
        return {"t": self._tag, **fields}


@dataclass
class ProcessStart(Line, tags=("process",)):
    """The first line."""

    version: int
    started: float
    test: str | None = None  # under pytest, each test has records of its own
    width: int = FINGERPRINT_BYTES


@dataclass
class Role(Line, tags=("role",)):
    """Which process of the run this is, so that the host can pair it with its counterpart in another run."""

    rank: int | None = None
    pooled: bool = False  # a pool's worker, which gets its tasks by chance
    thread: bool = False  # the record is that of a thread other than the main one
    background: bool = False  # a daemon thread, which the end of the script cuts off wherever it is
    child: tuple[int, ...] = ()  # its place in multiprocessing's tree
    command: int = 0  # a checksum of its arguments, which may hold secrets


@dataclass
class Versions(Line, tags=("versions",)):
    """The device and the libraries that the process really uses."""

    versions: dict[str, str]


@dataclass
class Flags(Line, tags=("flags",)):
    """The determinism switches in force."""

    flags: dict[str, bool | str]


@dataclass
class WorkloadFacts:
    """What explains a timing. The last four are known only on a GPU."""

    precision: str | None = None
    constant_inputs: bool = False
    libraries: tuple[str, ...] = ()  # those with a determinism variable of their own
    uuid: str = ""
    capability: tuple[int, int] | None = None
    architectures: tuple[str, ...] = ()  # that this torch was built for
    peak_memory: int | None = None


@dataclass
class WorkloadSummary(Line, tags=("workload",)):
    workload: WorkloadFacts = field(default_factory=WorkloadFacts)

    def to_json(self) -> dict[str, Any]:
        return {"t": self._tag, "workload": vars(self.workload)}


@dataclass
class TensorNames(Line, tags=("names",)):
    """A list of names, written once, to which `Fingerprint.names` refers."""

    id: int
    names: tuple[str, ...]


@dataclass
class Fingerprint(Line, tags=tuple(Tensors)):
    """A digest of some tensors."""

    t: Tensors
    digest: str
    names: int | None = None  # the id of their `TensorNames`
    at: int = 0  # where the named tensors' own fingerprints begin in the .bin file
    value: float | None = None  # of a loss
    non_finite: str | None = None  # the first trained tensor that is NaN or infinite
    shapes: str | None = None  # a digest of them, for what a model returned
    model: str = ""  # the one that was called, for its input and its output
    discarded: bool = False  # the script drops that call's output
    rows: int = 0  # samples in a batch
    wait: float = 0.0  # milliseconds spent in the loader
    only: StepUnit | None = None  # it counts only if this turns out to be the process's unit
    late: bool = False  # it belongs to the step that was just closed


@dataclass
class StepEnd(Line, tags=("step",)):
    """Closes a step. The clock and the log's size let the host tell at which step a metric was written."""

    unit: StepUnit
    clock: float = 0.0
    log: int = 0
    ms: float | None = None  # None if it was not timed
    aside: bool = False  # it began with an evaluation or a checkpoint


@dataclass
class Reseeded(Line, tags=("reseeded",)):
    """torch was seeded before any training, so what came before only tried the model out."""


@dataclass
class SavedNames(Line, tags=("save-names",)):
    """The names of a saved file's parts, written once, to which `Saved.names` refers."""

    id: int
    names: tuple[str, ...]
    layouts: tuple[str, ...]  # a tensor's dtype and shape


@dataclass
class Saved(Line, tags=("save",)):
    """The script saved a file. The line is written at once, so it may come before that of the step that it follows."""

    file: str  # empty for a buffer or a stream
    clock: float
    step: int | None = None  # None in a background thread
    site: Site | None = None
    names: int = 0
    digest: str = ""  # of each part, with commas between them
    unreadable: str = ""  # why it has no parts


class TracedTensor(NamedTuple):
    """A tensor that went into an op or came out of it."""

    address: int
    fingerprint: list[int]
    dtype: str
    shape: list[int] | None


class TracedOp(NamedTuple):
    name: str
    site: Site | None
    module: str | None
    backward: bool
    numbers: int  # a checksum of its Python numbers
    inputs: tuple[TracedTensor, ...]
    outputs: tuple[TracedTensor, ...]


@dataclass
class TracedOps(Line, tags=("ops",)):
    """The ops of one step, under `Instruments.hash_ops`."""

    ops: list[TracedOp]


@dataclass(frozen=True)
class LineValue:
    """One execution of one of the user's statements. Those of a process are numbered from 0."""

    site: Site
    last_line: int
    thread: int  # 0 for the main one
    clock: float  # when it ended
    inputs: int  # a hash of the variables that it read
    value: int  # a hash of what it assigned, changed or returned, or of which way it branched
    unordered: int  # the same, whatever the order of the elements
    types: list[str]  # of those values
    sources: list[int]  # the executions that made what it read, or decided that it runs
    uses_model: bool  # it may change gradients, or meanwhile autograd recorded an op, a step ended or a file was saved
    is_branch: bool
    is_handed_on: bool  # it returns the value, or passes it to a call that is there for its side effects
    called: LibraryFrame | None  # the first function that it called outside the user's code
    steps: int = 0  # that had ended by then

    def holds(self, site: Site) -> bool:
        return site.file == self.site.file and self.site.line <= site.line <= self.last_line


@dataclass
class LineValues(Line, tags=("lines",)):
    """Some executions in a row, under `Instruments.trace_python`."""

    values: list[LineValue]

    def to_json(self) -> dict[str, Any]:
        return {"t": self._tag, **asdict(self)}


@dataclass
class Checksum(Line, tags=("checksum",)):
    """In a record of real training: the CRC-32 of all other lines so far, and of so much of the .bin file."""

    lines: int
    tensors: int
    tensor_bytes: int


@dataclass
class ProcessEnd(Line, tags=("end",)):
    """The last line of a process that trained. A record without one is never evidence."""

    stopped: bool  # by the step limit


@dataclass
class ProbeFault(Line, tags=("fault",)):
    """The probe itself failed."""

    text: str
