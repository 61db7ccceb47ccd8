"""Compare two runs step by step."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from gpu_repro.compare.difference import Aspect, Difference, earliest
from gpu_repro.compare.policy import Evidence, Policy
from gpu_repro.probe.protocol.record import Tensors
from gpu_repro.recording.process_record import AT_EXIT, Process, Step
from gpu_repro.recording.run_folder import Recording

POOL_WORK = (Tensors.BATCH, Tensors.OUTPUT, Tensors.LOSS, Tensors.GRADIENTS)


@dataclass(frozen=True)
class Comparison:
    first: Difference | None = None
    inputs: Difference | None = None
    reordered: bool = False


def evidence_in(one: Recording, other: Recording, policy: Policy) -> Iterator[Evidence]:
    for pair in _compare_runs(one, other):
        yield from filter(None, [pair.first])
        if pair.inputs:
            yield replace(pair.inputs, is_input=True, reordered=pair.reordered)


def _compare_runs(one: Recording, other: Recording) -> list[Comparison]:
    """Pair the training processes of two runs, and compare each pair."""
    ours, theirs = one.trainers, other.trainers
    if _pool_work(ours) == _pool_work(theirs):
        ours, theirs = (tuple(process for process in side if not process.pooled) for side in (ours, theirs))
    if len(ours) != len(theirs):
        return [Comparison(Difference(0, Aspect.PROCESSES), Difference(0, Aspect.PROCESSES))]
    return [_compare_processes(a, b) for a, b in zip(ours, theirs, strict=True)]


def _pool_work(processes: Sequence[Process]) -> Counter[str]:
    """Count the digests of all that a pool's workers computed, whichever of them got which task."""
    steps = (step for process in processes if process.pooled for step in process.steps())
    return Counter(entry.digest for step in steps for entry in step.entries if entry.kind in POOL_WORK)


def _compare_processes(one: Process, other: Process) -> Comparison:
    """Walk through the steps of two processes, and find their first difference and their first differing input."""
    first = inputs = loader = None
    shared = min(one.step_count, other.step_count)
    equal_length = one.step_count == other.step_count
    balance: Counter[str] = Counter()
    for number, (a, b) in enumerate(zip(one.steps(), other.steps(), strict=False)):
        if number > shared and not equal_length:
            break
        step, after = min(number, shared), number > shared
        if loader is None and a.loader != b.loader:
            loader = Difference(step, Aspect.BATCH, after_last_step=after)
        if first is None and (found := _difference_in_step(one, a, other, b, step)):
            # Labels often bypass the model, so a batch that differs only there shows first in the loss.
            first = replace(loader if loader and found.part == Aspect.LOSS else found, step=step, after_last_step=after)
            inputs = first if number == 0 else None
        if a.digests(Tensors.INITIAL) != b.digests(Tensors.INITIAL):
            inputs = inputs or Difference(step, Aspect.INITIAL)
        if a.digests(Tensors.BATCH) != b.digests(Tensors.BATCH):
            inputs = inputs or Difference(step, Aspect.BATCH, after_last_step=after)
        if a.data != b.data:
            balance.update(a.data)
            balance.subtract(b.data)
    if not equal_length:
        length = Difference(shared + 1, Aspect.LENGTH)
        first, inputs = first or length, inputs or length
    if first is None:
        return Comparison()  # whatever differed in the loader never reached the model
    rank, inputs = one.role.rank, earliest([inputs, loader])
    reordered = bool(balance) and not any(balance.values())
    return Comparison(replace(first, rank=rank), inputs and replace(inputs, rank=rank), reordered)


def _difference_in_step(one: Process, a: Step, other: Process, b: Step, number: int) -> Difference | None:
    """Return the first difference between step `a` of one process and step `b` of the other."""
    # An evaluation that goes by the clock falls on other steps in each run, and trains nothing.
    skipped = (
        AT_EXIT if len(a.of_kind(Tensors.OUTPUT)) == len(b.of_kind(Tensors.OUTPUT)) else (*AT_EXIT, Tensors.OUTPUT)
    )
    for x, y in zip_longest(*([e for e in step.entries if e.kind not in skipped] for step in (a, b))):
        if x is None or y is None or x.kind != y.kind:
            return Difference(number, Aspect.CALLS)
        if x.digest != y.digest:
            if not (x.names and y.names):
                return Difference(number, Aspect(x.kind))
            if found := _named_difference(x.kind, one.fingerprints(x), other.fingerprints(y), number):
                return found
            if x.kind != Tensors.WEIGHTS or x.names == y.names:
                return Difference(number, Aspect(x.kind))
    at_exit = (
        _named_difference(kind, _fingerprints_by_name(one, a, kind), _fingerprints_by_name(other, b, kind), number)
        for kind in AT_EXIT
    )
    return next(filter(None, at_exit), None)


def _fingerprints_by_name(process: Process, step: Step, kind: Tensors) -> dict[str, int]:
    return {name: value for entry in step.of_kind(kind) for name, value in process.fingerprints(entry).items()}


def _named_difference(kind: Tensors, one: dict[str, int], other: dict[str, int], number: int) -> Difference | None:
    """Name the first tensor whose fingerprint differs, and count the others that do."""
    # Only tensors that both runs have: when a discarded module is collected is not the script's result.
    names = [name for name in one if name in other and one[name] != other[name]]
    if not names:
        return None
    # The backward pass reaches the last parameter first.
    return Difference(number, Aspect(kind), names[-1 if kind == Tensors.GRADIENTS else 0], len(names) - 1)
