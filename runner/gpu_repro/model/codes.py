"""The code of each finding. Its `Explanation` stands in the module that finds it."""

from dataclasses import dataclass

from gpu_repro.probe.protocol import StrEnum


class Code(StrEnum):
    UNSEEDED_RNG = "unseeded-rng"
    HASH_ORDER = "hash-order"
    SHARED_GENERATOR = "shared-generator"
    CLOCK_DEPENDENT = "clock-dependent"
    DATA_ORDER = "data-order"
    LISTING_ORDER = "listing-order"
    OUTSIDE_FILE = "outside-file"
    CACHE_DEPENDENT = "cache-dependent"
    VARYING_VALUE = "varying-value"
    UNINITIALIZED_MEMORY = "uninitialized-memory"
    NONDETERMINISTIC_OP = "nondeterministic-op"
    NO_DETERMINISTIC_KERNEL = "no-deterministic-kernel"
    STREAM_RACE = "stream-race"
    AUTOTUNING = "autotuning"
    FLAG_OVERRIDDEN = "flag-overridden"
    ENV_SET_LATE = "env-set-late"
    SEED_IGNORED = "seed-ignored"
    NON_FINITE = "non-finite"
    EARLY_METRIC = "early-metric"
    UNEXPLAINED = "unexplained"
    OUTPUT_DIFFERS = "output-differs"
    RESUME_DIFFERS = "resume-differs"
    CASES_DIFFER = "cases-differ"
    REPLICAS_DIFFER = "replicas-differ"
    DATA_REPEATS = "data-repeats"
    COST_EXCEEDED = "cost-exceeded"
    FASTER_KERNEL = "faster-kernel"
    BASE_DIFFERS = "base-differs"
    BASE_SLOWER = "base-slower"
    THROTTLED = "throttled"
    GPU_SHARED = "gpu-shared"
    LOW_SM_ACTIVITY = "low-sm-activity"
    PREDICTABLE_DATA = "predictable-data"
    TENSOR_CORES_IDLE = "tensor-cores-idle"
    ARCH_MISSING = "arch-missing"


@dataclass(frozen=True)
class Explanation:
    """What `gpu-repro explain` and docs/reference/findings.md say about a finding."""

    code: Code
    meaning: str
    method: str
    remedy: str

    def paragraphs(self) -> tuple[str, ...]:
        return self.meaning, f"How it is found: {self.method}", f"What to do: {self.remedy}"


CODES = {str(code): code for code in Code}
# These mean that the result cannot be trusted, so the spec's `allow` may not name them.
NEVER_ALLOWED = (Code.NON_FINITE, Code.UNEXPLAINED)
# These are faults of the script, which a tolerance would only hide.
SCRIPT_FAULTS = (
    Code.UNSEEDED_RNG,
    Code.HASH_ORDER,
    Code.DATA_ORDER,
    Code.UNINITIALIZED_MEMORY,
    Code.NON_FINITE,
    Code.SEED_IGNORED,
    Code.CACHE_DEPENDENT,
    Code.SHARED_GENERATOR,
    Code.CLOCK_DEPENDENT,
    Code.VARYING_VALUE,
    Code.STREAM_RACE,
)
