"""Run ops twice on equal inputs, and record those whose outputs differ.

Comparing two runs finds only the first such op, because all that follows it differs too. This finds
each of them. Both calls use the very same memory, so that strides and alignment cannot differ.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch

from ..context import Context
from ..fingerprint.tensors import PLAIN_TYPES
from ..no_tracing import without_tracing
from ..protocol.events import OpDiffered
from ..steps.threads import Observers
from .hash_buffer import HashBuffer, HashSlots
from .op_facts import FACTS, Handler, OpFacts, flatten_tensors
from .op_origins import Origin, Origins

FIRST_STEPS = 4  # a call is tried in its first steps, then ever more rarely, and around the focus
INDEXED_PER_STEP = 32
REMEMBERED_CALLS = 100_000

_signature = operator.attrgetter("shape", "dtype")


class OpReplay:
    """An op handler that runs a sample of the calls twice, and compares their hashes after each step."""

    def __init__(self, context: Context, observers: Observers, origins: Origins, run: Handler) -> None:
        self._record = context.record
        self._observers = observers
        self._focus = context.settings.instruments.focus
        self.origins = origins
        self._run = run
        self._hashes = HashBuffer(context, observers.main.fingerprinter.hasher)
        self._step = 0
        self._calls: dict[object, list[int]] = {}  # the step of the last call, steps seen, tries in that step
        self._trials: list[tuple[str, Origin, list[HashSlots], list[HashSlots]]] = []
        self._reported: set[object] = set()
        context.after_step.append(self._compare_trials)
        context.before_exit.append(lambda: without_tracing(self._compare_trials))

    def __call__(self, op: Any, args: Any, kwargs: Any) -> Any:
        return self.handle(FACTS[op], lambda: self._run(op, args, kwargs), args, kwargs)

    def handle(self, facts: OpFacts, call: Callable[[], Any], args: Any, kwargs: Any) -> Any:
        """Run an op through `call`: twice if it may vary and is due, and else once."""
        if not facts.may_vary:
            return call()
        arguments = (*args, *kwargs.values()) if kwargs else args
        inputs, origin = flatten_tensors(arguments), self.origins.here()
        if not self.is_due(facts.name, origin, inputs):
            return call()
        generators = _generators(inputs, arguments) if facts.random else []
        written = facts.written(args, kwargs)
        return self.run_twice(
            facts.name, origin, call, written, lambda out: facts.outputs(out, args, kwargs), generators
        )

    def is_due(self, name: str, origin: Origin, inputs: list[torch.Tensor]) -> bool:
        """Count this call, and return whether to replay it.

        For dense floating-point inputs the shapes decide the kernel and its order of work, so one of twelve equal
        layers stands for all. Where there are indices, the values matter too.
        """
        if self._observers.lead.captured is not None or self._record.broken or self._hashes.adding:
            return False
        if not inputs or not PLAIN_TYPES.issuperset(map(type, inputs)):
            return False
        try:
            key = (name, origin.site, *map(_signature, inputs))
        except RuntimeError:  # a nested tensor has no shape
            return False
        if len(self._calls) > REMEMBERED_CALLS:
            self._calls.clear()
        state = self._calls.setdefault(key, [-1, 0, 0])
        if state[0] != self._step:
            state[:] = self._step, state[1] + 1, 0
        seen = state[1]
        # After the first steps, only when `seen` is a power of two, or next to the focus.
        if seen > FIRST_STEPS and seen & (seen - 1) and abs(self._record.steps + 1 - self._focus) > 1:
            return False
        state[2] += 1
        return state[2] == 1 or (state[2] <= INDEXED_PER_STEP and any(map(_has_indices, inputs)))

    def run_twice(
        self,
        name: str,
        origin: Origin,
        call: Callable[[], Any],
        written: list[torch.Tensor],
        outputs: Callable[[Any], list[torch.Tensor]],
        generators: list[torch.Generator],
    ) -> Any:
        """Run `call` twice and return the second result, restoring `written` and the RNGs in between.

        `outputs` picks the tensors to compare from a result.
        """
        try:
            backups = [tensor.clone() for tensor in written]
        except torch.cuda.OutOfMemoryError:
            return call()
        states = [generator.get_state() for generator in generators]
        first = self._hash_all(outputs(call()))  # its result is freed before the second is made
        for tensor, backup in zip(written, backups, strict=True):
            if tensor.shape == backup.shape:  # else it was an empty `out` that the op resized
                tensor.copy_(backup)
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
        del backups
        result = call()
        second = self._hash_all(outputs(result))
        if first is not None and second is not None:
            self._trials.append((name, origin, first, second))
        return result

    def _hash_all(self, tensors: list[torch.Tensor]) -> list[HashSlots] | None:
        try:
            return [self._hashes.add(tensor) for tensor in tensors]
        except torch.cuda.OutOfMemoryError:  # no room for a dense copy of a strided output
            return None

    def _compare_trials(self) -> None:
        """Record each op whose two calls differed, once for each line."""
        self._step += 1
        values, trials, self._trials = self._hashes.take_values(), self._trials, []
        for name, origin, first, second in trials:
            one = [[values[slot] for slot in slots] for slots in first]
            other = [[values[slot] for slot in slots] for slots in second]
            if one != other and (name, origin.site) not in self._reported:
                self._reported.add((name, origin.site))
                self._record.event(
                    OpDiffered(name, self.origins.module_name(origin), origin.backward, site=origin.site)
                )


def _has_indices(tensor: torch.Tensor) -> bool:
    return tensor.layout is not torch.strided or (not tensor.is_floating_point() and tensor.numel() > 2)


def _generators(inputs: list[torch.Tensor], arguments: tuple[Any, ...]) -> list[torch.Generator]:
    """Return the RNGs that an op might draw from."""
    gpus = {tensor.get_device() for tensor in inputs if tensor.is_cuda}
    given = [value for value in arguments if isinstance(value, torch.Generator)]
    return [torch.default_generator, *given, *(torch.cuda.default_generators[gpu] for gpu in gpus)]
