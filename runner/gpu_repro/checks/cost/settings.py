"""Choose what to time: each mode, and with `--switches` each switch alone."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from gpu_repro.checks.interface import CaseContext
from gpu_repro.model.enums import Mode
from gpu_repro.model.report import SwitchCost
from gpu_repro.probe.protocol.settings import BENCHMARK, CUBLAS, CUBLAS_VALUES, FILL, STRICT, TF32, Intervention
from gpu_repro.timing.measure import Timer
from gpu_repro.timing.schedules import Setting, why_not_switch
from gpu_repro.timing.timings import RUNS_FAILED, Timings

WRITTEN = Setting(Mode.AS_WRITTEN, Intervention())
STRICT_ONLY = Setting("strict algorithms", Intervention(flags={STRICT: True, FILL: False}))
NAN_FILL = Setting("NaN fill", Intervention(flags={STRICT: True, FILL: True}))
WORKSPACE = Setting("cuBLAS workspace", Intervention(variables={CUBLAS: CUBLAS_VALUES[0]}))
AUTOTUNING_ON = Setting("cuDNN autotuning on", Intervention(flags={BENCHMARK: True}))
AUTOTUNING_OFF = Setting("cuDNN autotuning off", Intervention(flags={BENCHMARK: False}))
TF32_ON = Setting("TF32 on", Intervention(flags={TF32: True}))
TF32_OFF = Setting("TF32 off", Intervention(flags={TF32: False}))

# Each switch, and the setting that it is compared with.
ON_ANY_DEVICE = [(STRICT_ONLY, WRITTEN), (NAN_FILL, STRICT_ONLY)]
ON_A_GPU = [(WORKSPACE, WRITTEN), (TF32_OFF, TF32_ON)]


@dataclass(frozen=True)
class Timed:
    timings: Timings = field(default_factory=Timings)
    why_apart: str | None = None  # why each setting had processes of its own
    switches: tuple[SwitchCost, ...] = ()


def time_modes(case: CaseContext) -> Timed:
    """Time the modes that ran well, in one process if that can be done."""
    spec, compared = case.spec, case.compared
    firsts = {mode: runs[0] for mode, runs in compared.runs.items() if all(one.ok and one.has_steps for one in runs)}
    if (sample := firsts.pop(Mode.AS_WRITTEN, None)) is None:
        return Timed(Timings(why_untimed="the runs as written failed"))
    pairs = (ON_ANY_DEVICE + ON_A_GPU if sample.on_gpu else ON_ANY_DEVICE) if spec.price_switches else []
    modes = [Setting(mode, one.run.intervention, mode) for mode, one in firsts.items()]
    switches = {one.name: _allowing(one, compared.allowed_ops) for pair in pairs for one in pair if one != WRITTEN}
    settings = [WRITTEN, *(one for one in modes if not one.intervention.permit_refused), *switches.values()]
    if len(settings) == 1:
        return Timed(Timings(why_untimed="deterministic mode did not run"))

    timer = Timer(sample, case.follow_up if spec.max_cost is None else case.execute, spec.max_cost)
    if not compared.agreements[spec.require].level.agrees:  # the check fails, and its cause matters more
        timer = replace(timer, most_repeats=2)
    why_apart = why_not_switch(settings, [sample, *firsts.values()])
    if not why_apart and not timer.can_switch(settings) and (pairs or spec.max_cost is not None):
        why_apart = "the script has too few steps to switch between them"
    timings = timer.in_separate_processes(settings) if why_apart else timer.in_one_process(settings)
    if not (why_apart or timings.ms) and timings.why_untimed == RUNS_FAILED:
        why_apart, timings = "a run that switched between them failed", timer.in_separate_processes(settings)
    costs = [_cost(timings, *pair) for pair in pairs]
    return Timed(timings, why_apart, (*costs, *(_autotuning(timer) if pairs and sample.on_gpu else ())))


def _allowing(setting: Setting, ops: tuple[str, ...]) -> Setting:
    is_strict = STRICT in setting.intervention.flags
    return setting._replace(intervention=setting.intervention | Intervention(allowed_ops=ops if is_strict else ()))


def _autotuning(timer: Timer) -> Iterator[SwitchCost]:
    """cuDNN keeps the kernels that it has chosen, whatever the flag says later, so each has its own processes."""
    yield _cost(timer.in_separate_processes([AUTOTUNING_ON, AUTOTUNING_OFF]), AUTOTUNING_OFF, AUTOTUNING_ON)


def _cost(timings: Timings, switch: Setting, against: Setting) -> SwitchCost:
    shown = "as written" if against == WRITTEN else against.name
    return SwitchCost(switch.name, shown, *timings.cost(switch.name, against.name))
