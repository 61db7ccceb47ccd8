"""Summarise what the GPU did during each mode's timed steps."""

import bisect
import itertools
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gpu_repro.checks.loss_curves import points_for
from gpu_repro.gpu.telemetry import GpuLog, GpuReading
from gpu_repro.model.enums import Mode
from gpu_repro.model.report import GpuSample, Telemetry
from gpu_repro.recording.run_folder import Recording
from gpu_repro.timing.timings import TimedSteps

SLACK = 0.01  # seconds; steps are stamped by a coarse clock
LAG = 0.3  # seconds by which NVML's readings can trail the GPU
HANDOVER = 0.05  # seconds between two blocks in which the GPU does not count as idle
MOST_SAMPLES = 240
SHARED_READINGS = "these readings are of all modes together, as they took turns too quickly to sample each"
THROTTLE_REASONS = {
    0x2: "application clocks",
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x10: "sync boost",
    0x20: "temperature",
    0x40: "hardware temperature",
    0x80: "power brake",
}


def is_gpu_of(recording: Recording, uuid: str) -> bool:
    """Whether the run trained on the GPU with this UUID.

    NVML writes GPU- before the id that torch gives. Older torch gives none, and then every GPU matches.
    """
    return uuid.endswith(recording.trainer.workload.uuid)


def samples_during(modes: Mapping[Mode, Sequence[TimedSteps]], log: GpuLog) -> dict[Mode, list[GpuReading]]:
    """Return, for each mode, the GPU readings that lie within its timed steps.

    Readings soon after an idle period are left out, as they would still show it.
    """
    stretches = [
        (*stretch, mode, recording)
        for mode, timed in modes.items()
        for recording, steps in timed
        for stretch in _timed_stretches(recording, set(steps))
    ]
    stretches.sort(key=lambda stretch: stretch[:2])
    starts = [sample.began for sample in log.samples]
    found: dict[Mode, list[GpuReading]] = {mode: [] for mode in modes}
    busy_since = busy_until = 0.0
    for began, ended, step_seconds, mode, recording in stretches:
        if began > busy_until + HANDOVER + 2 * step_seconds:  # a block's first step is not timed
            busy_since = began
        busy_until, first = ended, max(began - SLACK, busy_since + LAG)
        within = log.samples[bisect.bisect(starts, first) : bisect.bisect(starts, ended)]
        found[mode] += [s for s in within if s.ended <= ended + SLACK and is_gpu_of(recording, s.uuid)]
    return found


def _timed_stretches(recording: Recording, timed: set[int]) -> Iterator[tuple[float, float, float]]:
    """Yield each stretch of consecutive timed steps: when it began and ended, and the seconds of its last step."""
    series, began, device_seconds = recording.trainer.series, None, 0.0
    for step in range(1, len(series.clock) + 1):
        if step in timed:
            began = began or series.clock[step - 1]
            device_seconds += series.milliseconds[step] / 1e3
        elif began:
            # The clock is the host's, which may have run far ahead of the GPU.
            yield began, max(series.clock[step - 1], began + device_seconds), series.milliseconds[step - 1] / 1e3
            began, device_seconds = None, 0.0


def telemetry_by_mode(modes: Mapping[Mode, Sequence[TimedSteps]], log: GpuLog) -> dict[Mode, Telemetry]:
    """Return each mode's telemetry. If blocks were too short to sample, all get that of the whole timing run.

    That is from its second round on, as a setting's first step may compile for seconds.
    """
    timed: dict[int, tuple[Recording, list[int]]] = {}
    for recording, steps in itertools.chain(*modes.values()):
        if schedule := recording.run.schedule:
            timed.setdefault(id(recording), (recording, []))[1].extend(s for s in steps if s >= schedule.second_round)
    spans = [TimedSteps(recording, range(min(steps), max(steps) + 1)) for recording, steps in timed.values() if steps]
    (together,) = samples_during({Mode.AS_WRITTEN: spans}, log).values()
    own = samples_during(modes, log)
    if all(own.values()) or not together:
        return {mode: telemetry_of(samples, log) for mode, samples in own.items()}
    shared = telemetry_of(together, log)
    return dict.fromkeys(modes, replace(shared, unknown="; ".join(filter(None, [SHARED_READINGS, shared.unknown]))))


def telemetry_of(samples: Sequence[GpuReading], log: GpuLog) -> Telemetry:
    """Reduce a mode's readings to their medians, and say what could not be read."""
    if not samples:
        return Telemetry(unknown="the timed steps were over too soon to sample" if log.samples else log.unknown)

    def median(field: str, digits: int) -> float | None:
        values = [value for sample in samples if (value := getattr(sample, field)) is not None]
        return round(statistics.median(values), digits) if values else None

    activity, unknown = median("sm_activity", 3), None
    if activity is None:
        unknown = f"SM and tensor activity: {log.unknown or 'the counters gave no reading'}"
    return Telemetry(
        watts=median("watts", 1),
        watts_limit=median("watts_limit", 1),
        sm_mhz=median("sm_mhz", 0),
        throttle_reasons=tuple(
            name for bit, name in THROTTLE_REASONS.items() if any(s.throttle_bits & bit for s in samples)
        ),
        utilisation=median("utilisation", 3),
        sm_activity=activity,
        tensor_activity=median("tensor_activity", 3),
        unknown=unknown,
    )


def timeline(samples: Mapping[Mode, Sequence[GpuReading]], case_count: int) -> tuple[GpuSample, ...]:
    """Return power and clock over time for the report's charts, thinned as the loss curves are."""
    ordered = sorted(((s.ended, mode, s) for mode, found in samples.items() for s in found), key=lambda item: item[0])
    most = min(MOST_SAMPLES, points_for(case_count * 20))
    thinned = ordered[:: len(ordered) // most + 1]
    return tuple(GpuSample(round(at - ordered[0][0], 2), mode, s.watts, s.sm_mhz) for at, mode, s in thinned)
