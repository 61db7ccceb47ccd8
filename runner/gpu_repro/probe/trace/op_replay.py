"""Run ops several times on equal inputs, and record those whose outputs differ.

Comparing two runs finds only the first such op, because all that follows it differs too. This finds
each of them. All calls use the very same memory, so that strides and alignment cannot differ.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from .. import torch_compat
from ..context import Context
from ..fingerprint.tensors import PLAIN_TYPES
from ..no_tracing import without_tracing
from ..protocol.events import OpDiffered
from ..steps.threads import Observers
from .failures import Failures
from .hash_buffer import HashBuffer, HashSlots
from .op_facts import FACTS, Handler, OpFacts, flatten_tensors, storage_address
from .op_origins import Origin, Origins
from .replay_schedule import ReplaySchedule
from .script_streams import ScriptStreams, wait_for_gpu

Hashes = list[HashSlots]  # of a list of tensors


class Snapshot:
    """Copies of the tensors and RNGs that an op changes, from before it runs."""

    def __init__(self, written: list[torch.Tensor], generators: list[torch.Generator]) -> None:
        with torch_compat.BelowAutograd():
            self._tensors = [(tensor, tensor.clone(), _metadata(tensor)) for tensor in written]
        self._generators = [(generator, generator.get_state()) for generator in generators]
        self.restore()  # if that cannot be done, it must fail before the op has changed anything

    @property
    def fits(self) -> bool:
        """Whether the op has changed no more than the tensors' values. It may resize an `out`, or conjugate it."""
        return all(_metadata(tensor) == before for tensor, _, before in self._tensors)

    def restore(self) -> None:
        with torch_compat.BelowAutograd():
            for tensor, copy, _ in self._tensors:
                tensor.copy_(copy)
        for generator, state in self._generators:
            generator.set_state(state)


@dataclass
class Trial:
    """The hashes from the runs of one call."""

    op: str
    origin: Origin
    outputs: list[Hashes] = field(default_factory=list)  # of each run
    inputs: list[Hashes] = field(default_factory=list)  # before the first run and after the last, if they might change


