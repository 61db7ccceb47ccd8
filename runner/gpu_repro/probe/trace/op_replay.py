"""Run ops twice on equal inputs, and note those whose outputs differ.

Comparing two runs finds only the first such op, because all that follows it differs too. This finds
each of them. Both calls use the very same memory, so that strides and alignment cannot differ.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch

from ..context import Context
from ..fingerprint.tensors import PLAIN
from ..no_tracing import without_tracing
from ..protocol.events import OpDiffered
from ..steps.observer import Observer
from .hash_buffer import HashBuffer, HashSlots
from .op_facts import FACTS, Facts, Handler, flat
from .origins import Origin, Origins

FIRST_STEPS = 4  # a call is tried in its first steps, then ever more rarely, and around the focus
INDEXED_PER_STEP = 32
REMEMBERED_CALLS = 100_000

_signature = operator.attrgetter("shape", "dtype")


class OpReplay:
    def __init__(self, context: Context, observer: Observer, origins: Origins, run: Handler) -> None:
        self._record = context.record
        self._observer = observer
        self._focus = context.settings.instruments.focus
        self.origins = origins
        self._run = run
        self._ledger = HashBuffer(context, observer.fingerprinter.hasher)
        self._step = 0
        self._calls: dict[object, list[int]] = {}  # the step of the last call, steps seen, tries in that step
        self._trials: list[tuple[str, Origin, list[HashSlots], list[HashSlots]]] = []
        self._guilty: set[object] = set()
        context.after_step.append(self._settle)
        context.before_exit.append(lambda: without_tracing(self._settle))

    def __call__(self, op: Any, args: Any, kwargs: Any) -> Any:
        return self.handle(FACTS[op], lambda: self._run(op, args, kwargs), args, kwargs)

    def handle(self, facts: Facts, call: Callable[[], Any], args: Any, kwargs: Any) -> Any:
        if not facts.may_vary:
            return call()
        arguments = (*args, *kwargs.values()) if kwargs else args
        inputs, origin = flat(arguments), self.origins.here()
        if not self.due(facts.name, origin, inputs):
            return call()
        generators = _generators(inputs, arguments) if facts.random else []
        written = facts.written(args, kwargs)
        return self.twice(facts.name, origin, call, written, lambda out: facts.outputs(out, args, kwargs), generators)

    def due(self, name: str, origin: Origin, inputs: list[torch.Tensor]) -> bool:
        """Whether to try this call.

        For dense floating-point inputs the shapes decide the kernel and its order of work, so one of
        twelve equal layers stands for all. Where there are indices, the values matter too.
        """
        if self._observer.captured is not None or self._record.broken or self._ledger.adding:
            return False
        if not inputs or not PLAIN.issuperset(map(type, inputs)):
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
        if seen > FIRST_STEPS and seen & (seen - 1) and abs(self._record.steps + 1 - self._focus) > 1:
            return False
        state[2] += 1
        return state[2] == 1 or (state[2] <= INDEXED_PER_STEP and any(map(_holds_indices, inputs)))

    def twice(
        self,
        name: str,
        origin: Origin,
        call: Callable[[], Any],
        written: list[torch.Tensor],
        outputs: Callable[[Any], list[torch.Tensor]],
        generators: list[torch.Generator],
    ) -> Any:
        try:
            backups = [tensor.clone() for tensor in written]
        except torch.cuda.OutOfMemoryError:
            return call()
        states = [generator.get_state() for generator in generators]
        first = self._receipts(outputs(call()))  # its result is freed before the second is made
        for tensor, backup in zip(written, backups, strict=True):
            if tensor.shape == backup.shape:  # else it was an empty `out` that the op resized
                tensor.copy_(backup)
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
        del backups
        result = call()
        second = self._receipts(outputs(result))
        if first is not None and second is not None:
            self._trials.append((name, origin, first, second))
        return result

    def _receipts(self, tensors: list[torch.Tensor]) -> list[HashSlots] | None:
        try:
            return [self._ledger.add(tensor) for tensor in tensors]
        except torch.cuda.OutOfMemoryError:  # no room for a dense copy of a strided output
            return None

    def _settle(self) -> None:
        self._step += 1
        values, trials, self._trials = self._ledger.settle(), self._trials, []
        for name, origin, first, second in trials:
            one, other = ([[values[place] for place in receipt] for receipt in call] for call in (first, second))
            if one != other and (name, origin.site) not in self._guilty:
                self._guilty.add((name, origin.site))
                self._record.event(
                    OpDiffered(name, self.origins.module_name(origin), origin.backward, site=origin.site)
                )


def _holds_indices(tensor: torch.Tensor) -> bool:
    return tensor.layout is not torch.strided or (not tensor.is_floating_point() and tensor.numel() > 2)


def _generators(inputs: list[torch.Tensor], arguments: tuple[Any, ...]) -> list[torch.Generator]:
    cards = {tensor.get_device() for tensor in inputs if tensor.is_cuda}
    given = [value for value in arguments if isinstance(value, torch.Generator)]
    return [torch.default_generator, *given, *(torch.cuda.default_generators[card] for card in cards)]
