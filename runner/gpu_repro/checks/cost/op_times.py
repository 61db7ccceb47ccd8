"""`--switches`: in which ops each mode's time goes."""

from dataclasses import replace

from gpu_repro.compare.agreement import ComparedRuns
from gpu_repro.diagnose.experiments import Execute
from gpu_repro.errors import Unfinished
from gpu_repro.model.enums import Mode
from gpu_repro.model.report import OpTime
from gpu_repro.probe.protocol.events import OpsProfiled
from gpu_repro.probe.protocol.settings import PROFILED_STEPS, Instruments
from gpu_repro.probe.protocol.timing import FEWEST_WARMUP_STEPS
from gpu_repro.spec.model import Spec

SHOWN_OPS = 8


def op_times(spec: Spec, compared: ComparedRuns, execute: Execute) -> tuple[OpTime, ...]:
    """Profile a few steps in each mode. The ops that determinism slows most come first."""
    steps = max(spec.warmup, FEWEST_WARMUP_STEPS) + PROFILED_STEPS + 1
    runs = [
        replace(first.run, purpose="profile", instruments=Instruments(profile=True), steps=steps, timed=True)
        for first, *_ in compared.runs.values()
        if first.ok and first.has_steps and not first.run.intervention.permit_refused
    ]
    try:
        recordings = execute(runs)
    except Unfinished:
        return ()
    times = {recording.run.mode: event.ms for recording in recordings for event in recording.events(OpsProfiled)}
    if Mode.AS_WRITTEN not in times:
        return ()
    ops = [
        OpTime(op, {mode: round(by_op.get(op, 0), 3) for mode, by_op in times.items()})
        for op in sorted({op for by_op in times.values() for op in by_op})
    ]
    ops.sort(key=lambda op: (op.ms[Mode.AS_WRITTEN] - max(op.ms.values()), -op.ms[Mode.AS_WRITTEN]))
    return tuple(ops[:SHOWN_OPS])
