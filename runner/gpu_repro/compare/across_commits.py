"""Compare the runs of two commits by value, so that renaming tensors or splitting modules is no difference."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from gpu_repro.compare.difference import Aspect, Difference, earliest
from gpu_repro.compare.metric_gaps import step_of
from gpu_repro.compare.saved_results import mismatches, uncounted_parts
from gpu_repro.model.metric_kinds import is_result
from gpu_repro.probe.protocol.record import Tensors
from gpu_repro.probe.protocol.settings import StepUnit
from gpu_repro.recording.metrics.readings import Reading
from gpu_repro.recording.process_record import AT_EXIT, Entry, Process, Step
from gpu_repro.recording.run_folder import Recording

RESULTS = (Tensors.INITIAL, Tensors.LOSS, Tensors.WEIGHTS, Tensors.FINAL)


Side = Sequence[Recording]  # the repeats of one seed at one commit
UncountedChange = str  # names something that differs, and that a harmless refactoring can change too


def first_change(base: Recording, head: Recording) -> Difference | None:
    """Return the first difference in the training steps of two commits' runs, if there is one."""
    before, now = ([process for process in side.trainers if not process.pooled] for side in (base, head))
    if len(before) != len(now):
        return Difference(0, Aspect.PROCESSES)
    found = [next(_step_changes(old, new), None) for old, new in zip(before, now, strict=True)]
    return earliest([*found, _pool_change(base, head)])


def _pool_change(base: Recording, head: Recording) -> Difference | None:
    """Compare the work of two pools as a whole, as chance decides which worker gets which task."""
    before, now = (Counter(value for _, _, value in _pool_work(side)) for side in (base, head))
    if before == now:
        return None
    new = (Difference(step, Aspect(kind)) for step, kind, value in _pool_work(head) if value not in before)
    return earliest(new) or Difference(head.step_count, Aspect.LENGTH)


def _pool_work(recording: Recording) -> Iterator[tuple[int, str, object]]:
    """Yield the step, kind and fingerprint of each result that a pool's workers computed."""
    for process in (process for process in recording.trainers if process.pooled):
        kinds = (Tensors.OUTPUT,) if process.unit == StepUnit.FORWARD else (Tensors.LOSS, Tensors.GRADIENTS)
        for number, step in enumerate(process.steps()):
            for entry in (entry for entry in step.entries if entry.kind in kinds):
                values = process.fingerprints(entry).values() if entry.names else [entry.digest]
                yield from ((number, entry.kind, value) for value in values)


def _step_changes(old: Process, new: Process) -> Iterator[Difference]:
    """Yield the differences between two processes in the order of their steps."""
    shared, rank = min(old.step_count, new.step_count), new.role.rank
    kinds = (*RESULTS, Tensors.OUTPUT) if new.unit == StepUnit.FORWARD else RESULTS
    for number, (a, b) in enumerate(zip(old.steps(), new.steps(), strict=False)):
        if number > shared and old.step_count != new.step_count:
            break
        for kind in kinds:
            if changed := changed_tensors(old, a.of_kind(kind), new, b.of_kind(kind)):
                name = changed[0] or None
                after = number > shared and kind not in AT_EXIT
                yield Difference(min(number, shared), Aspect(kind), name, len(changed) - 1 if name else 0, rank, after)
    if old.step_count != new.step_count or old.unit != new.unit:
        yield Difference(shared + 1, Aspect.LENGTH, rank=rank)


def changed_tensors(old: Process, before: list[Entry], new: Process, now: list[Entry]) -> list[str]:
    """Return the names of the tensors that have new values, or one empty name if the entries have no names."""
    if [entry.digest for entry in before] == [entry.digest for entry in now]:
        return []
    if not any(entry.names for entry in (*before, *now)):
        return [""]
    values = Counter(value for entry in before for value in old.fingerprints(entry).values())
    unmatched = []
    for name, value in (pair for entry in now for pair in new.fingerprints(entry).items()):
        if values[value]:
            values[value] -= 1
        else:
            unmatched.append(name)
    # A tensor that only one side has, such as a constant that became a buffer, changes no other.
    return unmatched if values.total() else []


