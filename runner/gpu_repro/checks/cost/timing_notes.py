"""Notes on why a timing may mislead."""

import re
from collections.abc import Iterator, Mapping, Sequence

from gpu_repro.checks.cost.gpu_activity import is_gpu_of
from gpu_repro.gpu.telemetry import GpuLog
from gpu_repro.model.codes import Code, Explanation
from gpu_repro.model.enums import Mode, Severity
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.model.report import Telemetry
from gpu_repro.recording.run_folder import Recording

CLOCK_GAP = 0.05  # between the modes' SM clocks
SLOWDOWNS = {"hardware slowdown", "temperature", "hardware temperature", "power brake"}
OTHER_PROCESSES_BUSY = 0.05  # of the time in which our runs were idle
BUSY, IDLE_SMS = 0.8, 0.3  # utilisation, and SM activity
# With tiny kernels a step is CPU-bound, and the CPU's speed sets the utilisation. So SM activity is relative to it.
OFTEN_BUSY, FEW_SMS = 0.25, 0.1
WAITING = 0.3  # of a step's time
MEASURABLE = 0.05  # SM activity; below it, the tensor cores' share is lost in rounding
IDLE_TENSOR_CORES = 0.02  # of the SMs' activity


def _note(kind: Explanation, message: str, evidence: str, advice: str | None = None) -> Finding:
    return Finding(kind.code, Severity.NOTE, message, evidence=(evidence,), fix=Fix(advice or kind.remedy))


def timing_notes(
    recording: Recording, steps: Sequence[int], by_mode: Mapping[Mode, Telemetry], log: GpuLog
) -> Iterator[Finding]:
    """Yield a note for each reason why a case's step times may mislead.

    `recording` is a timed run on a GPU, `steps` are its timed steps, and `by_mode` holds each mode's telemetry.
    """
    facts, telemetry = recording.trainer.workload, by_mode[recording.run.mode]
    if telemetry.utilisation is None:  # its steps were too few to sample, and another mode does the same work
        telemetry = next((other for other in by_mode.values() if other.utilisation is not None), telemetry)
    yield from _throttling_notes(by_mode)
    busiest = max((busy for uuid, busy in log.other_activity if is_gpu_of(recording, uuid)), default=0)
    if busiest >= OTHER_PROCESSES_BUSY:
        evidence = f"It was busy {busiest:.0%} of the time while all our runs were idle."
        yield _note(GPU_SHARED, "another process used the GPU", evidence)
    yield from _low_activity_notes(recording, steps, telemetry)
    if facts.constant_inputs:
        yield _note(
            PREDICTABLE_DATA,
            "every input of the model holds one value throughout",
            "Such data draws less power, so the GPU can clock higher than it will on real data.",
        )
    if facts.precision in ("bfloat16", "float16") and _tensor_cores_idle(telemetry):
        yield _note(
            TENSOR_CORES_IDLE,
            f"the script asks for {facts.precision}, and the tensor cores sat idle",
            f"They were active {telemetry.tensor_activity:.1%} of the time, and the SMs {telemetry.sm_activity:.0%}.",
        )
    if facts.capability and not has_kernels(facts.architectures, *facts.capability):
        yield _note(
            ARCH_MISSING,
            "this torch has no kernels for compute capability {}.{}".format(*facts.capability),
            f"It was built for {', '.join(facts.architectures)}, so the driver compiles older code for this GPU.",
        )


def _tensor_cores_idle(telemetry: Telemetry) -> bool:
    """Whether the SMs did measurable work, and next to none of it on the tensor cores."""
    if telemetry.sm_activity is None or telemetry.sm_activity < MEASURABLE:
        return False
    return (telemetry.tensor_activity or 0) < IDLE_TENSOR_CORES * telemetry.sm_activity


def has_kernels(architectures: Sequence[str], major: int, minor: int) -> bool:
    """Whether a torch built for these architectures has machine code for this compute capability.

    Machine code runs on later GPUs of its own generation, unless it has the suffix a.
    """
    built = (re.fullmatch(r"sm_(\d+)(\d)([a-z]?)", name) for name in architectures)
    found = [(int(match[1]), int(match[2]), match[3]) for match in built if match]
    if not found:
        return True
    return any(
        built_minor == minor if suffix == "a" else built_minor <= minor
        for built_major, built_minor, suffix in found
        if built_major == major
    )


