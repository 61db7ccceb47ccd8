"""How fast each mode ran, what that costs, and the cheapest mode that was confirmed."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpu_repro.checks.cost import gpu_activity
from gpu_repro.checks.cost.cheapest_mode import recipe_of, replacements_in
from gpu_repro.checks.cost.timing_notes import doubts
from gpu_repro.checks.evidence import Evidence
from gpu_repro.checks.repeatability import mode_report
from gpu_repro.compare.speed import Timings
from gpu_repro.gpu.telemetry import GpuReading
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Agreement, Mode, Severity, Verdict
from gpu_repro.model.finding import Finding, Fix
from gpu_repro.model.report import CaseReport, ModeReport, Speed, Telemetry
from gpu_repro.recording.run_folder import Recording
from gpu_repro.spec.model import Spec

TOO_COSTLY = Code.COST_EXCEEDED
SURELY_SLOWER = 1.05


def speed_findings(spec: Spec, evidence: Evidence) -> Iterator[Finding]:
    cards = {mode: gpu_activity.telemetry_of(found, evidence.card) for mode, found in _samples(spec, evidence).items()}
    if cards:
        result = evidence.runs_with_lean[next(iter(cards))][0]
        yield from doubts(result, evidence.timings.steps[result.run.seed], cards, evidence.card)
    if spec.max_cost is not None and (mode := _cheapest(evidence)):
        yield from _against_limit(mode, evidence.timings, spec.max_cost)


def with_speed(case: CaseReport, spec: Spec, evidence: Evidence) -> CaseReport:
    runs, samples = evidence.runs_with_lean, _samples(spec, evidence)
    modes = dict(case.modes)
    if evidence.lean_agreement:
        modes[Mode.LEAN] = mode_report(evidence.lean_agreement, evidence.lean)
    for name, mode in modes.items():
        telemetry = gpu_activity.telemetry_of(samples[name], evidence.card) if name in samples else None
        modes[name] = _timed(mode, name, runs[name], evidence.timings, telemetry)
    cheapest = _cheapest(evidence)
    sound = not any(finding.severity == Severity.ERROR and finding.code != TOO_COSTLY for finding in case.findings)
    facts = next((r.trainers[0].workload for r in runs[Mode.AS_WRITTEN] if r.trainers), {})
    return replace(
        case,
        modes=modes,
        precision=facts.get("precision"),
        recipe=recipe_of(runs[cheapest], spec.replacements)
        if cheapest and sound and case.verdict != Verdict.ERROR
        else None,
        replacements=replacements_in([result for results in runs.values() for result in results]),
        switches=evidence.switches,
        op_times=evidence.op_times,
        gpu_samples=gpu_activity.timeline(samples),
    )


def _samples(spec: Spec, evidence: Evidence) -> dict[str, list[GpuReading]]:
    """For each mode that was timed on a GPU."""
    timed = {mode: evidence.runs_with_lean[mode] for mode in evidence.timings.times}
    on_card = {mode: results for mode, results in timed.items() if gpu_activity.on_gpu(results[0])}
    return gpu_activity.samples_during(on_card, evidence.card, spec.warmup)


def _cheapest(evidence: Evidence) -> str | None:
    """Lean mode only leaves out work. It counts only beside deterministic mode, whose fill exposes stale memory."""
    if evidence.modes[Mode.DETERMINISTIC].level != Agreement.BITWISE:
        return None
    if evidence.lean_agreement is None or evidence.lean_agreement.level != Agreement.BITWISE:
        return Mode.DETERMINISTIC
    cost, _ = evidence.timings.cost(Mode.LEAN, Mode.DETERMINISTIC)
    return Mode.DETERMINISTIC if cost and cost.low > SURELY_SLOWER else Mode.LEAN


def _against_limit(mode: Mode, timings: Timings, limit: float) -> Iterator[Finding]:
    cost, unknown = timings.cost(mode, Mode.AS_WRITTEN, limit)
    if cost is None:
        message = f"the cost could not be held against the limit of {limit:.0%}: {unknown}"
        yield Finding(TOO_COSTLY, Severity.WARNING, message, fix=Fix("Give the script more steps, or raise `repeats`."))
    elif cost.low > 1 + limit:
        yield Finding(
            TOO_COSTLY,
            Severity.ERROR,
            f"{mode} mode costs at least {cost.low - 1:.0%}, and `benchmark.max_cost` is {limit * 100:g}%",
            evidence=("It is the cheapest mode whose runs were identical.",),
            fix=Fix("See where the time goes with `gpu-repro check --switches`, or raise the limit."),
        )


def _timed(
    mode: ModeReport, name: str, results: Sequence[Recording], timings: Timings, telemetry: Telemetry | None
) -> ModeReport:
    if name not in timings.times:
        return replace(mode, inconclusive=timings.untimed.get(name))
    ms, margin = timings.ms(name), math.exp(timings.margin(name))
    cost, inconclusive = timings.cost(name, Mode.AS_WRITTEN) if name != Mode.AS_WRITTEN else (None, None)
    peaks = [process.workload.get("peak_memory") for result in results for process in result.trainers]
    rows = statistics.fmean(_rows(result, timings.steps[result.run.seed]) for result in results)
    speed = Speed(
        timed_steps=sum(len(timings.steps[result.run.seed]) for result in results),
        steps_per_second=round(1e3 / ms, 4),
        step_ms_low=round(ms / margin, 4),
        step_ms_high=round(ms * margin, 4),
        samples_per_second=round(rows * 1e3 / ms, 2) or None,
        peak_memory_bytes=max(filter(None, peaks), default=None),
        joules_per_step=round(telemetry.watts * ms / 1e3, 4) if telemetry and telemetry.watts else None,
    )
    return replace(mode, step_ms=round(ms, 4), cost=cost, inconclusive=inconclusive, speed=speed, telemetry=telemetry)


def _rows(result: Recording, steps: Sequence[int]) -> float:
    """Samples in a step, over all ranks."""
    ranks = [process for process in result.leaders if process.role.get("rank") is not None] or result.trainers[:1]
    return sum(p.curves.rows[step] for p in ranks for step in steps if step < p.step_count) / len(steps)
