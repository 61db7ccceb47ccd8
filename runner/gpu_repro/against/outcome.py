"""Compare what two versions of a script trained, whatever they call things and however they split their modules."""

from collections import Counter
from collections.abc import Iterator

from gpu_repro.analysis.compare import Difference
from gpu_repro.records import AT_EXIT, Entry, Process
from gpu_repro.results import Result

RESULTS = ("initial", "loss", "weights")


def first_change(base: Result, head: Result) -> Difference | None:
    if len(base.trainers) != len(head.trainers):
        return Difference(0, "processes")
    pairs = zip(base.trainers, head.trainers, strict=True)
    found = (next(_changes(old, new), None) for old, new in pairs if not new.pooled)
    return min(filter(None, found), key=lambda difference: difference.order, default=None)


def _changes(old: Process, new: Process) -> Iterator[Difference]:
    shared, rank = min(old.step_count, new.step_count), new.role.get("rank")
    kinds = (*RESULTS, "output") if new.unit == "forward" else RESULTS
    for number, (a, b) in enumerate(zip(old.steps(), new.steps(), strict=False)):
        if number > shared and old.step_count != new.step_count:
            break
        for kind in (*kinds, "final"):
            if changed := _changed(old, a.of_kind(kind), new, b.of_kind(kind)):
                name = changed[0] or None
                after = number > shared and kind not in AT_EXIT
                yield Difference(min(number, shared), kind, name, len(changed) - 1 if name else 0, rank, after)
    if old.step_count != new.step_count or old.unit != new.unit:
        yield Difference(shared + 1, "length", rank=rank)


def _changed(old: Process, before: list[Entry], new: Process, now: list[Entry]) -> list[str]:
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
