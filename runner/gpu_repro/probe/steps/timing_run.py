"""A timing run: wait until it has the machine to itself, and then change the switches as its schedule says."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

import torch

from .. import op_overrides, torch_compat
from ..context import Context
from ..patching import is_imported
from ..protocol.settings import BENCHMARK, CUDNN_DETERMINISTIC, FILL, STRICT, TF32, StepUnit
from ..protocol.timing import STEPS_BESIDE_OTHERS, Switches, TimingPlan
from . import process_info


class TimingRun:
    """It does nothing in any other run. All ranks go by their own count of steps, so they switch together."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._plan: TimingPlan | None = None
        self._in_force: Switches | None = None
        self._undo: list[Callable[[], object]] = []

    @property
    def step_limit(self) -> int | None:
        return (self._plan or self._context.settings).steps

    def before_first_step(self) -> None:
        """Wait already now if cuDNN is to time its kernels, as it would choose badly on a busy GPU."""
        if self._context.settings.timed and torch_compat.get_cudnn_benchmark() and torch_compat.cuda_started():
            self._wait_for_plan()

    def before_step(self, done: int, unit: StepUnit) -> None:
        """Put in force what the next step is to be timed with."""
        if done >= STEPS_BESIDE_OTHERS:
            self._wait_for_plan()
        schedule = self._plan and self._plan.schedule
        if not schedule or schedule.unit != unit:  # else a switch could come between a forward and a backward pass
            return
        if (done - schedule.first) % schedule.length == 0 and torch_compat.cuda_started():
            torch.cuda.synchronize()  # work that one setting has queued would hide the next one's time on the CPU
        if (setting := schedule.setting_at(done)) is not self._in_force:
            self._switch_to(setting)

    def _wait_for_plan(self) -> None:
        """Dynamo keeps a version of compiled code for each setting. Beyond its limit, it would run the code eagerly."""
        if self._plan is None:
            self._plan = self._context.gate.wait_for_plan()
            if self._plan.schedule and is_imported(torch_compat.DYNAMO):
                torch_compat.multiply_recompile_limit(len(self._plan.schedule.settings))

    def _switch_to(self, setting: Switches | None) -> None:
        """Restore what the script had set, and put the setting on top of that."""
        while self._undo:
            self._undo.pop()()
        self._in_force = setting
        for flag, value in setting.flags.items() if setting else ():
            for setter, before in _setters_of(flag):
                self._undo.append(functools.partial(setter, before))
                setter(value)
        for name, text in setting.variables.items() if setting else ():
            self._undo.append(functools.partial(_put_variable, name, os.environ.get(name)))
            _put_variable(name, text)
        if setting and setting.replacements:  # only meanwhile, since even outside strict mode they slow some ops
            self._undo.append(op_overrides.install_replacements(self._context).undo)


def _setters_of(flag: str) -> list[tuple[Callable[[Any], object], object]]:
    """Return the functions that set a flag, each with the value that it has now."""
    now = process_info.flags_in_force()
    setters: dict[str, list[tuple[Callable[[Any], object], object]]] = {
        STRICT: [(lambda value: torch_compat.set_strict(bool(value), warn_only=value == "warn_only"), now[STRICT])],
        FILL: [(torch_compat.set_fill, torch_compat.get_fill())],
        BENCHMARK: [(torch_compat.set_cudnn_benchmark, now[BENCHMARK])],
        CUDNN_DETERMINISTIC: [(torch_compat.set_cudnn_deterministic, now[CUDNN_DETERMINISTIC])],
        TF32: [(torch_compat.set_cublas_tf32, now["matmul.tf32"]), (torch_compat.set_cudnn_tf32, now["cudnn.tf32"])],
    }
    inductor: Any = sys.modules.get(torch_compat.INDUCTOR_CONFIG)
    if hasattr(inductor, "deterministic"):  # which torch's own setter changes too
        setters[STRICT].append((functools.partial(setattr, inductor, "deterministic"), inductor.deterministic))
    return setters[flag]


def _put_variable(name: str, value: str | None) -> None:
    """Change what torch's C++ reads, and leave `os.environ` as the script made it."""
    if value is None:
        os.unsetenv(name)
    else:
        os.putenv(name, value)