def _throttling_notes(by_mode: Mapping[Mode, Telemetry]) -> Iterator[Finding]:
    """Yield a note if the modes ran at different clocks, or the GPU was throttled for heat or power supply."""
    clocks = {mode: telemetry.sm_mhz for mode, telemetry in by_mode.items() if telemetry.sm_mhz}
    reasons = sorted({reason for telemetry in by_mode.values() for reason in telemetry.throttle_reasons})
    differ = bool(clocks) and max(clocks.values()) > (1 + CLOCK_GAP) * min(clocks.values())
    if differ or SLOWDOWNS.intersection(reasons):
        listed = ", ".join(f"{mode} {mhz:.0f} MHz" for mode, mhz in clocks.items())
        evidence = f"SM clock: {listed}."
        if reasons:
            evidence += f" Throttled by: {', '.join(reasons)}."
        message = "the modes ran at different clocks" if differ else "the GPU was throttled"
        yield _note(THROTTLED, message, evidence)


def _low_activity_notes(recording: Recording, steps: Sequence[int], telemetry: Telemetry) -> Iterator[Finding]:
    """Yield a note if the GPU waits for the DataLoader, or if most of its SMs are idle."""
    series = recording.trainer.series
    waiting = min(sum(series.waited[s] for s in steps) / sum(series.milliseconds[s] for s in steps), 1)
    busy = telemetry.utilisation is not None and telemetry.utilisation >= BUSY
    if waiting >= WAITING and not busy:
        yield _note(
            LOW_SM_ACTIVITY,
            "the GPU waits for data",
            f"{waiting:.0%} of a step goes to waiting for the DataLoader, which hides what the kernels cost.",
            "Use more loader workers, or prepare the data in advance.",
        )
    elif _only_looks_busy(telemetry):
        yield _note(
            LOW_SM_ACTIVITY,
            "the GPU looks busy, and most of it is idle",
            f"nvidia-smi shows {telemetry.utilisation:.0%} utilisation, "
            f"and the SMs were {telemetry.sm_activity:.0%} active.",
            "The kernels are too small for this GPU. A larger batch would use more of it, and may change the cost.",
        )


def _only_looks_busy(telemetry: Telemetry) -> bool:
    """Whether nvidia-smi's utilisation is far above the share of the SMs that are active."""
    if telemetry.utilisation is None or telemetry.sm_activity is None:
        return False
    idle = IDLE_SMS if telemetry.utilisation >= BUSY else FEW_SMS * telemetry.utilisation
    return telemetry.utilisation >= OFTEN_BUSY and telemetry.sm_activity < idle


THROTTLED = Explanation(
    Code.THROTTLED,
    "The modes ran at SM clocks more than 5% apart, or the GPU was throttled for heat or power supply. Part of the "
    "cost may then be due to the GPU.",
    "NVML's clock and throttle reasons are sampled during the timed steps. The power cap alone does not count, as "
    "busy GPUs normally reach it.",
    "Read the cost as specific to this GPU, with its power limit and cooling.",
)

GPU_SHARED = Explanation(
    Code.GPU_SHARED,
    "Another process used the GPU, so the steps may have been slower and noisier than they are alone.",
    "The GPU's activity is read just before each timing run's steps, while all our runs are idle.",
    "Give the check a GPU of its own with `--gpus`.",
)

LOW_SM_ACTIVITY = Explanation(
    Code.LOW_SM_ACTIVITY,
    "The GPU waits for data, or it shows a high utilisation while most of its SMs are idle. The cost will change "
    "once the GPU has more to do.",
    "A step spends 30% or more in the DataLoader while utilisation is under 80%; or utilisation is 80% or more "
    "while SM activity is under 30%, or 25% or more while SM activity is under a tenth of it. Utilisation only says "
    "that some kernel was running.",
    "Use more loader workers, or a larger batch.",
)

PREDICTABLE_DATA = Explanation(
    Code.PREDICTABLE_DATA,
    "The model's inputs are zeros or constants. They draw less power, so the GPU clocks higher than on real data.",
    "In the first three batches, every input with two or more dimensions holds one value throughout.",
    "Time it on real or random data.",
)

TENSOR_CORES_IDLE = Explanation(
    Code.TENSOR_CORES_IDLE,
    "The script asks for half precision, and the tensor cores sat idle, so it gains little from it.",
    "Autocast, the parameters or the backward graph show float16 or bfloat16, and tensor activity is under 2% of SM "
    "activity.",
    "See whether the large matrix multiplications run under autocast, with sizes that are multiples of 8.",
)

ARCH_MISSING = Explanation(
    Code.ARCH_MISSING,
    "This torch has no kernels for the GPU's compute capability, so the driver compiles older code for it.",
    "The GPU's compute capability is looked up in `torch.cuda.get_arch_list()`.",
    "Install a torch that was built for this GPU.",
)