class OpReplay:
    """An op handler that runs a sample of the calls several times, and compares their hashes after each step."""

    def __init__(
        self,
        context: Context,
        observers: Observers,
        origins: Origins,
        failures: Failures,
        streams: ScriptStreams,
        run: Handler,
    ) -> None:
        self._record = context.record
        self._observers = observers
        self._origins = origins
        self._failures = failures
        self._streams = streams.handles
        self._run = run
        self._schedule = ReplaySchedule(context)
        self._hashes = HashBuffer(context, observers.main.fingerprinter.hasher)
        self._trials: list[Trial] = []
        self._reported: set[object] = set()
        context.after_step.append(self._compare_trials)
        context.before_exit.append(lambda: without_tracing(self._compare_trials))

    def __call__(self, op: Any, args: Any, kwargs: Any) -> Any:
        return self.handle(FACTS[op], lambda: self._run(op, args, kwargs), args, kwargs)

    def wants(self, facts: OpFacts) -> bool:
        """Whether such an op is ever run twice."""
        return facts.may_vary or (facts.computes and self._schedule.is_suspect(facts.name))

    def handle(self, facts: OpFacts, call: Callable[[], Any], args: Any, kwargs: Any) -> Any:
        """Run an op through `call`: several times if it may vary and is due, and else once."""
        if not self.wants(facts):
            return call()
        try:
            arguments = (*args, *kwargs.values()) if kwargs else args
            inputs, origin = flatten_tensors(arguments), self._origins.here()
            if (runs := self.runs_for(facts.name, facts.name, origin, inputs)) > 1:
                generators = _generators(inputs, arguments) if facts.random else []
                written = facts.written(args, kwargs)
        except Exception as error:
            self._failures.add(facts.name, error)
            runs = 1
        if runs == 1:
            return call()
        trial = Trial(origin.label(facts.name), origin)
        return self.repeat(trial, runs, call, inputs, written, lambda out: facts.outputs(out, args, kwargs), generators)

    def runs_for(self, op: str, kernel: str, origin: Origin, inputs: list[torch.Tensor]) -> int:
        """Return how many times to run this call. `kernel` tells apart the kernels that were compiled from one op."""
        if self._observers.lead.captured is not None or self._record.broken or self._hashes.adding:
            return 1
        if not inputs or not all(type(tensor) in PLAIN_TYPES and not tensor.is_nested for tensor in inputs):
            return 1
        return self._schedule.runs_for(op, kernel, origin, inputs)

    def repeat(
        self,
        trial: Trial,
        runs: int,
        call: Callable[[], Any],
        inputs: list[torch.Tensor],
        written: list[torch.Tensor],
        outputs: Callable[[Any], list[torch.Tensor]],
        generators: list[torch.Generator],
    ) -> Any:
        """Run `call` so many times and return the last result, restoring `written` and the RNGs in between.

        `outputs` picks the tensors to compare from a result.
        """
        failure = None
        try:
            watched = self._settle(inputs, written)
            trial.inputs.append(self._hash_all(watched))
            snapshot = Snapshot(written, generators)
        except Exception as error:
            failure = error.with_traceback(None)  # its frames would keep the copies alive
        if failure is not None:
            result = call()
            self._failures.add(trial.op, failure)  # only now, since we also fail on arguments that the op rejects
            return result
        while True:
            result = call()
            try:
                trial.outputs.append(self._hash_all(outputs(result)))
                if len(trial.outputs) == runs or not snapshot.fits:
                    trial.inputs.append(self._hash_all(watched))
                    self._trials.append(trial)
                    return result
                snapshot.restore()
            except Exception as error:
                self._failures.add(trial.op, error)
                return result
            del result  # before the next is made

    def _settle(self, inputs: list[torch.Tensor], written: list[torch.Tensor]) -> list[torch.Tensor]:
        """If the script has streams, let them finish, and return the inputs that must then stay as they are.

        An op whose input is still being written differs through no fault of its own. The wait is not enough, since
        another thread may start a new write.
        """
        if not self._streams:
            return []
        for gpu in _gpus_of(inputs):
            wait_for_gpu(gpu)
        changed = {storage_address(tensor) for tensor in written}
        return [tensor for tensor in inputs if storage_address(tensor) not in changed]

    def _hash_all(self, tensors: list[torch.Tensor]) -> Hashes:
        return [self._hashes.add(tensor) for tensor in tensors]

    def _compare_trials(self) -> None:
        """Record each op whose runs differed, once for each line."""
        values, trials, self._trials = self._hashes.take_values(), self._trials, []

        def differ(runs: list[Hashes]) -> bool:
            return len({tuple(values[slot] for slots in hashes for slot in slots) for hashes in runs}) > 1

        for trial in trials:
            origin = trial.origin
            key = (trial.op, origin.site, origin.frame)
            if key not in self._reported and differ(trial.outputs) and not differ(trial.inputs):
                self._reported.add(key)
                module = self._origins.module_name(origin)
                self._record.event(OpDiffered(trial.op, module, origin.backward, site=origin.site, frame=origin.frame))


def _metadata(tensor: torch.Tensor) -> object:
    return tensor.shape, tensor.is_conj()


def _gpus_of(tensors: list[torch.Tensor]) -> set[int]:
    return {tensor.get_device() for tensor in tensors if tensor.is_cuda}


def _generators(inputs: list[torch.Tensor], arguments: tuple[Any, ...]) -> list[torch.Generator]:
    """Return the RNGs that an op might draw from."""
    given = [value for value in arguments if isinstance(value, torch.Generator)]
    return [torch.default_generator, *given, *(torch.cuda.default_generators[gpu] for gpu in _gpus_of(inputs))]
