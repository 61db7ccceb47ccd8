"""Fingerprint the inputs and outputs of every op, from the step at which the runs diverge."""

import zlib
from typing import Any

import torch

from ..context import Context
from ..fingerprint.tensors import tensors_in
from ..no_tracing import compiling, without_tracing
from ..protocol.record import TracedOp, TracedOps, TracedTensor
from ..steps.threads import Observers
from .failures import Failures
from .hash_buffer import HashBuffer, HashSlots
from .op_facts import FACTS, Handler, OpFacts, storage_address
from .op_origins import Origin, Origins
from .wrapped_numbers import NUMBERS

MAX_OPS = 200_000

HashedTensor = tuple[int, HashSlots, torch.dtype, Any]  # the memory's address, the fingerprint, the type, the shape


class OpHasher:
    """An op handler that hashes each op's tensors, and writes them to the record after each step."""

    def __init__(
        self, context: Context, observers: Observers, origins: Origins, failures: Failures, run: Handler
    ) -> None:
        self._failures = failures
        self._record = context.record
        self._instruments = context.settings.instruments
        self._observers = observers
        self._origins = origins
        self._run = run
        self._hashes = HashBuffer(context, observers.main.fingerprinter.hasher)
        self._rows: list[tuple[str, Origin, int, list[HashedTensor], list[HashedTensor]]] = []
        self._left = MAX_OPS
        context.after_step.append(self._write_step)
        context.before_exit.append(lambda: without_tracing(self._write_step))
        context.before_new_record.append(lambda: without_tracing(self._write_step))

    def __call__(self, op: Any, args: Any, kwargs: Any) -> Any:
        facts = FACTS[op]
        if not (facts.computes or facts.allocates or facts.communicates) or not self._in_focus():
            return self._run(op, args, kwargs)
        self._left -= 1
        inputs = None
        try:
            inputs = self._hash_inputs(facts, args, kwargs)
        except Exception as error:
            self._failures.add(facts.name, error)
        result = self._run(op, args, kwargs)
        if inputs is not None:
            try:
                outputs = [self._hash(tensor, facts.computes) for tensor in facts.outputs(result, args, kwargs)]
                numbers = _checksum_of_numbers((*args, *kwargs.values()))
                self._rows.append((facts.name, self._origins.here(), numbers, inputs, outputs))
            except Exception as error:
                self._failures.add(facts.name, error)
        return result

    def _hash_inputs(self, facts: OpFacts, args: Any, kwargs: Any) -> list[HashedTensor]:
        """Hash what an op reads. What it overwrites, and a collective's buffers, are listed without their values."""
        if facts.communicates:
            return [self._hash(tensor, False) for tensor in tensors_in((args, kwargs))]
        overwritten = facts.written(args, kwargs) if facts.overwrites else []
        return [*map(self._hash, facts.read(args, kwargs)), *(self._hash(tensor, False) for tensor in overwritten)]

    def _in_focus(self) -> bool:
        """Whether to hash now: from the focus step on, for at most `MAX_OPS` ops, and not during a capture."""
        if compiling():  # as when DTensor works out an output's shape
            return False
        done = self._record.steps if self._observers.lead.unit == self._instruments.unit else 0
        return done >= self._instruments.focus - 1 and self._left > 0 and self._observers.lead.captured is None

    def _hash(self, tensor: torch.Tensor, has_values: bool = True) -> HashedTensor:
        """Start hashing a tensor, and describe it. New memory has no values to hash."""
        address = storage_address(tensor)
        slots = self._hashes.add(tensor) if has_values else []
        return address, slots, tensor.dtype, None if tensor.is_nested else tensor.shape

    def _write_step(self) -> None:
        """Fetch the hashes of the ops since the last step, and write them as one line."""
        values, rows, self._rows = self._hashes.take_values(), self._rows, []

        def tensors(hashed: list[HashedTensor]) -> tuple[TracedTensor, ...]:
            return tuple(
                TracedTensor(at, [values[place] for place in slots], str(dtype), shape)
                for at, slots, dtype, shape in hashed
            )

        names = self._observers.lead.weights.module_names
        ops = [
            TracedOp(
                name, origin.site, names.get(origin.module or 0), origin.backward, numbers, tensors(ins), tensors(outs)
            )
            for name, origin, numbers, ins, outs in rows
        ]
        if ops:
            self._record.write(TracedOps(ops))


def _checksum_of_numbers(arguments: tuple[Any, ...]) -> int:
    """Checksum an op's Python numbers, which can carry a difference into it as well as a tensor can."""
    plain = [a for a in arguments if isinstance(a, NUMBERS) or (type(a) is list and a and isinstance(a[0], NUMBERS))]
    return zlib.crc32(repr(plain).encode()) if plain else 0
