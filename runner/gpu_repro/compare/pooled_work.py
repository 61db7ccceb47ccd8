"""Compare as a whole the work of pools, threads and helper processes, where chance decides who does what and when."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gpu_repro.compare import evaluations, pairing
from gpu_repro.compare.difference import Aspect, Difference
from gpu_repro.compare.policy import Evidence, Policy
from gpu_repro.compare.weights import IN_MOTION, ONE_SIDED, UNTRAINED
from gpu_repro.model.report import NotCompared
from gpu_repro.probe.protocol.record import Tensors
from gpu_repro.recording.model_use import outermost
from gpu_repro.recording.process_record import Entry, Process
from gpu_repro.recording.run_folder import Recording

WORK = (Tensors.BATCH, Tensors.OUTPUT, Tensors.LOSS, Tensors.GRADIENTS)
CUT_OFF = "it was made in a thread or process that the end of the run cut off"


@dataclass(frozen=True)
class _Item:
    """One entry of a process's record, and when it was made."""

    entry: Entry
    recording: Recording
    process: Process
    number: int  # of its step in that process


def evidence_in(one: Recording, other: Recording, policy: Policy) -> Iterator[Evidence]:
    """Yield what the unpaired processes of one run computed and those of the other did not, for each rank."""
    ours, theirs = pairing.pooled(one, other), pairing.pooled(other, one)
    for rank in dict.fromkeys(process.role.rank for process in (*ours, *theirs)):
        a, b = ([process for process in side if process.role.rank == rank] for side in (ours, theirs))
        for item in (*_in_work(one, a, other, b, policy), *_in_weights(one, a, b, policy)):
            yield replace(item, rank=rank) if isinstance(item, Difference) else item


def _in_work(
    one: Recording, ours: Sequence[Process], other: Recording, theirs: Sequence[Process], policy: Policy
) -> Iterator[Evidence]:
    """Compare batches, outputs, losses and gradients."""
    a, b = _work(one, ours), _work(other, theirs)
    only_ours, only_theirs = _unmatched(a, b), _unmatched(b, a)
    results = [item for item in (*only_ours, *only_theirs) if item.entry.kind != Tensors.BATCH]
    if policy.sides_differ and results and all(item.entry.kind == Tensors.OUTPUT for item in results):
        outputs = ([i.entry for i in side if i.entry.kind == Tensors.OUTPUT] for side in (only_ours, only_theirs))
        yield from evaluations.one_sided(next(outputs), next(outputs), _placed(results[0]), policy)
        return
    # One that is cut off does more in one run than in the other, but it does not do something else.
    did_other_work = bool(only_ours and only_theirs) and sum(_is_cut_off(one, process) for process in ours) == 1
    for item in sorted(results, key=lambda item: (item.recording is not one, item.number)):
        found: Evidence = _placed(item)
        if _is_cut_off(item.recording, item.process) and not did_other_work:
            found = evaluations.left_out(item.entry.model, CUT_OFF)
        elif item.entry.kind == Tensors.OUTPUT:
            found = evaluations.judged(_placed(item), item.entry.model, policy)
        yield found
        if isinstance(found, Difference):
            yield from _inputs(one, only_ours, ours, theirs)
            return


def _inputs(
    one: Recording, only_ours: Sequence[_Item], ours: Sequence[Process], theirs: Sequence[Process]
) -> Iterator[Difference]:
    """Yield the differences in the data and in the start, once a result is known to differ."""
    batches = [
        item for item in only_ours if item.entry.kind == Tensors.BATCH and _takes_the_runs_steps(one, item.process)
    ]
    if batches:
        yield replace(_placed(min(batches, key=lambda item: item.number)), is_input=True)
    start = set(_values(theirs, Tensors.INITIAL))
    for value, (name, process) in _values(ours, Tensors.INITIAL).items():
        if value not in start and name in process.use.with_gradient:
            yield Difference(0, Aspect.INITIAL, name, is_input=True)
            return


def _in_weights(
    one: Recording, ours: Sequence[Process], theirs: Sequence[Process], policy: Policy
) -> Iterator[Evidence]:
    """Compare the last weights by value, since their names depend on what else a worker has done."""
    only_ours, only_theirs = (list(_unmatched_weights(one, a, b, policy)) for a, b in ((ours, theirs), (theirs, ours)))
    names = [[item for item in side if isinstance(item, str)] for side in (only_ours, only_theirs)]
    yield from (item for item in (*only_ours, *only_theirs) if isinstance(item, NotCompared))
    if name := next(iter(names[0] + names[1]), None):
        is_added = policy.sides_differ and not all(names)
        found = Difference(one.step_count, Aspect.FINAL, name, after_last_step=True)
        yield NotCompared(name, ONE_SIDED) if is_added else found


def _unmatched_weights(
    one: Recording, ours: Sequence[Process], theirs: Sequence[Process], policy: Policy
) -> Iterator[str | NotCompared]:
    """Yield the name of each weight that ends with a value of its own, or why that does not count."""
    final, their_final = _values(ours, Tensors.FINAL), _values(theirs, Tensors.FINAL)
    unmatched = {value: found for value, found in final.items() if value not in their_final}
    on_the_way = _values(theirs, Tensors.WEIGHTS) if unmatched else {}
    for value, (name, process) in unmatched.items():
        model = f"the last weights of {outermost(name)}"
        if name not in process.use.trained:
            yield NotCompared(model, UNTRAINED)
        elif one.stopped and not process.trains:
            yield NotCompared(model, IN_MOTION)
        elif process.pooled and value in on_the_way:
            yield NotCompared(model, "a worker that keeps one model for all its tasks may end on any of them")
        elif name not in process.use.with_gradient and (why := policy.why_excused(name)):
            yield NotCompared(name, why)
        else:
            yield name


def _work(recording: Recording, processes: Sequence[Process]) -> list[_Item]:
    return [
        _Item(entry, recording, process, number)
        for process in processes
        for number, step in enumerate(process.steps())
        for entry in step.entries
        if entry.kind in WORK
    ]


def _unmatched(ours: Sequence[_Item], theirs: Sequence[_Item]) -> list[_Item]:
    surplus = Counter(item.entry.digest for item in ours) - Counter(item.entry.digest for item in theirs)
    return [item for item in ours if item.entry.digest in surplus]


def _values(processes: Sequence[Process], kind: Tensors) -> dict[int, tuple[str, Process]]:
    """Return the fingerprints that any of these processes' weights had, each with a name and a process."""
    return {
        value: (name, process)
        for process in processes
        for step in process.steps()
        for entry in step.of_kind(kind)
        for name, value in process.fingerprints(entry).items()
    }


def _takes_the_runs_steps(recording: Recording, process: Process) -> bool:
    return recording.has_steps and process.unit == recording.trainer.unit


def _is_cut_off(recording: Recording, process: Process) -> bool:
    """Whether chance decides how far a process gets. Those whose steps are the run's all stop at the step limit."""
    is_helper = not _takes_the_runs_steps(recording, process)
    return is_helper and process.unit is not None and (process.role.background or recording.stopped)


def _placed(item: _Item) -> Difference:
    """Describe a difference in an item. A helper's own steps mean nothing to the user, so it is placed by the clock."""
    recording, process, aspect = item.recording, item.process, Aspect(item.entry.kind)
    number = min(item.number, process.step_count)
    if _takes_the_runs_steps(recording, process):
        return Difference(number, aspect, after_last_step=item.number > number)
    done = recording.steps_at(process.series.clock[number - 1]) if number else recording.step_count
    return Difference(min(done + 1, recording.step_count), aspect, after_last_step=done == recording.step_count)
