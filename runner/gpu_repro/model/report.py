"""The report. Its fields are those of report.json, and schemas/report.schema.json describes them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpu_repro.model.enums import Agreement, Mode, RunOutcome, Verdict
from gpu_repro.model.finding import Finding, Problem
from gpu_repro.probe.protocol.settings import Seeding, StepUnit

SCHEMA_VERSION = 1

# How reports spell each library, by its key in a case's `environment`.
LIBRARIES = {"torch": "torch", "tensorflow": "TensorFlow", "jax": "JAX", "cuda": "CUDA", "cudnn": "cuDNN"}


@dataclass(frozen=True)
class Cost:
    """A ratio of two step times, with its 95% interval."""

    ratio: float
    low: float
    high: float

    def __str__(self) -> str:
        """The cost in percent, with its interval: +12% (9 to 15)."""
        ratio, low, high = (round((value - 1) * 100) for value in (self.ratio, self.low, self.high))
        if low == high:  # it would read as if there were no uncertainty
            return f"{self.ratio - 1:+.1%} ({(self.low - 1) * 100:.1f} to {(self.high - 1) * 100:.1f})"
        return f"{ratio:+d}% ({low} to {high})"


@dataclass(frozen=True)
class Speed:
    """How fast a mode ran, and the memory and energy that it took."""

    timed_steps: int  # over all runs
    steps_per_second: float
    step_ms_low: float  # the 95% interval of the mode's step time
    step_ms_high: float
    samples_per_second: float | None = None
    peak_memory_bytes: int | None = None
    joules_per_step: float | None = None


@dataclass(frozen=True)
class Telemetry:
    """The GPU's median readings during a mode's timed steps. Shares run from 0 to 1, and None is unknown."""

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
    """One point of the charts of power and clock."""

    seconds: float  # since the first sample
    mode: str
    watts: float | None
    sm_mhz: float | None


@dataclass(frozen=True)
class Recipe:
    """The switches of the cheapest mode whose runs were identical. `gpu-repro exec` enforces them."""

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
    """What one determinism switch costs by itself."""

    switch: str
    against: str  # the setting that it is compared with
    cost: Cost | None
    inconclusive: str | None = None


@dataclass(frozen=True)
class OpTime:
    """The milliseconds that one op takes in a step, by mode."""

    op: str
    ms: Mapping[str, float]


@dataclass(frozen=True)
class MetricReport:
    """One metric in one mode: how far it differs between repeats, and how it varies over the seeds."""

    max_delta: float | None  # the largest difference between runs with one seed
    seed_mean: float | None
    seed_std: float | None
    step: int  # steps done when it was written


@dataclass(frozen=True)
class ModeReport:
    """The runs of one mode: how well they agree, and how fast they were."""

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
    """One metric's mean over the seeds, at the base commit and at this one."""

    base: float
    head: float
    noise: float | None = None  # the size of a difference that seed noise would explain; None with too few seeds
    significant: bool | None = None


@dataclass(frozen=True)
class BaseReport:
    """How the runs compare with those of the commit that --against names."""

    ref: str
    commit: str  # empty if `ref` could not be found
    agreement: Agreement  # bitwise, within-tolerance, diverged or inconclusive
    first_step: int | None = None
    first_difference: str | None = None
    inconclusive: str | None = None  # why the commits could not be compared
    metrics: Mapping[str, MetricChange] = field(default_factory=dict)
    cost: Cost | None = None  # head's step time over base's
    cost_inconclusive: str | None = None
    untested: str | None = None  # such as changed dependencies that were not built
    uncounted: str | None = None  # what differs, and did not count towards `agreement`
    packages: Mapping[str, tuple[str | None, str | None]] = field(default_factory=dict)  # base's and head's version


@dataclass(frozen=True)
class SeedSpread:
    """How the last value of one metric varies over the seeds."""

    values: tuple[float, ...]  # one for each seed
    mean: float
    std: float
    low: float  # the 95% interval of the mean
    high: float
    run_std: float | None = None  # between runs as written that have one seed
    noise: float | None = None  # a smaller difference between two such means is not significant
    smaller: float | None = None  # a round number, at most half of `noise`
    seeds_needed: int | None = None  # on each side, to see a difference of `smaller`


@dataclass(frozen=True)
class SeedReport:
    """What a change of seed does."""

    mode: str  # whose runs these are
    moves_weights: bool | None
    moves_data_order: bool | None
    metrics: Mapping[str, SeedSpread]


