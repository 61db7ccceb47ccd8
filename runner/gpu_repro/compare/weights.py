"""Compare named tensors: weights, buffers and gradients."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from gpu_repro.compare.difference import Aspect, Difference
from gpu_repro.compare.policy import Policy
from gpu_repro.model.report import NotCompared
from gpu_repro.probe.protocol.record import Tensors
from gpu_repro.recording.model_use import outermost
from gpu_repro.recording.process_record import Entry, Process

UNTRAINED = "training does not change it"
ONE_SIDED = "only one run has it"
IN_MOTION = "another thread may be changing it"
# The name of a tensor that only an optimizer holds ends in its place there, which may follow the order of a set.
PLACE_IN_OPTIMIZER = re.compile(r"(?<=\.param_groups)\[\d+\]\[\d+\]$")

Values = list[tuple[str, int]]  # names and fingerprints. At exit, a name may stand for several deleted layers.


class WeightComparison:
    """Compares the named tensors of two processes, and remembers those that differed and are no result."""

    def __init__(self, one: Process, other: Process, policy: Policy, other_threads_train: bool) -> None:
        self._one, self._other, self._policy = one, other, policy
        self._other_threads_train = other_threads_train
        self._left_out: dict[str, str] = {}  # why, by name

    def difference(self, ours: Sequence[Entry], theirs: Sequence[Entry], step: int) -> Difference | None:
        """Return how the entries of one kind in one step differ, if that is in a tensor that counts."""
        if [entry.digest for entry in ours] == [entry.digest for entry in theirs]:
            return None
        kind = [*ours, *theirs][0].kind
        a, b = _values(self._one, ours), _values(self._other, theirs)
        same_names = sorted(name for name, _ in a) == sorted(name for name, _ in b)
        by_name = same_names and not self._policy.sides_differ
        only_ours, only_theirs = _unmatched(a, b, by_name), _unmatched(b, a, by_name)
        if a == b and kind != Tensors.FINAL:  # the tensors have no names, or the digest saw what 32 bits do not
            return Difference(step, Aspect(kind))
        # Until a weight changes it is no result, and that also holds for a model that a trained one later replaces.
        sides = ((self._one, only_ours), (self._other, only_theirs))
        changed = {name for one, values in sides for name, value in values if one.use.untouched.get(name) != value}
        names, their_names = self._counted(only_ours, kind, changed), self._counted(only_theirs, kind, changed)
        if not (names and their_names):
            # When a deleted model is collected is chance, and a commit may add a tensor.
            self._left_out |= dict.fromkeys(names + their_names, ONE_SIDED)
            return None
        for name in names:
            self._left_out.pop(name, None)
        # The backward pass reaches the last parameter first.
        name = names[-1 if kind == Tensors.GRADIENTS else 0]
        can_be_ignored = not self._has_gradient(name) and kind != Tensors.INITIAL
        return Difference(step, Aspect(kind), name, len(names) - 1, ignorable_as=name if can_be_ignored else None)

    def not_compared(self) -> Iterator[NotCompared]:
        """Yield what has been left out, with one item for each model and reason."""
        by_model = sorted(self._left_out.items(), key=lambda item: (outermost(item[0]), item[1]))
        for (_, why), items in groupby(by_model, key=lambda item: (outermost(item[0]), item[1])):
            first, *others = (name for name, _ in items)
            yield NotCompared(f"{first} and {len(others)} more" if others else first, why)

    def _counted(self, values: Values, kind: Tensors, changed: set[str]) -> list[str]:
        reasons = {name: why for name, _ in values if (why := self._why_left_out(name, kind, name in changed))}
        self._left_out = reasons | self._left_out
        return [name for name, _ in values if name not in reasons]

    def _why_left_out(self, name: str, kind: Tensors, has_changed: bool) -> str | None:
        uses = (self._one.use, self._other.use)
        if self._has_gradient(name) or kind == Tensors.SAVED:
            return None
        if kind == Tensors.INITIAL:
            return None if any(use.may_feed(name) for use in uses) else UNTRAINED
        if not has_changed:
            return UNTRAINED
        if self._other_threads_train and (kind == Tensors.WEIGHTS or self._one.stopped):
            return IN_MOTION
        return self._policy.why_excused(name)

    def _has_gradient(self, name: str) -> bool:
        return name in self._one.use.with_gradient or name in self._other.use.with_gradient


def _values(process: Process, entries: Sequence[Entry]) -> Values:
    return [item for entry in entries if entry.names for item in process.fingerprints(entry).items()]


def _unmatched(ours: Values, theirs: Values, by_name: bool) -> Values:
    """Return the tensors for which the other side has no equal one: of the same name, or else of any name."""
    keys, their_keys = _without_places(ours), _without_places(theirs)
    surplus = Counter(keys) - Counter(their_keys)
    unmatched = [tensor for tensor, key in zip(ours, keys, strict=True) if key in surplus]
    if by_name:
        return unmatched
    values = Counter(value for _, value in ours) - Counter(value for _, value in theirs)
    return [(name, value) for name, value in unmatched if value in values]


def _without_places(values: Values) -> Values:
    return [(PLACE_IN_OPTIMIZER.sub("", name), value) for name, value in values]
