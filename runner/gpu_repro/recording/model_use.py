"""What a process does with its models: which it trains, which it uses, and which it only builds or tries out."""

from array import array
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING

from gpu_repro.probe.protocol.record import FINGERPRINT_BYTES, Tensors

if TYPE_CHECKING:
    from gpu_repro.recording.process_record import Entry, Process

CALLS = (Tensors.BATCH, Tensors.INPUT, Tensors.OUTPUT)
Names = tuple[str, ...]


@dataclass(frozen=True)
class ModelUse:
    """Weights by their names, and models by the names under which they were called."""

    with_gradient: frozenset[str]
    trained: frozenset[str]  # those, and the other weights that training changes, such as buffers and averaged copies
    untouched: Mapping[str, int]  # the first value of each weight that the first step did not change
    in_use: frozenset[str]  # the outermost models that are trained or whose output is used
    called: frozenset[str]  # during or after training
    evaluated: frozenset[str]  # those of them that were not given a single, trial call before training
    discarded: Mapping[str, int]  # a checksum of each model's discarded outputs

    def is_trial(self, entry: "Entry") -> bool:
        """Whether an entry of the first step is from a call that only tried a model out, as to learn a shape."""
        if entry.kind == Tensors.BATCH:
            return entry.model not in self.called
        return entry.kind in CALLS and entry.model not in self.evaluated

    def may_feed(self, weight: str) -> bool:
        """Whether a weight, trained or frozen, may have an effect on a result."""
        return weight in self.trained or outermost(weight) in self.in_use


def outermost(name: str) -> str:
    """Return the name of the model that a weight or a layer belongs to."""
    return name.partition(".")[0]


def model_use_of(process: "Process") -> ModelUse:
    """Find that out from a process's record."""
    calls, weights = _Calls(has_begun=not process.trains), _WeightHistory(process)
    discarded: Counter[str] = Counter()
    for step in process.steps():
        for entry in step.entries:
            calls.add(entry)
            weights.add(entry)
        for entry in step.discarded:
            if entry.kind == Tensors.OUTPUT:
                discarded[entry.model] += hash(entry.digest)
    with_gradient = frozenset(name for names in weights.with_gradients for name in names)
    in_use = frozenset(map(outermost, with_gradient | calls.called))
    # A model that is not in use may have been set up further after we first saw it, and that is no training.
    at_once = {name for name in weights.changed_by_the_first_step() if outermost(name) in in_use or not process.unit}
    trained = with_gradient | at_once | weights.changed_later()
    evaluated = frozenset(model for model in calls.called if calls.early_outputs[model] != 1)
    untouched = {name: value for name, value in weights.first_values().items() if name not in at_once}
    return ModelUse(with_gradient, trained, untouched, in_use, frozenset(calls.called), evaluated, discarded)


class _Calls:
    """Which models are called before training begins, and which from then on."""

    def __init__(self, has_begun: bool) -> None:
        self._has_begun = has_begun
        self._latest_batch = ""
        self.called: set[str] = set()
        self.early_outputs: Counter[str] = Counter()

    def add(self, entry: "Entry") -> None:
        if self._has_begun:
            self.called.update([entry.model] if entry.kind in CALLS else ())
        elif entry.kind in (Tensors.LOSS, Tensors.GRADIENTS):
            self._has_begun = True
            self.called.add(self._latest_batch)
        elif entry.kind == Tensors.BATCH:
            self._latest_batch = entry.model
        elif entry.kind == Tensors.OUTPUT:
            self.early_outputs[entry.model] += 1


class _WeightHistory:
    """Which weights ever change. A step's fingerprints are handled as one large integer, which is fast."""

    def __init__(self, process: "Process") -> None:
        self._process = process
        self.with_gradients: set[Names] = set()
        self._initial: dict[str, int] = {}
        self._first: dict[Names, tuple[Entry, int]] = {}
        self._changed_bits: dict[Names, int] = {}

    def add(self, entry: "Entry") -> None:
        if not entry.names:
            return
        if entry.kind == Tensors.GRADIENTS:
            self.with_gradients.add(entry.names)
        elif entry.kind == Tensors.INITIAL:
            self._initial.update(self._process.fingerprints(entry))
        elif entry.kind in (Tensors.WEIGHTS, Tensors.FINAL):
            bits = int.from_bytes(self._process.fingerprint_bytes(entry), "little")
            _, first_bits = self._first.setdefault(entry.names, (entry, bits))
            self._changed_bits[entry.names] = self._changed_bits.get(entry.names, 0) | (bits ^ first_bits)

    def first_values(self) -> dict[str, int]:
        """Return each weight's value after the first step in which it exists."""
        return dict(reversed(list(self._at_each_new_list())))

    def changed_by_the_first_step(self) -> set[str]:
        return {name for name, value in self.first_values().items() if value != self._initial.get(name, value)}

    def changed_later(self) -> set[str]:
        first = self.first_values()
        changed = {name for name, value in self._at_each_new_list() if value != first[name]}
        for names, bits in self._changed_bits.items():
            changed.update(compress(names, array("I", bits.to_bytes(FINGERPRINT_BYTES * len(names), "little"))))
        return changed

    def _at_each_new_list(self) -> Iterator[tuple[str, int]]:
        """Yield the weights as they were each time that the list of them changed."""
        for entry, _ in self._first.values():
            yield from self._process.fingerprints(entry).items()
