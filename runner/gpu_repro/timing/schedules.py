"""Plan timing runs from what the compared runs have shown: whether one process can switch, and for how many steps."""

import math
import random
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from gpu_repro.model.enums import Mode
from gpu_repro.plan.modes import with_replacements_of
from gpu_repro.probe.protocol.events import GraphCaptured, SwitchSet
from gpu_repro.probe.protocol.settings import CUBLAS, Intervention, StepUnit, needs_cublas_variable
from gpu_repro.probe.protocol.timing import FEWEST_WARMUP_STEPS, Schedule, Switches
from gpu_repro.recording.run_folder import Recording, events_in
from gpu_repro.timing.within_process import FEWEST_ROUNDS

SHORTEST_BLOCK, LONGEST_BLOCK = 2, 32
BLOCK_SECONDS = 0.35  # for NVML to take a reading within one
USUAL_ROUNDS, MOST_ROUNDS = 8, 24  # blocks grow only once the script has steps for the first number
RUN_SECONDS = 10  # of timed steps, unless the usual rounds take longer
FEWEST_STEPS_APART, MOST_STEPS_APART = 10, 200  # timed in a process with one setting, if the script has so many


class Setting(NamedTuple):
    """A way to run the script, whose step time is wanted."""

    name: str
    intervention: Intervention
    mode: Mode = Mode.AS_WRITTEN
    base: bool = False  # of the commit that --against names


def why_not_switch(settings: Sequence[Setting], compared: Sequence[Recording]) -> str | None:
    """Say why one process cannot time these settings, or would mislead. `compared` are usable runs with steps."""
    sample = compared[0]
    if events_in(compared, GraphCaptured):
        return "a CUDA graph keeps the kernels that it was captured with"
    if any(setting.intervention.allowed_ops for setting in settings):
        return "allowed ops stay so for the whole process"
    if any(1 < event.step <= one.step_count for one in compared for event in one.trainer.events if _is_switch(event)):
        return "the script sets the switches itself as it trains"
    if not sample.on_gpu:
        return None
    if needs_cublas_variable(sample.versions["torch"]):
        return f"this torch reads {CUBLAS} only once"
    if any((process.role.rank or 0) > 1 for process in sample.trainers):  # between two, each algorithm is one exchange
        return "NCCL reads its variables only once"
    if libraries := sample.trainer.workload.libraries:
        return f"{libraries[0]} may read its variable only once"
    return None


def _is_switch(event: object) -> bool:
    return isinstance(event, SwitchSet) and event.held


def first_timed_step(sample: Recording) -> int:
    return max(sample.request.spec.warmup, FEWEST_WARMUP_STEPS)


def steps_to_switch(sample: Recording, settings: int) -> int:
    """Return the fewest steps in which one process can time so many settings."""
    return first_timed_step(sample) + FEWEST_ROUNDS * SHORTEST_BLOCK * settings


def schedule_for(settings: Sequence[Setting], sample: Recording, number: int) -> Schedule:
    """Lay out the blocks of a timing run. Each `number` gives other orders, so uneven steps favour no setting."""
    first, seconds = first_timed_step(sample), _step_seconds(sample)
    steps_each = (sample.trainer.step_count - first) // len(settings)
    length = min(math.ceil(BLOCK_SECONDS / seconds) + 1, steps_each // USUAL_ROUNDS, LONGEST_BLOCK)
    length = max(length, SHORTEST_BLOCK)
    affordable = int(RUN_SECONDS / (seconds * length * len(settings)))
    rounds = min(steps_each // length, max(affordable, USUAL_ROUNDS), MOST_ROUNDS)
    shuffler, indices = random.Random(number), range(len(settings))
    order = tuple(index for _ in range(rounds) for index in shuffler.sample(indices, len(indices)))
    switches = tuple(_switches_of(one, sample) for one in settings)
    return Schedule(switches, order, first, length, sample.trainer.unit or StepUnit.OPTIMIZER)


def _switches_of(setting: Setting, sample: Recording) -> Switches:
    """Of a mode's variables, only cuBLAS's matters in a script that can switch."""
    intervention = with_replacements_of(sample.request.spec, setting.intervention)
    variables = {name: value for name, value in intervention.variables.items() if name == CUBLAS}
    return Switches(setting.name, intervention.flags, variables, intervention.replacements)


def steps_apart(sample: Recording) -> int:
    """Return the steps to take in a process that has one setting."""
    timed = min(max(int(RUN_SECONDS / 3 / _step_seconds(sample)), FEWEST_STEPS_APART), MOST_STEPS_APART)
    return min(first_timed_step(sample) + timed, sample.trainer.step_count)


def _step_seconds(sample: Recording) -> float:
    """Guess a step's time from one of the quicker steps of a run that shared the machine."""
    times = [ms for ms in sample.trainer.series.milliseconds if ms > 0]
    return statistics.quantiles(times, n=4, method="inclusive")[0] / 1e3 if len(times) > 1 else 1.0