@dataclass(frozen=True)
class LossCurve:
    """The thinned loss of one run, or of several in which it is the same."""

    mode: str
    seed: int
    runs: int  # how many runs have this curve
    values: tuple[float | None, ...]


@dataclass(frozen=True)
class Curves:
    """A case's thinned loss curves.

    Each point stands for the steps since the point before it. None is unknown, or not finite.
    """

    steps: tuple[int, ...]
    losses: tuple[LossCurve, ...]
    gaps: Mapping[str, tuple[float | None, ...]]  # by mode: the largest difference between runs with one seed


@dataclass(frozen=True)
class RunReport:
    """One run: why it was made, how it ended, and where its files are."""

    mode: str
    seed: int
    purpose: str
    outcome: RunOutcome
    steps: int
    seconds: float
    folder: str


@dataclass(frozen=True)
class NotCompared:
    """Something that differs between runs, or could not be compared, and that did not count."""

    what: str
    why: str


@dataclass(frozen=True)
class PatchReport:
    """The fix as a diff of the user's files, and what runs of the patched copy showed."""

    diff: str  # unified, with paths relative to the project
    confirmed_by: int  # identical runs. 0 if the patch is not enough alone
    cost: Cost | None = None  # against the script as written. None if it sets no switch, or was not timed
    caveat: str | None = None  # why it is not enough alone, or what must be exported as well
    redacted: bool = False  # a secret was hidden in the diff, which so no longer applies


@dataclass(frozen=True)
class ResumeReport:
    """How a run that resumed from a checkpoint compares with the unbroken one."""

    agreement: Agreement  # bitwise, within-tolerance, diverged or inconclusive
    from_step: int | None = None  # the steps before the checkpoint
    first_step: int | None = None  # counted as in the unbroken run
    first_difference: str | None = None
    steps: int = 0  # compared after the checkpoint
    resumes_base: bool | None = None  # with --against: whether this code can go on from the base's checkpoint


@dataclass(frozen=True)
class ComparedTest:
    """One pytest test that took steps."""

    name: str
    verdict: Verdict
    steps: int
    agreement: Mapping[str, Agreement]  # by mode


@dataclass(frozen=True)
class CaseReport:
    """The verdict and the evidence for one combination of the spec's matrix."""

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
    evaluations_compared: int = 0  # calls of a model, in each run
    metrics_compared: int = 0
    saves_compared: int = 0
    timed_apart: str | None = None  # why each mode was timed in processes of its own
    files_compared: tuple[str, ...] = ()
    not_compared: tuple[NotCompared, ...] = ()
    values: Mapping[str, str] = field(default_factory=dict)  # of the matrix
    precision: str | None = None  # what the script asked for: float32, tf32, bfloat16, float16 or float64
    recipe: Recipe | None = None
    replacements: tuple[str, ...] = ()  # the ops that our kernels replaced
    switches: tuple[SwitchCost, ...] = ()
    op_times: tuple[OpTime, ...] = ()
    gpu_samples: tuple[GpuSample, ...] = ()
    base: BaseReport | None = None
    number: int | None = None  # its place in the whole matrix, from 1
    over_seeds: SeedReport | None = None
    suggested_tolerance: Mapping[str, float] = field(default_factory=dict)  # absolute, by metric
    curves: Curves | None = None
    libraries: Mapping[str, str] = field(default_factory=dict)  # the version of each that the script imported
    patch: PatchReport | None = None
    tests: tuple[ComparedTest, ...] = ()
    resume: ResumeReport | None = None
    agrees_with: str | None = None  # with `must_agree`: the case whose result this one has


@dataclass(frozen=True)
class Shard:
    """Which part of a check's cases a report covers."""

    index: int  # from 1
    count: int
    cases: int = 0  # in all shards together
    plan: str | None = None  # a digest of what was asked for. None if the check never began
    groups: tuple[int, ...] = ()  # with `must_agree`, each case's group. Whole groups are dealt out.


@dataclass(frozen=True)
class SpecReport:
    """One of the specs of a check that has several."""

    path: str
    name: str
    folder: str  # of its own results, within those of the whole check
    skipped: bool = False  # because none of its `paths` changed
    report: "Report | None" = None  # None if it is skipped, or left to another shard


@dataclass(frozen=True)
class Report:
    """The result of a whole check, or of one shard of it."""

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
    specs: tuple[SpecReport, ...] = ()  # if there are any, the cases are in their reports

    @property
    def parts(self) -> list["Report"]:
        """The report of each spec that was checked. With one spec, that is this one."""
        return [spec.report for spec in self.specs if spec.report] if self.specs else [self]
