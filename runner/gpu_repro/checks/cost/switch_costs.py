"""`--switches`: what each switch costs alone, and in which ops the time goes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gpu_repro.compare.agreement import ComparedRuns
from gpu_repro.compare.speed import measure
from gpu_repro.diagnose.experiments import Execute
from gpu_repro.model.enums import Mode
from gpu_repro.model.report import OpTime, SwitchCost
from gpu_repro.plan.runs import Run
from gpu_repro.probe.protocol.events import OpsProfiled
from gpu_repro.probe.protocol.settings import (
    BENCHMARK,
    CUBLAS,
    CUBLAS_VALUES,
    FILL,
    PROFILED_STEPS,
    STRICT,
    TF32,
    Instruments,
    Intervention,
)
from gpu_repro.recording.run_folder import Recording
from gpu_repro.spec.model import Spec

SHOWN_OPS = 8


class Setting(NamedTuple):
    """A set of switches to time the script with."""

    name: str  # as the report shows it
    intervention: Intervention


WRITTEN = Setting("as written", Intervention())
STRICT_ONLY = Setting("strict algorithms", Intervention(flags={STRICT: True, FILL: False}))
NAN_FILL = Setting("NaN fill", Intervention(flags={STRICT: True, FILL: True}))
WORKSPACE = Setting("cuBLAS workspace", Intervention(variables={CUBLAS: CUBLAS_VALUES[0]}))
AUTOTUNING_ON = Setting("cuDNN autotuning on", Intervention(flags={BENCHMARK: True}))
AUTOTUNING_OFF = Setting("cuDNN autotuning off", Intervention(flags={BENCHMARK: False}))
TF32_ON = Setting("TF32 on", Intervention(flags={TF32: True}))
TF32_OFF = Setting("TF32 off", Intervention(flags={TF32: False}))

# Each switch, and the setting that it is compared with.
ON_ANY_DEVICE = [(STRICT_ONLY, WRITTEN), (NAN_FILL, STRICT_ONLY)]
ON_A_GPU = [(WORKSPACE, WRITTEN), (AUTOTUNING_OFF, AUTOTUNING_ON), (TF32_OFF, TF32_ON)]


def price_switches_and_ops(
    spec: Spec, compared: ComparedRuns, execute: Execute
) -> tuple[tuple[SwitchCost, ...], tuple[OpTime, ...]]:
    """Time each switch and profile each mode. Both are empty unless the script as written took steps."""
    firsts = [recordings[0] for recordings in compared.runs.values() if recordings]
    timeable = [first for first in firsts if first.ok and first.has_steps and not first.run.intervention.permit_refused]
    if not timeable or timeable[0].run.mode != Mode.AS_WRITTEN:
        return (), ()
    return _switch_costs(spec, timeable[0], compared.allowed_ops, execute), _op_times(spec, timeable, execute)


def _switch_costs(
    spec: Spec, written: Recording, allowed_ops: tuple[str, ...], execute: Execute
) -> tuple[SwitchCost, ...]:
    """Time the script with each switch alone, beside the setting that the switch is compared with."""
    pairs = ON_ANY_DEVICE + ON_A_GPU if written.on_gpu else ON_ANY_DEVICE
    same_as_written = AUTOTUNING_ON if written.trainer.flags.get(BENCHMARK) else AUTOTUNING_OFF

    def timed_as(setting: Setting) -> Setting:
        return WRITTEN if setting == same_as_written else setting

    runs: dict[str, Run] = {}
    for switch, against in pairs:
        for name, intervention in (timed_as(against), timed_as(switch)):
            if STRICT in intervention.flags:
                intervention |= Intervention(allowed_ops=allowed_ops)
            runs[name] = replace(written.run, purpose=name, intervention=intervention)
    one_round = list(runs.values())
    # The order is reversed each round, so that a drift in the machine's speed affects all alike.
    rounds = [one_round[::-1] if repeat % 2 else one_round for repeat in range(spec.repeats)]
    recordings = execute([run for runs_of_round in rounds for run in runs_of_round])
    by_setting = {name: [recording for recording in recordings if recording.run == run] for name, run in runs.items()}
    timings = measure(by_setting, spec.warmup)
    return tuple(
        SwitchCost(switch.name, against.name, *timings.cost(timed_as(switch).name, timed_as(against).name))
        for switch, against in pairs
    )


def _op_times(spec: Spec, each_mode: Sequence[Recording], execute: Execute) -> tuple[OpTime, ...]:
    """Profile a few steps in each mode. The ops that determinism slows most come first."""
    steps = max(spec.warmup, 2) + PROFILED_STEPS + 1
    runs = [
        replace(recording.run, purpose="profile", instruments=Instruments(profile=True), steps=steps, timed=False)
        for recording in each_mode
    ]
    times = {recording.run.mode: event.ms for recording in execute(runs) for event in recording.events(OpsProfiled)}
    if Mode.AS_WRITTEN not in times:
        return ()
    ops = [
        OpTime(op, {mode: round(by_op.get(op, 0), 3) for mode, by_op in times.items()})
        for op in sorted({op for by_op in times.values() for op in by_op})
    ]
    ops.sort(key=lambda op: (op.ms[Mode.AS_WRITTEN] - max(op.ms.values()), -op.ms[Mode.AS_WRITTEN]))
    return tuple(ops[:SHOWN_OPS])
