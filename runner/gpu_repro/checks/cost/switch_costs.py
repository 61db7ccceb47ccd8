"""What each switch costs alone, and in which ops the time goes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpu_repro.checks.cost.gpu_activity import on_gpu
from gpu_repro.compare.speed import measure
from gpu_repro.diagnose.experiments import Execute
from gpu_repro.model.enums import Mode
from gpu_repro.model.report import OpTime, SwitchCost
from gpu_repro.probe.protocol.settings import PROFILED_STEPS, Changes
from gpu_repro.probe.sources.switches import BENCHMARK, CUBLAS, CUBLAS_VALUES, FILL, STRICT, TF32
from gpu_repro.recording.run_folder import Recording
from gpu_repro.spec.model import Spec

SHOWN_OPS = 8
WRITTEN = "as written"
SETTINGS = {
    WRITTEN: Changes(),
    "strict algorithms": Changes(flags={STRICT: True, FILL: False}),
    "NaN fill": Changes(flags={STRICT: True, FILL: True}),
    "cuBLAS workspace": Changes(variables={CUBLAS: CUBLAS_VALUES[0]}),
    "cuDNN autotuning on": Changes(flags={BENCHMARK: True}),
    "cuDNN autotuning off": Changes(flags={BENCHMARK: False}),
    "TF32 on": Changes(flags={TF32: True}),
    "TF32 off": Changes(flags={TF32: False}),
}
ON_ANY_DEVICE = {"strict algorithms": WRITTEN, "NaN fill": "strict algorithms"}
ON_A_GPU = {"cuBLAS workspace": WRITTEN, "cuDNN autotuning off": "cuDNN autotuning on", "TF32 off": "TF32 on"}


def price_switches(
    spec: Spec, written: Recording, allowed_ops: Sequence[str], execute: Execute
) -> tuple[SwitchCost, ...]:
    flags = written.trainers[0].flags
    same = "cuDNN autotuning on" if flags.get(BENCHMARK) else "cuDNN autotuning off"  # as written: it needs no runs
    pairs = ON_ANY_DEVICE | (ON_A_GPU if on_gpu(written) else {})
    names = list(dict.fromkeys(name for pair in pairs.items() for name in pair[::-1] if name != same))
    runs = [
        replace(written.run, purpose=name, changes=replace(SETTINGS[name], allowed_ops=tuple(allowed_ops) * strict))
        for repeat in range(spec.repeats)
        for name in (names[::-1] if repeat % 2 else names)
        for strict in [STRICT in SETTINGS[name].flags]
    ]
    results = execute(runs)
    timings = measure({name: [r for r in results if r.run.purpose == name] for name in names}, spec.warmup)
    timed_as = {same: WRITTEN}
    return tuple(
        SwitchCost(switch, against, *timings.cost(timed_as.get(switch, switch), timed_as.get(against, against)))
        for switch, against in pairs.items()
    )


def op_times(spec: Spec, samples: Sequence[Recording], execute: Execute) -> tuple[OpTime, ...]:
    """`samples` holds a run of each mode. The ops that determinism slows most come first."""
    steps = max(spec.warmup, 2) + PROFILED_STEPS + 1
    runs = [
        replace(run, purpose="profile", changes=replace(run.changes, profile=True), steps=steps, timed=False)
        for run in (sample.run for sample in samples)
    ]
    times: dict[str, Mapping[str, float]] = {
        result.run.mode: note.detail["ms"] for result in execute(runs) for note in result.notes("op-times")
    }
    if Mode.AS_WRITTEN not in times:
        return ()
    ops = [
        OpTime(op, {mode: round(found.get(op, 0), 3) for mode, found in times.items()})
        for op in sorted({op for found in times.values() for op in found})
    ]
    ops.sort(key=lambda op: (op.ms[Mode.AS_WRITTEN] - max(op.ms.values()), -op.ms[Mode.AS_WRITTEN]))
    return tuple(ops[:SHOWN_OPS])
