"""Compare what two versions of a script trained, whatever they call things and however they split their modules."""

from collections import Counter
from collections.abc import Iterator

from gpu_repro.analysis.compare import Difference, earliest
from gpu_repro.records import AT_EXIT, Entry, Process
from gpu_repro.results import Result

RESULTS = ("initial", "loss", "weights", "final")


def first_change(base: Result, head: Result) -> Difference | None:
    before, now = ([process for process in side.trainers if not process.pooled] for side in (base, head))
    if len(before) != len(now):
        return Difference(0, "processes")
    found = [next(_changes(old, new), None) for old, new in zip(before, now, strict=True)]
    return earliest([*found, _pool_change(base, head)])


def _pool_change(base: Result, head: Result) -> Difference | None:
    """Chance decides which worker gets which task, so only the work as a whole can be compared."""
    before, now = (Counter(value for _, _, value in _pool_work(side)) for side in (base, head))
    if before == now:
        return None
    new = (Difference(step, kind) for step, kind, value in _pool_work(head) if value not in before)
    return earliest(new) or Difference(head.step_count, "length")


def _pool_work(result: Result) -> Iterator[tuple[int, str, object]]:
    for process in (process for process in result.trainers if process.pooled):
        kinds = ("output",) if process.unit == "forward" else ("loss", "gradients")
        for number, step in enumerate(process.steps()):
            for entry in (entry for entry in step.entries if entry.kind in kinds):
                values = process.fingerprints(entry).values() if entry.names else [entry.digest]
                yield from ((number, entry.kind, value) for value in values)


def _changes(old: Process, new: Process) -> Iterator[Difference]:
    shared, rank = min(old.step_count, new.step_count), new.role.get("rank")
    kinds = (*RESULTS, "output") if new.unit == "forward" else RESULTS
    for number, (a, b) in enumerate(zip(old.steps(), new.steps(), strict=False)):
        if number > shared and old.step_count != new.step_count:
            break
        for kind in kinds:
            if changed := changed_tensors(old, a.of_kind(kind), new, b.of_kind(kind)):
                name = changed[0] or None
                after = number > shared and kind not in AT_EXIT
                yield Difference(min(number, shared), kind, name, len(changed) - 1 if name else 0, rank, after)
    if old.step_count != new.step_count or old.unit != new.unit:
        yield Difference(shared + 1, "length", rank=rank)


def changed_tensors(old: Process, before: list[Entry], new: Process, now: list[Entry]) -> list[str]:
    """The names of the tensors that have new values; an empty one where there are no names."""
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
