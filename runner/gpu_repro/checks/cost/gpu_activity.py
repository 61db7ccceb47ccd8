"""What the card did during a mode's timed steps."""

import bisect
import statistics
from collections.abc import Iterator, Mapping, Sequence

from gpu_repro.checks.loss_curves import points_for
from gpu_repro.gpu.telemetry import GpuLog, GpuReading
from gpu_repro.model.enums import Mode
from gpu_repro.model.report import GpuSample, Telemetry
from gpu_repro.recording.run_folder import Recording

SLACK = 0.01  # seconds; steps are stamped by a coarse clock
LAG = 0.3  # seconds by which NVML's readings can trail the card
HANDOVER = 0.05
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


def is_gpu_of(recording: Recording, uuid: str) -> bool:
    """NVML writes GPU- before the id that torch gives. Older torch gives none."""
    return uuid.endswith(recording.trainer.workload.uuid)


def samples_during(modes: Mapping[Mode, Sequence[Recording]], log: GpuLog, warmup: int) -> dict[Mode, list[GpuReading]]:
    """For each mode, those that lie within its timed steps, and so long after an idle card that they don't show it."""
    stretches = sorted(
        ((*stretch, mode, run) for mode, runs in modes.items() for run in runs for stretch in _stretches(run, warmup)),
        key=lambda stretch: stretch[:2],
    )
    starts = [sample.began for sample in log.samples]
    found: dict[Mode, list[GpuReading]] = {mode: [] for mode in modes}
    busy_since = busy_until = 0.0
    for began, ended, step_seconds, mode, run in stretches:
        if began > busy_until + HANDOVER + 2 * step_seconds:  # a turn's first step is not timed
            busy_since = began
        busy_until, first = ended, max(began - SLACK, busy_since + LAG)
        within = log.samples[bisect.bisect(starts, first) : bisect.bisect(starts, ended)]
        found[mode] += [s for s in within if s.ended <= ended + SLACK and is_gpu_of(run, s.uuid)]
    return found


def _stretches(recording: Recording, warmup: int) -> Iterator[tuple[float, float, float]]:
    """Of the wall clock, in which the run did nothing but take steps; and the seconds that the last of them took."""
    curves, began, device_seconds = recording.trainer.series, None, 0.0
    for step in range(max(warmup, 1), len(curves.clock) + 1):
        if step < len(curves.clock) and curves.milliseconds[step] > 0 and not curves.aside[step]:
            began = began or curves.clock[step - 1]
            device_seconds += curves.milliseconds[step] / 1e3
        elif began:
            # The clock is the host's, which may have run far ahead of the card.
            yield began, max(curves.clock[step - 1], began + device_seconds), curves.milliseconds[step - 1] / 1e3
            began, device_seconds = None, 0.0


def telemetry_of(samples: Sequence[GpuReading], log: GpuLog) -> Telemetry:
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


def timeline(samples: Mapping[Mode, Sequence[GpuReading]], case_count: int) -> tuple[GpuSample, ...]:
    """Power and clock over time for the report's charts, thinned as the loss curves are."""
    ordered = sorted(((s.ended, mode, s) for mode, found in samples.items() for s in found), key=lambda item: item[0])
    thinned = ordered[:: len(ordered) // min(MOST_SAMPLES, points_for(case_count * 20)) + 1]
    return tuple(GpuSample(round(at - ordered[0][0], 2), mode, s.watts, s.sm_mhz) for at, mode, s in thinned)
