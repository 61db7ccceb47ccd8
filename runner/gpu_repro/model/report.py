"""The report. Its fields are those of report.json, and schemas/report.schema.json describes them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpu_repro.model.enums import Agreement, Mode, RunOutcome, Verdict
from gpu_repro.model.finding import Finding, Problem
from gpu_repro.probe.protocol.settings import Seeding, StepUnit

SCHEMA_VERSION = 1


LIBRARIES = {"torch": "torch", "tensorflow": "TensorFlow", "jax": "JAX", "cuda": "CUDA", "cudnn": "cuDNN"}


@dataclass(frozen=True)
class Cost:
    ratio: float
    low: float
    high: float

    def __str__(self) -> str:
        """The cost in percent, with its interval: +12% (9 to 15)."""
        ratio, low, high = (round((value - 1) * 100) for value in (self.ratio, self.low, self.high))
        if low == high:  # it would read as if there were no doubt at all
            return f"{self.ratio - 1:+.1%} ({(self.low - 1) * 100:.1f} to {(self.high - 1) * 100:.1f})"
        return f"{ratio:+d}% ({low} to {high})"


@dataclass(frozen=True)
class Speed:
    timed_steps: int  # over all runs
    steps_per_second: float
    step_ms_low: float  # the 95% interval of the mode's step time
    step_ms_high: float
    samples_per_second: float | None = None
    peak_memory_bytes: int | None = None
    joules_per_step: float | None = None


@dataclass(frozen=True)
class Telemetry:
    """The card while a mode's steps were timed. Shares run from 0 to 1, and None is unknown."""

    watts: float | None = None
    watts_limit: float | None = None
    sm_mhz: float | None = None
    throttle_reasons: tuple[str, ...] = ()
    utilisation: float | None = None  # as nvidia-smi shows it
    sm_activity: float | None = None
    tensor_activity: float | None = None
    unknown: str | None = None  # what could not be read, and why


@dataclass(frozen=True)
class GpuSample:
    seconds: float  # since the first sample
    mode: str
    watts: float | None
    sm_mhz: float | None


@dataclass(frozen=True)
class Recipe:
    """The cheapest mode whose runs were identical. `gpu-repro exec` holds it, from recipe.json."""

    mode: str
    confirmed_by: int  # identical runs
    flags: Mapping[str, bool]
    variables: Mapping[str, str]
    replacements: bool
    allowed_ops: tuple[str, ...]  # refused ops that run natively
    exports: tuple[str, ...]  # shell lines, for before Python starts
    lines: tuple[str, ...]  # Python lines, for the top of the script


@dataclass(frozen=True)
class SwitchCost:
    switch: str
    against: str  # the setting that it is compared with
    cost: Cost | None
    inconclusive: str | None = None


@dataclass(frozen=True)
class OpTime:
    """Milliseconds a step, by mode."""

    op: str
    ms: Mapping[str, float]


@dataclass(frozen=True)
class MetricReport:
    max_delta: float | None
    seed_mean: float | None
    seed_std: float | None
    step: int


@dataclass(frozen=True)
class ModeReport:
    agreement: Agreement
    first_step: int | None = None
    first_difference: str | None = None
    not_tolerated: str | None = None
    metrics: Mapping[str, MetricReport] = field(default_factory=dict)
    step_ms: float | None = None
    cost: Cost | None = None
    flags: Mapping[str, bool | str] = field(default_factory=dict)
    inconclusive: str | None = None  # why there is no step time, or no cost
    speed: Speed | None = None
    telemetry: Telemetry | None = None


@dataclass(frozen=True)
class MetricChange:
    base: float
    head: float
    noise: float | None = None  # the size of a difference that seed noise would explain; None with too few seeds
    significant: bool | None = None


@dataclass(frozen=True)
class BaseReport:
    """The deterministic runs beside those of another commit."""

    ref: str
    commit: str  # empty if `ref` could not be found
    agreement: Agreement  # bitwise, within-tolerance, diverged or inconclusive
    first_step: int | None = None
    first_difference: str | None = None
    inconclusive: str | None = None  # why
    metrics: Mapping[str, MetricChange] = field(default_factory=dict)
    cost: Cost | None = None  # head's step time over base's
    cost_inconclusive: str | None = None
    untested: str | None = None  # such as changed dependencies that were not built
    uncounted: str | None = None  # what differs, and did not count towards `agreement`


@dataclass(frozen=True)
class SeedSpread:
    """The last value of one metric, over the seeds."""

    values: tuple[float, ...]  # one for each seed
    mean: float
    std: float
    low: float  # the 95% interval of the mean
    high: float
    run_std: float | None = None  # between runs as written that have one seed
    noise: float | None = None  # a smaller difference between two such means is not significant
    smaller: float | None = None
    seeds_needed: int | None = None  # on each side, to see a difference of `smaller`


@dataclass(frozen=True)
class SeedReport:
    mode: str  # whose runs these are
    moves_weights: bool | None
    moves_data_order: bool | None
    metrics: Mapping[str, SeedSpread]


@dataclass(frozen=True)
class LossCurve:
    mode: str
    seed: int
    runs: int  # that look like this
    values: tuple[float | None, ...]


@dataclass(frozen=True)
class Curves:
    """Each point stands for the steps since the point before it. None is unknown, or not finite."""

    steps: tuple[int, ...]
    losses: tuple[LossCurve, ...]
    gaps: Mapping[str, tuple[float | None, ...]]  # by mode: the largest difference between runs with one seed


@dataclass(frozen=True)
class RunReport:
    mode: str
    seed: int
    purpose: str
    outcome: RunOutcome
    steps: int
    seconds: float
    folder: str


@dataclass(frozen=True)
class CaseReport:
    name: str
    verdict: Verdict
    summary: str
    steps_compared: int = 0
    step_unit: StepUnit | None = None
    stopped_early: bool = False
    environment: Mapping[str, str] = field(default_factory=dict)
    modes: Mapping[str, ModeReport] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    problems: tuple[Problem, ...] = ()
    runs: tuple[RunReport, ...] = ()
    files_compared: tuple[str, ...] = ()
    values: Mapping[str, str] = field(default_factory=dict)  # of the matrix
    precision: str | None = None  # what the script asked for: float32, tf32, bfloat16, float16 or float64
    recipe: Recipe | None = None
    replacements: tuple[str, ...] = ()  # the ops that our kernels stood in for
    switches: tuple[SwitchCost, ...] = ()
    op_times: tuple[OpTime, ...] = ()
    gpu_samples: tuple[GpuSample, ...] = ()
    base: BaseReport | None = None
    number: int | None = None  # its place in the whole matrix, from 1
    over_seeds: SeedReport | None = None
    suggested_tolerance: Mapping[str, float] = field(default_factory=dict)  # absolute, by metric
    curves: Curves | None = None


@dataclass(frozen=True)
class Shard:
    index: int  # from 1
    count: int
    cases: int = 0  # in all shards together
    plan: str | None = None  # a digest of what was asked for. None if the check never began


@dataclass(frozen=True)
class Report:
    schema_version: int
    tool_version: str
    name: str
    verdict: Verdict
    summary: str
    command: str
    commit: str | None = None
    require: Mode | None = None
    seeding: Seeding | None = None
    seeds: tuple[int, ...] = ()
    repeats: int | None = None
    cases: tuple[CaseReport, ...] = ()
    problems: tuple[Problem, ...] = ()
    shard: Shard | None = None
