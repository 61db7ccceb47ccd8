"""What the host tells the probe: where to write, what to change in the run, and what to record besides the steps."""

import json
import re
from dataclasses import asdict, dataclass, field, fields
from typing import Any, NamedTuple

from . import StrEnum
from .resume import CheckpointCopies, Resumption

SETTINGS_VARIABLE = "GPU_REPRO_PROBE"  # holds the path of the settings file
RECIPE_VARIABLE = "GPU_REPRO_RECIPE"  # under `gpu-repro exec`, holds the recipe itself
RECORD_VARIABLE = "GPU_REPRO_RECORD"  # under `exec --record`, holds the folder
CACHE_VARIABLE = "GPU_REPRO_KERNEL_CACHE"  # and this one the folder for our compiled kernels
SEED_VARIABLE = "GPU_REPRO_SEED"
TEST_VARIABLE = "GPU_REPRO_TEST"  # names the pytest test that is running, also to the processes that it starts
PROBE_MARK = "gpu-repro-probe.mark"  # an empty file beside the records, mapped by each process that has the probe

MAX_SEED = 2**32 - 1  # NumPy takes no larger one
FIXED_SEED = 42  # the seed of a controlled RNG
PROFILED_STEPS = 3
EVERY_OP = "every op"  # in place of an op's name

# The determinism switches, as `Intervention.flags` and the report name them.
STRICT = "strict"
FILL = "fill_uninitialized_memory"
BENCHMARK = "cudnn.benchmark"
CUDNN_DETERMINISTIC = "cudnn.deterministic"
TF32 = "tf32"

HASH_SEED = "PYTHONHASHSEED"
CUBLAS = "CUBLAS_WORKSPACE_CONFIG"
CUBLAS_VALUES = (":4096:8", ":16:8")  # the two that make cuBLAS deterministic
XLA_FLAG = "--xla_gpu_deterministic_ops=true"  # strict mode for JAX
TENSORFLOW, JAX = "tensorflow", "jax"

REFUSAL = "does not have a deterministic implementation"  # in the error that torch raises in strict mode


def needs_cublas_variable(torch_version: str) -> bool:
    """Whether strict mode refuses every cuBLAS call without CUBLAS_WORKSPACE_CONFIG, as it does before 2.10."""
    major_minor = tuple(map(int, re.findall(r"\d+", torch_version)[:2]))
    return major_minor < (2, 10)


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

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class LibraryFrame:
    """Where in a library something happened. `file` begins with the package's folder."""

    package: str
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line} ({self.function})"


class Source(StrEnum):
    """A kind of variation between runs that the probe can control for an experiment."""

    GLOBAL_RNG = "global"  # seeded at start-up
    SEED_CALL = "seed"  # gets a fixed seed
    PRIVATE_RNG = "private"  # gets a fixed seed
    OS_ENTROPY = "os-entropy"  # drawn from a seeded RNG
    SHARED_RNG = "shared"  # each thread draws from RNGs of its own
    CLOCK = "clock"  # moves on by a fixed time with each reading
    AUTOTUNING = "autotune"  # takes the first configuration
    COMPLETION_ORDER = "unordered"  # gives results in the order of submission
    LISTING = "listing"  # sorted
    MEMORY = "memory"  # filled with a chosen value

    def at(self, where: Site | str | None) -> str:
        """Name one source of this kind, by its line or by what it is called."""
        return f"{self}:{where or ''}"


AFTER_FORK = "random-after-fork"  # a global RNG: Python seeds `random` afresh from the OS in a forked child
EVERYWHERE = "*"  # in `Intervention.fills`, all lines that have no entry of their own


class Edit(NamedTuple):
    """Text to put into the run's own copy of a source file."""

    file: str
    offset: int  # in bytes
    text: str  # UTF-8. The bytes of a file in another encoding are kept as `surrogateescape` does.
    length: int = 0  # of the bytes that it replaces

    def applied_to(self, source: bytes) -> bytes:
        return source[: self.offset] + self.text.encode(errors="surrogateescape") + source[self.offset + self.length :]


