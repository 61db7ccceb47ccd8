"""Notes on why a timing may mislead."""

import re
from collections.abc import Iterator, Mapping, Sequence

from gpu_repro.checks.cost.gpu_activity import is_gpu_of
from gpu_repro.gpu.telemetry import GpuLog
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Mode, Severity
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.model.report import Telemetry
from gpu_repro.recording.run_folder import Recording

CLOCK_GAP = 0.05
SLOWDOWNS = {"hardware slowdown", "temperature", "hardware temperature", "power brake"}
STRANGER = 0.05
BUSY, IDLE_SMS = 0.8, 0.3
# Between tiny kernels the card waits for the host, whose speed sets the utilisation. So the SMs are held against that.
OFTEN_BUSY, FEW_SMS = 0.25, 0.1
WAITING = 0.3  # of a step's time
MEASURABLE = 0.05  # SM activity; below it, the tensor cores' share is lost in rounding
IDLE_TENSOR_CORES = 0.02  # of the SMs' activity


def _note(code: Code, message: str, evidence: str, advice: str | None = None) -> Finding:
    return Finding(code, Severity.NOTE, message, evidence=(evidence,), fix=Fix(advice or code.remedy))


def timing_notes(
    recording: Recording, steps: Sequence[int], cards: Mapping[Mode, Telemetry], log: GpuLog
) -> Iterator[Finding]:
    """`result` is a timed run on a GPU, and `cards` holds each mode's telemetry."""
    facts, card = recording.trainer.workload, cards[recording.run.mode]
    if card.utilisation is None:  # its steps were too few to sample, and another mode does the same work
        card = next((other for other in cards.values() if other.utilisation is not None), card)
    yield from _throttled(cards)
    busiest = max((busy for uuid, busy in log.other_activity if is_gpu_of(recording, uuid)), default=0)
    if busiest >= STRANGER:
        evidence = f"It was busy {busiest:.0%} of the time while all our runs were still."
        yield _note(Code.GPU_SHARED, "another process used the GPU", evidence)
    yield from _underused(recording, steps, card)
    if facts.constant_inputs:
        yield _note(
            Code.PREDICTABLE_DATA,
            "every input of the model holds one value throughout",
            "Such data draws less power, so the card can clock higher than it will on real data.",
        )
    half = facts.precision in ("bfloat16", "float16")
    working = card.sm_activity if card.sm_activity and card.sm_activity >= MEASURABLE else 0
    if half and (card.tensor_activity or 0) < IDLE_TENSOR_CORES * working:
        yield _note(
            Code.TENSOR_CORES_IDLE,
            f"the script asks for {facts.precision}, and the tensor cores sat idle",
            f"They were active {card.tensor_activity:.1%} of the time, and the SMs {card.sm_activity:.0%}.",
        )
    if facts.capability and not has_kernels(facts.architectures, *facts.capability):
        yield _note(
            Code.ARCH_MISSING,
            "this torch has no kernels for compute capability {}.{}".format(*facts.capability),
            f"It was built for {', '.join(facts.architectures)}, so the driver compiles older code for this card.",
        )


def has_kernels(architectures: Sequence[str], major: int, minor: int) -> bool:
    """Machine code runs on later cards of its own generation, unless it has the suffix a."""
    built = (re.fullmatch(r"sm_(\d+)(\d)([a-z]?)", name) for name in architectures)
    found = [(int(match[1]), int(match[2]), match[3]) for match in built if match]
    return not found or any(a == major and (b == minor if kind == "a" else b <= minor) for a, b, kind in found)


def _throttled(cards: Mapping[Mode, Telemetry]) -> Iterator[Finding]:
    clocks = {mode: card.sm_mhz for mode, card in cards.items() if card.sm_mhz}
    reasons = sorted({reason for card in cards.values() for reason in card.throttle_reasons})
    differ = bool(clocks) and max(clocks.values()) > (1 + CLOCK_GAP) * min(clocks.values())
    if differ or SLOWDOWNS.intersection(reasons):
        listed = ", ".join(f"{mode} {mhz:.0f} MHz" for mode, mhz in clocks.items())
        yield _note(
            Code.THROTTLED,
            "the modes ran at different clocks" if differ else "the card slowed itself down",
            f"SM clock: {listed}." + (f" Held back by: {', '.join(reasons)}." if reasons else ""),
        )


def _underused(recording: Recording, steps: Sequence[int], card: Telemetry) -> Iterator[Finding]:
    curves = recording.trainer.series
    waiting = min(sum(curves.waited[s] for s in steps) / sum(curves.milliseconds[s] for s in steps), 1)
    busy = card.utilisation is not None and card.utilisation >= BUSY
    if waiting >= WAITING and not busy:
        yield _note(
            Code.LOW_SM_ACTIVITY,
            "the GPU waits for data",
            f"{waiting:.0%} of a step goes to waiting for the DataLoader, which hides what the kernels cost.",
            "Use more loader workers, or prepare the data in advance.",
        )
    elif _only_looks_busy(card):
        yield _note(
            Code.LOW_SM_ACTIVITY,
            "the GPU looks busy, and most of it is idle",
            f"nvidia-smi shows {card.utilisation:.0%} utilisation, and the SMs were {card.sm_activity:.0%} active.",
            "The kernels are too small for this card. A larger batch would use more of it, and may change the cost.",
        )


def _only_looks_busy(card: Telemetry) -> bool:
    if card.utilisation is None or card.sm_activity is None:
        return False
    idle = IDLE_SMS if card.utilisation >= BUSY else FEW_SMS * card.utilisation
    return card.utilisation >= OFTEN_BUSY and card.sm_activity < idle
