"""Compare what two versions of a script make of their training: evaluations, checkpoints, metrics and files.

Each side is the runs of one seed. What its own runs disagree on goes by the clock or by chance, and says nothing.
"""

from collections.abc import Iterator, Mapping, Sequence

from gpu_repro.against.outcome import changed_tensors
from gpu_repro.analysis.compare import Difference
from gpu_repro.analysis.metrics import step_of
from gpu_repro.analysis.written import mismatches, uncounted_parts
from gpu_repro.readers.names import is_result
from gpu_repro.records import Entry, Process, Step
from gpu_repro.results import Reading, Result

Side = Sequence[Result]
Doubt = str  # something that differs, and that a harmless change can move too


def products(base: Side, head: Side) -> Iterator[Difference | Doubt]:
    yield from (Difference(*mismatch, after_last_step=True) for mismatch in mismatches(base[0], head[0]))
    yield from _undeclared(base, head)
    trainers = ([process for process in result.trainers if not process.pooled] for result in (*base, *head))
    for processes in zip(*trainers, strict=False):
        old, new = processes[: len(base)], processes[len(base) :]
        yield from _checkpoints(old, new)
        if new[0].unit != "forward":  # else those calls are its steps
            yield from _evaluations(old, new)
    unsteady = {name for side in (base, head) for other in side[1:] for name in uncounted_parts(side[0], other)}
    yield from (name for name in uncounted_parts(base[0], head[0]) if name not in unsteady)


def _undeclared(base: Side, head: Side) -> Iterator[Difference | Doubt]:
    for name in (*head[0].found, *head[0].extras):
        old, new = _steady(name, base), _steady(name, head)
        if old is None or new is None or not old.differs_from(new):
            continue
        # Any of several ranks may write a file last, and it may be the same one twice.
        if is_result(name) and old.schedule == new.schedule and len(head[0].trainers) < 2:
            yield Difference(step_of(head[0], name), "metric", name, after_last_step=True)
        else:
            yield f"{name[:60]} in {new.source}"


def _steady(name: str, side: Side) -> Reading | None:
    first, *others = (result.reading(name) for result in side)
    return first if first and all(other and not first.differs_from(other) for other in others) else None


def _evaluations(base: Sequence[Process], head: Sequence[Process]) -> Iterator[Difference | Doubt]:
    """The same calls must give the same values. Other calls, as with another batch size, cannot be paired."""
    last, unpaired = min(base[0].step_count, head[0].step_count), False
    for number, steps in enumerate(zip(*(process.steps() for process in (*base, *head)), strict=False)):
        old, new = set(map(_returned, steps[: len(base)])), set(map(_returned, steps[len(base) :]))
        if old == new or len(old) > 1 or len(new) > 1:
            continue
        if len({tuple(shapes for shapes, _ in calls) for calls in old | new}) == 1:
            yield Difference(min(number, last), "output", rank=head[0].role.get("rank"), after_last_step=number > last)
            return
        unpaired = True
    if unpaired:
        yield "the calls that evaluate the model"


def _returned(step: Step) -> tuple[tuple[str, str], ...]:
    return tuple(sorted((entry.shapes, entry.digest) for entry in step.entries if entry.shapes))


def _checkpoints(base: Sequence[Process], head: Sequence[Process]) -> Iterator[Difference | Doubt]:
    """Tensors that both sides save after one step must be equal. To save more, less or at other steps may be meant."""
    saves = list(map(_saves, (*base, *head)))
    before, now = saves[0], saves[len(base)]
    for step in sorted(before.keys() & now.keys()):
        if changed := changed_tensors(base[0], before[step], head[0], now[step]):
            yield Difference(step, "saved", changed[0], len(changed) - 1, head[0].role.get("rank"))
            return
    is_steady = all(len({tuple(one) for one in side}) == 1 for side in (saves[: len(base)], saves[len(base) :]))
    if is_steady and _values(base[0], before) != _values(head[0], now):
        yield "which tensors are saved, and when"


def _saves(process: Process) -> dict[int, list[Entry]]:
    saves: dict[int, list[Entry]] = {}
    for entry in (entry for step in process.steps() for entry in step.of_kind("saved")):
        saves.setdefault(entry.after or 0, []).append(entry)
    return saves


def _values(process: Process, saves: Mapping[int, list[Entry]]) -> set[tuple[int, int]]:
    entries = ((step, entry) for step, found in saves.items() for entry in found)
    return {(step, value) for step, entry in entries for value in process.fingerprints(entry).values()}