def result_changes(base: Side, head: Side) -> Iterator[Difference | UncountedChange]:
    """Yield the changes in metrics, output files, checkpoints and evaluations between two commits."""
    yield from mismatches(base[0], head[0])
    yield from _undeclared_metric_changes(base, head)
    trainers = ([process for process in recording.trainers if not process.pooled] for recording in (*base, *head))
    for processes in zip(*trainers, strict=False):
        old, new = processes[: len(base)], processes[len(base) :]
        yield from _checkpoint_changes(old, new)
        if new[0].unit != StepUnit.FORWARD:  # else those calls are its steps
            yield from _evaluation_changes(old, new)
    varying = {name for side in (base, head) for other in side[1:] for name in uncounted_parts(side[0], other)}
    yield from (name for name in uncounted_parts(base[0], head[0]) if name not in varying)


def _undeclared_metric_changes(base: Side, head: Side) -> Iterator[Difference | UncountedChange]:
    """Yield the undeclared metrics that repeat at each commit, and differ between the two."""
    for name in (*head[0].found, *head[0].extras):
        old, new = _repeatable_reading(name, base), _repeatable_reading(name, head)
        if old is None or new is None or not old.differs_from(new):
            continue
        # Any of several ranks may write a file last, and it may be the same one twice.
        if is_result(name) and old.schedule == new.schedule and len(head[0].trainers) < 2:
            yield Difference(step_of(head[0], name), Aspect.METRIC, name, after_last_step=True)
        else:
            yield f"{name[:60]} in {new.source}"


def _repeatable_reading(name: str, side: Side) -> Reading | None:
    """Return a metric's reading if it is the same in all repeats."""
    first, *others = (recording.reading(name) for recording in side)
    return first if first and all(other and not first.differs_from(other) for other in others) else None


def _evaluation_changes(base: Sequence[Process], head: Sequence[Process]) -> Iterator[Difference | UncountedChange]:
    """Compare what the model returned in evaluation.

    Calls with other shapes, as with another batch size, cannot be paired.
    """
    last, unpaired = min(base[0].step_count, head[0].step_count), False
    for number, steps in enumerate(zip(*(process.steps() for process in (*base, *head)), strict=False)):
        old, new = set(map(_model_outputs, steps[: len(base)])), set(map(_model_outputs, steps[len(base) :]))
        if old == new or len(old) > 1 or len(new) > 1:
            continue
        if len({tuple(shapes for shapes, _ in calls) for calls in old | new}) == 1:
            yield Difference(min(number, last), Aspect.OUTPUT, rank=head[0].role.rank, after_last_step=number > last)
            return
        unpaired = True
    if unpaired:
        yield "the calls that evaluate the model"


def _model_outputs(step: Step) -> tuple[tuple[str, str], ...]:
    """Return the shapes and the digest of everything that the model returned in a step."""
    return tuple(sorted((entry.shapes, entry.digest) for entry in step.entries if entry.shapes))


def _checkpoint_changes(base: Sequence[Process], head: Sequence[Process]) -> Iterator[Difference | UncountedChange]:
    """Compare the tensors that both commits save after the same step.

    To save more, less or at other steps may be intended, and does not count.
    """
    saves = list(map(_saves_by_step, (*base, *head)))
    before, now = saves[0], saves[len(base)]
    for step in sorted(before.keys() & now.keys()):
        if changed := changed_tensors(base[0], before[step], head[0], now[step]):
            yield Difference(step, Aspect.SAVED, changed[0], len(changed) - 1, head[0].role.rank)
            return
    is_repeatable = all(len({tuple(one) for one in side}) == 1 for side in (saves[: len(base)], saves[len(base) :]))
    if is_repeatable and _saved_fingerprints(base[0], before) != _saved_fingerprints(head[0], now):
        yield "which tensors are saved, and when"


def _saves_by_step(process: Process) -> dict[int, list[Entry]]:
    """Group a process's checkpoints by the step after which they were saved."""
    saves: dict[int, list[Entry]] = {}
    for entry in (entry for step in process.steps() for entry in step.of_kind(Tensors.SAVED)):
        saves.setdefault(entry.after or 0, []).append(entry)
    return saves


def _saved_fingerprints(process: Process, saves: Mapping[int, list[Entry]]) -> set[tuple[int, int]]:
    """Return the step and the fingerprint of every saved tensor."""
    entries = ((step, entry) for step, found in saves.items() for entry in found)
    return {(step, value) for step, entry in entries for value in process.fingerprints(entry).values()}
