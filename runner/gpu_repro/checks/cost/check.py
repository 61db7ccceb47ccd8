"""What does each mode cost in step time, and which is the cheapest one whose runs are identical?"""

import math
import statistics
from collections.abc import Iterator, Sequence

from gpu_repro.checks.cost import gpu_activity
from gpu_repro.checks.cost.cheapest_mode import cheapest_mode, recipe_of
from gpu_repro.checks.cost.faster_kernels import faster_kernels
from gpu_repro.checks.cost.op_times import op_times
from gpu_repro.checks.cost.settings import time_modes
from gpu_repro.checks.cost.timing_notes import timing_notes
from gpu_repro.checks.interface import CaseContext, CaseFields, Check, ModeFields, Outcome
from gpu_repro.gpu.telemetry import GpuLog
from gpu_repro.model.codes import Code, Explanation
from gpu_repro.model.enums import Mode, Severity
from gpu_repro.model.finding import Finding, Fix, Problem
from gpu_repro.model.report import Speed, Telemetry
from gpu_repro.probe.protocol.events import ReplacementUsed
from gpu_repro.probe.protocol.record import WorkloadFacts
from gpu_repro.recording.run_folder import Recording, events_in
from gpu_repro.timing.timings import Timings

SLOW_PERMITS = "ops that the spec allows ran through Python, which is slow"
TOO_UNEVEN = "its step times varied too much; give the script more steps, or a quieter machine"
USELESS_INTERVAL = 10  # its high end over its low end
RUN_AGAIN = "Run the check again, and let it end."


class CostOfDeterminism(Check):
    """Reports each mode's step time and GPU telemetry, the recipe, and notes on why a timing may mislead."""

    def run(self, case: CaseContext) -> Outcome:
        spec, compared = case.spec, case.compared
        every_run = [recording for recordings in compared.runs.values() for recording in recordings]
        timed = time_modes(case)
        timings = timed.timings
        on_gpu = {mode: timings.steps[mode] for mode in compared.runs if mode in timings.ms and every_run[0].on_gpu}
        gpu_log = GpuLog.merged([one.recording.gpu_log for found in on_gpu.values() for one in found])
        samples = gpu_activity.samples_during(on_gpu, gpu_log)
        telemetry = gpu_activity.telemetry_by_mode(on_gpu, gpu_log)
        cheapest = cheapest_mode(compared, timings)

        findings: list[Finding] = []
        if Mode.AS_WRITTEN in on_gpu:
            findings += timing_notes(*on_gpu[Mode.AS_WRITTEN][0], telemetry, gpu_log)
        about_kernels = list(faster_kernels(case, cheapest, timings)) if cheapest else []
        findings += (one for one in about_kernels if isinstance(one, Finding))
        problems = [one for one in about_kernels if isinstance(one, Problem)]
        if spec.max_cost is not None and cheapest and timings.unfinished:
            problems.append(Problem(f"`benchmark.max_cost` could not be checked: {timings.why_untimed}.", RUN_AGAIN))
        elif spec.max_cost is not None and cheapest:
            findings += _limit_findings(cheapest, timings, spec.max_cost)

        workloads = (recording.trainer.workload for recording in compared.runs[Mode.AS_WRITTEN] if recording.has_steps)
        fields = CaseFields(
            precision=next(workloads, WorkloadFacts()).precision,
            recipe=recipe_of(compared.runs[cheapest], spec) if cheapest else None,
            timed_apart=timed.why_apart,
            switches=timed.switches,
            replacements=tuple(sorted({event.op for event in events_in(every_run, ReplacementUsed)})),
            gpu_samples=gpu_activity.timeline(samples, case.request.matrix_size),
        )
        if spec.price_switches:
            fields["op_times"] = op_times(spec, compared, case.follow_up)
        modes = {mode: _timing(mode, runs, timings, telemetry.get(mode)) for mode, runs in compared.runs.items()}
        return Outcome(findings, problems, fields, modes)


def _limit_findings(mode: Mode, timings: Timings, limit: float) -> Iterator[Finding]:
    """Yield a finding if a mode's cost exceeds the spec's `benchmark.max_cost`, or could not be measured."""
    cost, unknown = timings.cost(mode, Mode.AS_WRITTEN)
    if cost is None:
        message = f"the cost could not be compared with the limit of {limit:.0%}: {unknown}"
        fix = Fix("Give the script more steps.")
        yield Finding(Code.COST_EXCEEDED, Severity.WARNING, message, fix=fix)
    elif cost.low > 1 + limit:
        yield Finding(
            Code.COST_EXCEEDED,
            Severity.ERROR,
            f"{mode} mode costs at least {cost.low - 1:.0%}, and `benchmark.max_cost` is {limit * 100:g}%",
            evidence=("It is the cheapest mode whose runs were identical.",),
            fix=Fix(COST_EXCEEDED.remedy),
        )


def _timing(mode: Mode, recordings: Sequence[Recording], timings: Timings, telemetry: Telemetry | None) -> ModeFields:
    """Return a mode's step time, throughput and cost, or why it has none."""
    if not all(recording.ok and recording.has_steps for recording in recordings):
        return ModeFields()
    if mode not in timings.ms:
        return ModeFields(
            inconclusive=SLOW_PERMITS if recordings[0].run.intervention.permit_refused else timings.why_untimed
        )
    ms, margin = timings.ms[mode], math.exp(timings.margin(mode))
    cost, inconclusive = (None, None) if mode == Mode.AS_WRITTEN else timings.cost(mode, Mode.AS_WRITTEN)
    if cost and cost.high > USELESS_INTERVAL * cost.low:
        return ModeFields(inconclusive=TOO_UNEVEN)
    peaks = [process.workload.peak_memory for recording in recordings for process in recording.trainers]
    # Over the steps of all modes, or an epoch's short last batch would lower the rate of the mode that got it.
    every_timed = [one for found in timings.steps.values() for one in found if one.steps]
    samples_per_step = statistics.fmean(_samples_per_step(*one) for one in every_timed)
    speed = Speed(
        timed_steps=sum(len(one.steps) for one in timings.steps[mode]),
        steps_per_second=round(1e3 / ms, 4),
        step_ms_low=round(ms / margin, 4),
        step_ms_high=round(ms * margin, 4),
        samples_per_second=round(samples_per_step * 1e3 / ms, 2) or None,
        peak_memory_bytes=max(filter(None, peaks), default=None),
        joules_per_step=round(telemetry.watts * ms / 1e3, 4) if telemetry and telemetry.watts else None,
    )
    return ModeFields(step_ms=round(ms, 4), cost=cost, inconclusive=inconclusive, speed=speed, telemetry=telemetry)


def _samples_per_step(recording: Recording, steps: Sequence[int]) -> float:
    """Return the usual number of samples in those steps, summed over all ranks.

    A mean would be too high for a loader that fetches ahead, as Accelerate's does: an epoch's first step loads twice.
    """
    ranks = [process for process in recording.main_trainers if process.role.rank is not None] or [recording.trainer]
    samples = (sum(one.series.rows[step] for one in ranks if step < one.step_count) for step in steps)
    with_data = list(filter(None, samples))  # a second optimizer's step may have none
    return statistics.median(with_data or [0]) * len(with_data) / len(steps)


COST_EXCEEDED = Explanation(
    Code.COST_EXCEEDED,
    "The cheapest mode whose runs were identical costs more than `benchmark.max_cost`. An error only when the whole "
    "interval is above the limit; a warning when the cost could not be measured.",
    "Its step time is compared with that of the script as written.",
    "See where the time goes with `gpu-repro check --switches`, or raise the limit.",
)
