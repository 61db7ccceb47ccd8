"""Compare what two versions of a script make of their training: evaluations, metrics and files.

Each side is the runs of one seed. What its own runs disagree on goes by the clock or by chance, and says nothing.
"""

from collections.abc import Iterator, Sequence

from gpu_repro.analysis.compare import Difference
from gpu_repro.analysis.metrics import step_of
from gpu_repro.analysis.written import mismatches, uncounted_parts
from gpu_repro.readers.names import is_result
from gpu_repro.records import Step
from gpu_repro.results import Reading, Result

Side = Sequence[Result]
Doubt = str  # something that differs, and that a harmless change can move too


def products(base: Side, head: Side) -> Iterator[Difference | Doubt]:
    yield from (Difference(*mismatch, after_last_step=True) for mismatch in mismatches(base[0], head[0]))
    yield from _undeclared(base, head)
    yield from _evaluations(base, head)
    unsteady = {name for side in (base, head) for other in side[1:] for name in uncounted_parts(side[0], other)}
    yield from (name for name in uncounted_parts(base[0], head[0]) if name not in unsteady)


def _undeclared(base: Side, head: Side) -> Iterator[Difference | Doubt]:
    for name in (*head[0].found, *head[0].extras):
        old, new = _steady(name, base), _steady(name, head)
        if old is None or new is None or not old.differs_from(new):
            continue
        if is_result(name) and old.schedule == new.schedule:
            yield Difference(step_of(head[0], name), "metric", name, after_last_step=True)
        else:
            yield f"{name[:60]} in {new.source}"


def _steady(name: str, side: Side) -> Reading | None:
    first, *others = (result.reading(name) for result in side)
    return first if first and all(other and not first.differs_from(other) for other in others) else None


def _evaluations(base: Side, head: Side) -> Iterator[Difference | Doubt]:
    """The same calls must give the same values. Other calls, as with another batch size, cannot be paired."""
    trainers = ([p for p in result.trainers if not p.pooled and p.unit != "forward"] for result in (*base, *head))
    for processes in zip(*trainers, strict=False):
        last, unpaired = min(process.step_count for process in processes), False
        for number, steps in enumerate(zip(*(process.steps() for process in processes), strict=False)):
            old, new = set(map(_returned, steps[: len(base)])), set(map(_returned, steps[len(base) :]))
            if old == new or len(old) > 1 or len(new) > 1:
                continue
            if len({tuple(shapes for shapes, _ in calls) for calls in old | new}) == 1:
                rank = processes[0].role.get("rank")
                yield Difference(min(number, last), "output", rank=rank, after_last_step=number > last)
                break
            unpaired = True
        if unpaired:
            yield "the calls that evaluate the model"


def _returned(step: Step) -> tuple[tuple[str, str], ...]:
    return tuple(sorted((entry.shapes, entry.digest) for entry in step.entries if entry.shapes))
