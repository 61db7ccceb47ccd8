"""What the card did during a mode's timed steps."""

import bisect
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence

from gpu_repro.report.model import GpuSample, Telemetry
from gpu_repro.results import Result
from gpu_repro.telemetry import CardLog, Sample

SLACK = 0.01  # seconds; steps are stamped by a coarse clock
MOST_SAMPLES = 240
REASONS = {
    0x2: "application clocks",
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x10: "sync boost",
    0x20: "temperature",
    0x40: "hardware temperature",
    0x80: "power brake",
}


def on_gpu(result: Result) -> bool:
    return any("cuda" in process.versions for process in result.trainers)


def is_card_of(result: Result, uuid: str) -> bool:
    """NVML writes GPU- before the id that torch gives. Older torch gives none."""
    return uuid.endswith(result.trainers[0].workload.get("uuid", ""))


def samples_during(results: Iterable[Result], log: CardLog, warmup: int) -> list[Sample]:
    starts = [sample.began for sample in log.samples]
    return [
        sample
        for result in results
        for began, ended in _stretches(result, warmup)
        for sample in log.samples[bisect.bisect(starts, began - SLACK) : bisect.bisect(starts, ended)]
        if sample.ended <= ended + SLACK and is_card_of(result, sample.uuid)
    ]


def _stretches(result: Result, warmup: int) -> Iterator[tuple[float, float]]:
    """Of the wall clock, in which the run did nothing but take steps."""
    curves, began = result.trainers[0].curves, None
    for step in range(max(warmup, 1), len(curves.clock) + 1):
        if step < len(curves.clock) and curves.milliseconds[step] > 0 and not curves.aside[step]:
            began = began or curves.clock[step - 1]
        elif began:
            yield began, curves.clock[step - 1]
            began = None


def telemetry_of(samples: Sequence[Sample], log: CardLog) -> Telemetry:
    if not samples:
        return Telemetry(unknown="the timed steps were over too soon to sample" if log.samples else log.unknown)

    def usual(field: str, digits: int) -> float | None:
        values = [value for sample in samples if (value := getattr(sample, field)) is not None]
        return round(statistics.median(values), digits) if values else None

    activity = usual("sm_activity", 3)
    return Telemetry(
        watts=usual("watts", 1),
        watts_limit=usual("watts_limit", 1),
        sm_mhz=usual("sm_mhz", 0),
        throttle_reasons=tuple(name for bit, name in REASONS.items() if any(s.throttle_bits & bit for s in samples)),
        utilisation=usual("utilisation", 3),
        sm_activity=activity,
        tensor_activity=usual("tensor_activity", 3),
        unknown=f"SM and tensor activity: {log.unknown or 'the counters gave no reading'}"
        if activity is None
        else None,
    )


def timeline(samples: Mapping[str, Sequence[Sample]]) -> tuple[GpuSample, ...]:
    ordered = sorted(((s.ended, mode, s) for mode, found in samples.items() for s in found), key=lambda item: item[0])
    thinned = ordered[:: len(ordered) // MOST_SAMPLES + 1]
    return tuple(GpuSample(round(at - ordered[0][0], 2), mode, s.watts, s.sm_mhz) for at, mode, s in thinned)
