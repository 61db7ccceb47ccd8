"""Given the ops of two runs, find where the difference between them enters."""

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
    INPUT = enum.auto()  # a tensor that goes into the op
    NUMBER = enum.auto()  # a Python number that does
    OUTPUT = enum.auto()  # what the op returns, on equal inputs
    PATH = enum.auto()  # only one of the runs calls it


@dataclass(frozen=True)
class EntryPoint:
    """A difference that no earlier op hands on."""

    kind: EntryKind
    op: TracedOp
    before: TracedOp | None  # the last op that agreed
    tensor: TracedTensor | None = None
    position: int = 0

    @property
    def random(self) -> bool:
        return bool(RANDOM.search(self.op.name))


def find_entry(one: Recording, other: Recording) -> EntryPoint | None:
    """The entry with the most consequences. A logged time differs too, but little follows from it."""
    found = [pair for a, b in zip(one.trainers, other.trainers, strict=False) for pair in _entries(a, b)]
    return max(found, key=lambda pair: pair[1])[0] if found else None


def _keyed(ops: Iterable[TracedOp]) -> Iterator[tuple[object, TracedOp]]:
    """The nth call of an op from a line is paired with the nth, so extra calls elsewhere do no harm."""
    counts: Counter[object] = Counter()
    for op in ops:
        key = (op.name, op.site, op.module, op.backward)
        counts[key] += 1
        yield (key, counts[key]), op


def _differing(ours: tuple[TracedTensor, ...], theirs: tuple[TracedTensor, ...]) -> list[int]:
    return [index for index, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a[1:] != b[1:]]


def _entries(one: Process, other: Process) -> list[tuple[EntryPoint, int]]:
    theirs = dict(_keyed(other.ops()))
    entries: list[EntryPoint] = []
    consequences: Counter[int] = Counter()
    carries: dict[int, int] = {}  # a memory address, and the entry whose difference it holds
    before: TracedOp | None = None
    for key, op in _keyed(one.ops()):
        twin = theirs.get(key)
        inputs = _differing(op.inputs, twin.inputs) if twin else range(len(op.inputs))
        outputs = _differing(op.outputs, twin.outputs) if twin else range(len(op.outputs))
        # Memory that has only now come in from outside may lie where an older tensor lay.
        known = [] if op.name == "aten::lift_fresh" else [op.inputs[index].address for index in inputs]
        source = min((carries[address] for address in known if address in carries), default=None)
        if source is None and (entry := _entry(op, twin, before, list(inputs), list(outputs))):
            source = len(entries)
            entries.append(entry)
        if source is None:
            before = op
        else:
            consequences[source] += 1
        for index, tensor in enumerate(op.outputs):
            if source is not None and index in outputs:
                carries[tensor.address] = source
            elif not any(tensor.address == read.address for read in op.inputs):
                carries.pop(tensor.address, None)
    return [(entry, consequences[index]) for index, entry in enumerate(entries)]


def _entry(
    op: TracedOp, twin: TracedOp | None, before: TracedOp | None, inputs: list[int], outputs: list[int]
) -> EntryPoint | None:
    if twin is None:
        return EntryPoint(EntryKind.PATH, op, before)
    if inputs:
        return EntryPoint(EntryKind.INPUT, op, before, op.inputs[inputs[0]], inputs[0] + 1)
    if not outputs:
        return None
    if op.numbers != twin.numbers:
        return EntryPoint(EntryKind.NUMBER, op, before)
    return EntryPoint(EntryKind.OUTPUT, op, before, op.outputs[outputs[0]])