@dataclass(frozen=True)
class Intervention:
    """What we change in a run. The default changes nothing."""

    flags: dict[str, bool] = field(default_factory=dict)  # enforced even if the script sets them otherwise
    variables: dict[str, str] = field(default_factory=dict)  # set before it starts, and enforced too
    permit_refused: bool = False  # run any op that strict mode refuses natively, and record it
    allowed_ops: tuple[str, ...] = ()  # refused ops that run natively, at no cost to the others
    replacements: bool = False  # use our kernels for the ops that strict mode refuses
    controls: tuple[str, ...] = ()  # sources of variation to control, as `Source.at` names them
    reverses_listings: bool = False  # list directories in reverse order, as another disk might
    fills: dict[str, int] = field(default_factory=dict)  # the value for new memory, by source or EVERYWHERE
    waits_for_gpu: bool = False  # each op does, so that no two CUDA streams run at once
    edits: tuple[Edit, ...] = ()

    def __or__(self, other: "Intervention") -> "Intervention":
        """Combine two interventions, field by field. Where both set one key, `other` wins."""
        merged: dict[str, Any] = {}
        for name in (item.name for item in fields(self)):
            ours, theirs = getattr(self, name), getattr(other, name)
            merged[name] = tuple(dict.fromkeys(ours + theirs)) if isinstance(ours, tuple) else ours | theirs
        return Intervention(**merged)


@dataclass(frozen=True)
class Instruments:
    """What a follow-up run records besides its steps. Each is too slow for ordinary runs, and changes no result."""

    trace_python: bool = False  # follow the user's lines: their RNGs, their use of the clock, and their values
    list_sets: bool = False  # find where the user's code iterates over a set
    replay_ops: bool = False  # run ops twice on equal inputs, and compare
    suspect_op: str = ""  # with `replay_ops`: run this op, or `EVERY_OP`, many more times, as its race may be rare
    check_streams: bool = False  # find CUDA streams that use a tensor without waiting for each other
    hash_ops: bool = False  # fingerprint every op's inputs and outputs, from the focus step on
    profile: bool = False  # time each op
    focus: int = 1  # the step at which the runs diverge
    unit: StepUnit = StepUnit.OPTIMIZER  # in which `focus` is counted


@dataclass(frozen=True)
class BaseFiles:
    """For a run of the base commit: the files through which the change could reach it all the same."""

    changed: tuple[str, ...] = ()  # those that the change touches, relative to the project
    recent: tuple[str, ...] = ()  # those that git does not track, and that are newer than the commit


@dataclass(frozen=True, kw_only=True)
class ProbeSettings:
    """The settings of one run, which every Python process in it loads as it starts."""

    project: str  # the run's own copy of the project
    checkout: str | None = None  # the original, which all runs can reach. None if the script runs in place.
    mount: str | None = None  # where a container shows the copy a second time, for editable installs
    records: str = ""  # the folder to write to
    log: str = ""
    scratch: str = ""  # the check's temporary folder
    cache: str | None = None  # for bytecode and our kernels; it may outlive the check

    seed: int = 1
    seeding: Seeding = Seeding.SCRIPT
    steps: int | None = None  # stop the script after so many
    warmup: int = 0
    intervention: Intervention = field(default_factory=Intervention)
    instruments: Instruments = field(default_factory=Instruments)
    base: BaseFiles | None = None
    checkpoints: CheckpointCopies | None = None
    resume: Resumption | None = None

    check_started: float = 0.0
    run_started: float = 0.0
    shares: bool = False  # it starts beside other runs
    timed: bool = False  # after its first steps it waits to have the machine to itself, and for its `TimingPlan`
    port: str = ""  # at which its ranks can meet

    @property
    def roots(self) -> list[str]:
        """Every folder under which the project's files can be reached, the run's own copy first."""
        return [root for root in (self.project, self.checkout, self.mount) if root]

    def save(self, path: str) -> None:
        with open(path, "w", encoding="utf-8") as file:
            json.dump(asdict(self), file)

    @staticmethod
    def load(path: str) -> "ProbeSettings":
        """Read what `save` wrote. Tuples come back as lists, which the probe only searches."""
        with open(path, encoding="utf-8") as file:
            data = json.load(file)
        data["seeding"] = Seeding(data["seeding"])
        data["intervention"] = Intervention(**data["intervention"])
        data["instruments"] = Instruments(**data["instruments"] | {"unit": StepUnit(data["instruments"]["unit"])})
        data["base"] = data["base"] and BaseFiles(**data["base"])
        data["checkpoints"] = data["checkpoints"] and CheckpointCopies(**data["checkpoints"])
        data["resume"] = data["resume"] and Resumption(**data["resume"])
        return ProbeSettings(**data)
