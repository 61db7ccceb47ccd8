"""Throughput, memory and GPU telemetry of each mode."""

from collections.abc import Iterator

from gpu_repro.model.report import CaseReport, ModeReport, Report, Speed, Telemetry
from gpu_repro.report.blocks import Block, Chart, Details, LinePlot, Paragraph, Point, Series, Table
from gpu_repro.report.formatting import amount, joined, memory, percent, spaced
from gpu_repro.util.text import sentence

SPEED_HEADER = ("step time, 95% interval", "steps timed", "steps/s", "samples/s", "peak memory", "energy per step")
TELEMETRY_HEADER = ("power", "SM clock", "utilisation", "SM activity", "tensor activity", "throttled by")


def details(report: Report, case: CaseReport) -> Iterator[Block]:
    """Yield the tables of speed and telemetry, with one line for each mode as their digest."""
    speed_rows, telemetry_rows, digest_rows, unknown = [], [], [], []
    for name, mode in case.modes.items():
        if mode.speed:
            speed_rows.append([spaced(name), *_speed_cells(mode.speed)])
        if mode.telemetry:
            telemetry_rows.append([spaced(name), *_telemetry_cells(mode.telemetry)])
            unknown.append(mode.telemetry.unknown)
        if figures := _main_figures(mode):
            digest_rows.append([f"{spaced(name)}:", figures])
    caveats = Paragraph([sentence(f"Telemetry: {reason}") for reason in dict.fromkeys(unknown) if reason])
    tables = [Table(["mode", *SPEED_HEADER], speed_rows), Table(["mode", *TELEMETRY_HEADER], telemetry_rows)]
    yield Details("Speed and telemetry", [*tables, caveats], digest=[Table(["", ""], digest_rows), caveats])


def telemetry_charts(report: Report, case: CaseReport) -> Iterator[Block]:
    """Yield the GPU's power and clock over time, as dots: the modes alternate, so lines would cross each other."""
    power: dict[str, list[Point]] = {mode: [] for mode in case.modes}
    clock: dict[str, list[Point]] = {mode: [] for mode in case.modes}
    for sample in case.gpu_samples:
        power.setdefault(sample.mode, []).append((sample.seconds, sample.watts))
        clock.setdefault(sample.mode, []).append((sample.seconds, sample.sm_mhz))
    for quantity, by_mode in (("Power in watts", power), ("SM clock in MHz", clock)):
        series = [Series(mode, spaced(mode), points) for mode, points in by_mode.items() if points]
        yield Chart(f"{quantity}, by second", [LinePlot(series, dots_only=True)])


def _speed_cells(speed: Speed) -> list[str]:
    return [
        f"{amount(speed.step_ms_low)} to {amount(speed.step_ms_high)} ms",
        str(speed.timed_steps),
        amount(speed.steps_per_second),
        amount(speed.samples_per_second),
        memory(speed.peak_memory_bytes),
        amount(speed.joules_per_step, " J"),
    ]


def _telemetry_cells(gpu: Telemetry) -> list[str]:
    limit = f" of {amount(gpu.watts_limit)}" if gpu.watts_limit else ""
    return [
        amount(gpu.watts, f"{limit} W"),
        amount(gpu.sm_mhz, " MHz"),
        *map(percent, (gpu.utilisation, gpu.sm_activity, gpu.tensor_activity)),
        ", ".join(gpu.throttle_reasons),
    ]


def _main_figures(mode: ModeReport) -> str:
    """Put a mode's speed and telemetry on one line. SM activity says more than utilisation, if it is known."""
    parts = []
    if speed := mode.speed:
        parts += [amount(speed.steps_per_second, " steps/s"), amount(speed.samples_per_second, " samples/s")]
        parts += [memory(speed.peak_memory_bytes), amount(speed.joules_per_step, " J/step")]
    if gpu := mode.telemetry:
        parts += [amount(gpu.watts, " W"), amount(gpu.sm_mhz, " MHz")]
        if gpu.sm_activity is not None:
            parts.append(f"SMs {percent(gpu.sm_activity)}")
        elif gpu.utilisation is not None:
            parts.append(f"utilisation {percent(gpu.utilisation)}")
    return joined(", ", parts)
