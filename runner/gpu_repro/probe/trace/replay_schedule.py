"""Decide how many times to run each call of an op.

It goes by counts and never by the clock or by what has been found, so that all ranks do the same work.
"""

import operator

import torch

from ..context import Context
from ..protocol.settings import EVERY_OP
from .op_origins import COMPILED, Origin

FIRST_STEPS = 4  # a call is tried in its first steps, then ever more rarely, and around the focus
INDEXED_PER_STEP = 32
REMEMBERED_CALLS = 100_000

# Around the focus, for each op, line and shape in a step.
FOCUS_CALLS = 128
REPEATED_CALLS = 16  # so many of those get more than two runs
FORWARD_RUNS = 3
FEWEST_BACKWARD_RUNS, MOST_BACKWARD_RUNS = 8, 32

SUSPECT_RUNS = 50
SUSPECT_CALLS = 2000  # in all steps away from the focus

_signature = operator.attrgetter("shape", "dtype")


def _base_name(op: str) -> str:
    """Return what an op's name shares with its in-place and compiled forms."""
    return op.removesuffix(COMPILED).removesuffix("_")


class ReplaySchedule:
    """Counts the calls of each op, by line and shape."""

    def __init__(self, context: Context) -> None:
        instruments = context.settings.instruments
        self._record = context.record
        self._focus = instruments.focus
        self._suspect = _base_name(instruments.suspect_op)
        self._suspect_calls = 0
        # The later the runs diverge, the rarer is the race.
        self._backward_runs = min(max(FEWEST_BACKWARD_RUNS, 2 * self._focus), MOST_BACKWARD_RUNS)
        self._step = 0
        self._calls: dict[object, list[int]] = {}  # the step of the last call, steps seen, calls in that step
        context.after_step.append(self._after_step)

    def _after_step(self) -> None:
        self._step += 1

    def is_suspect(self, op: str) -> bool:
        return bool(self._suspect) and _base_name(op) == self._suspect

    def runs_for(self, op: str, kernel: str, origin: Origin, inputs: list[torch.Tensor]) -> int:
        """Count this call, and return how many times to run it.

        For dense floating-point inputs the shapes decide the kernel and its order of work, so away from the focus one
        of twelve equal layers stands for all. Where there are indices, the values matter too.
        """
        if len(self._calls) > REMEMBERED_CALLS:
            self._calls.clear()
        key = (kernel, origin.site, origin.frame, origin.backward, *map(_signature, inputs))
        state = self._calls.setdefault(key, [-1, 0, 0])
        if state[0] != self._step:
            state[:] = self._step, state[1] + 1, 0
        state[2] += 1
        _, steps, calls = state
        in_focus = abs(self._record.steps + 1 - self._focus) <= 1 and calls <= FOCUS_CALLS
        if self._suspect in (EVERY_OP, _base_name(op)) and (in_focus or self._suspect_calls < SUSPECT_CALLS):
            self._suspect_calls += 1
            return SUSPECT_RUNS
        if in_focus:
            return 2 if calls > REPEATED_CALLS else self._backward_runs if origin.backward else FORWARD_RUNS
        if steps > FIRST_STEPS and steps & (steps - 1):  # not a power of two
            return 1
        return 2 if calls == 1 or (calls <= INDEXED_PER_STEP and any(map(_has_indices, inputs))) else 1


def _has_indices(tensor: torch.Tensor) -> bool:
    return tensor.layout is not torch.strided or (not tensor.is_floating_point() and tensor.numel() > 2)
