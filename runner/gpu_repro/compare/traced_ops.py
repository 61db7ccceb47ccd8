"""Compare the traced ops of two runs, to find where the difference between them enters."""

import enum
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gpu_repro.probe.protocol.record import TracedOp, TracedTensor
from gpu_repro.recording.process_record import Process
from gpu_repro.recording.run_folder import Recording

RANDOM = re.compile(r"rand|normal|uniform|bernoulli|dropout|multinomial|exponential|poisson|gamma|rrelu")


class EntryKind(enum.Enum):
    """How a difference enters at an op."""

    INPUT = enum.auto()  # a tensor that goes into the op
    NUMBER = enum.auto()  # a Python number that does
    OUTPUT = enum.auto()  # what the op returns, on equal inputs
    PATH = enum.auto()  # only one of the runs calls it


@dataclass(frozen=True)
class EntryPoint:
    """An op at which a difference enters: no earlier op handed it on."""

    kind: EntryKind
    op: TracedOp
    before: TracedOp | None  # the last op that agreed
    tensor: TracedTensor | None = None
    position: int = 0  # of `tensor` among the op's inputs, from 1

    @property
    def random(self) -> bool:
        """Whether the op's name suggests that it draws from an RNG."""
        return bool(RANDOM.search(self.op.name))


@dataclass(eq=False)
class _Source:
    """An entry point in one process, and the number of ops that it affects."""

    entry: EntryPoint
    collective: object  # the pairing key of the one that may have brought the difference, if any
    consequences: int = 0


def find_entry(one: Recording, other: Recording) -> EntryPoint | None:
    """Return the entry point that affects the most ops. A logged time differs too, but little follows from it.

    What follows from a difference that came through a collective counts for the rank that sent it.
    """
    sent: dict[object, _Source] = {}
    sources = [found for a, b in zip(one.trainers, other.trainers, strict=False) for found in _sources(a, b, sent)]
    affected: Counter[_Source] = Counter()
    for source in sources:
        chain = [source]
        while (sender := sent.get(chain[-1].collective)) and sender not in chain:
            chain.append(sender)
        affected[chain[-1]] += source.consequences
    return max(affected, key=affected.__getitem__).entry if affected else None


def _with_pairing_keys(ops: Iterable[TracedOp]) -> Iterator[tuple[object, TracedOp]]:
    """Yield each op with a key that pairs it with the same op in another run.

    The nth call of an op from a line is paired with the nth, so extra calls elsewhere do no harm.
    """
    counts: Counter[object] = Counter()
    for op in ops:
        key = (op.name, op.site, op.module, op.backward)
        counts[key] += 1
        yield (key, counts[key]), op


def _differing_positions(ours: tuple[TracedTensor, ...], theirs: tuple[TracedTensor, ...]) -> list[int]:
    """Return the positions of the tensors that differ in anything but their address."""
    return [index for index, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a[1:] != b[1:]]


def _is_collective(op: TracedOp) -> bool:
    """Whether an op was traced without any values. It may have moved a difference between any of its tensors."""
    return bool(op.inputs) and not any(tensor.fingerprint for tensor in (*op.inputs, *op.outputs))


def _sources(one: Process, other: Process, sent: dict[object, _Source]) -> list[_Source]:
    """Return a process's entry points, by taint tracking on memory addresses.

    For each collective into which a difference goes, its source is added to `sent`.
    """
    theirs = dict(_with_pairing_keys(other.ops()))
    sources: list[_Source] = []
    tainted: dict[int, int] = {}  # by memory address: the index of the source whose difference it holds
    buffers: dict[int, object] = {}  # by memory address: the key of the last collective that had it
    before: TracedOp | None = None
    for key, op in _with_pairing_keys(one.ops()):
        counterpart = theirs.get(key)
        addresses = [tensor.address for tensor in (*op.inputs, *op.outputs)]
        if counterpart and _is_collective(op):
            buffers |= dict.fromkeys(addresses, key)
            if carried := [tainted[tensor.address] for tensor in op.inputs if tensor.address in tainted]:
                tainted |= dict.fromkeys(addresses, min(carried))
                sent.setdefault(key, sources[min(carried)])
            continue
        inputs = _differing_positions(op.inputs, counterpart.inputs) if counterpart else range(len(op.inputs))
        outputs = _differing_positions(op.outputs, counterpart.outputs) if counterpart else range(len(op.outputs))
        # Memory that has only now come in from outside may lie where an older tensor lay.
        known = [] if op.name == "aten::lift_fresh" else [op.inputs[index].address for index in inputs]
        source = min((tainted[address] for address in known if address in tainted), default=None)
        if source is None and (entry := _entry_point_at(op, counterpart, before, list(inputs), list(outputs))):
            # Gloo fills a collective's buffer later, by a copy from memory of its own.
            shared = addresses if op.name == "aten::copy_" else known
            collective = next((buffers[address] for address in shared if address in buffers), None)
            source = len(sources)
            sources.append(_Source(entry, collective if known else None))
        if source is None:
            before = op
        else:
            sources[source].consequences += 1
        for index, tensor in enumerate(op.outputs):
            is_new = not any(tensor.address == read.address for read in op.inputs)
            if is_new:
                buffers.pop(tensor.address, None)
                tainted.pop(tensor.address, None)
            if source is not None and index in outputs:
                tainted[tensor.address] = source
    return sources


def _entry_point_at(
    op: TracedOp, counterpart: TracedOp | None, before: TracedOp | None, inputs: list[int], outputs: list[int]
) -> EntryPoint | None:
    """Say how a difference enters at this op, given the positions of its differing inputs and outputs."""
    if counterpart is None:
        return EntryPoint(EntryKind.PATH, op, before)
    if inputs:
        return EntryPoint(EntryKind.INPUT, op, before, op.inputs[inputs[0]], inputs[0] + 1)
    if not outputs:
        return None
    if op.numbers != counterpart.numbers:
        return EntryPoint(EntryKind.NUMBER, op, before)
    return EntryPoint(EntryKind.OUTPUT, op, before, op.outputs[outputs[0]])
