"""Compare what models return outside training: in evaluations, in rollouts, and in a script that only infers."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from gpu_repro.compare.difference import Aspect, Difference
from gpu_repro.compare.policy import Evidence, Policy
from gpu_repro.model.report import NotCompared
from gpu_repro.recording.process_record import Entry, Process

DISCARDED = "the script drops it, or makes it before it seeds and trains"
TRIAL = "a trial call before training"
OTHER_SCHEDULE = "the runs evaluate at other steps"
OTHER_CALLS = "the two sides make other calls"


class Evaluations:
    """Compares the outputs of two processes, one step after the other."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._on_other_schedules: set[str] = set()

    def evidence_in(
        self, ours: Sequence[Entry], theirs: Sequence[Entry], step: int, in_training: bool
    ) -> Iterator[Evidence]:
        """Yield what differs in the outputs of one step. `in_training` says that further updates follow."""
        if self._policy.sides_differ:
            only_ours, only_theirs = unmatched(ours, theirs), unmatched(theirs, ours)
            yield from one_sided(only_ours, only_theirs, Difference(step, Aspect.OUTPUT), self._policy)
            return
        if [entry.digest for entry in ours] == [entry.digest for entry in theirs]:
            return
        for model in dict.fromkeys(entry.model for entry in (*ours, *theirs)):
            a, b = ([entry.digest for entry in side if entry.model == model] for side in (ours, theirs))
            if a == b:
                continue
            # An evaluation that goes by the clock falls on other steps in each run, and changes no weight.
            is_other_schedule = not (a and b) or (len(a) != len(b) and set(a) == set(b))
            if is_other_schedule and (in_training or model in self._on_other_schedules):
                self._on_other_schedules.add(model)
                yield left_out(model, OTHER_SCHEDULE)
            else:
                yield judged(Difference(step, Aspect.OUTPUT), model, self._policy)


def one_sided(
    only_ours: Sequence[Entry], only_theirs: Sequence[Entry], difference: Difference, policy: Policy
) -> Iterator[Evidence]:
    """Judge the outputs that only one side has. It may add or drop calls, or batch them otherwise, harmlessly."""
    ours, theirs = ([e for e in side if not policy.why_ignored(e.model)] for side in (only_ours, only_theirs))
    if ours and {entry.shapes for entry in ours} == {entry.shapes for entry in theirs}:
        yield judged(difference, theirs[0].model, policy)
    else:
        models = dict.fromkeys(entry.model for entry in (*only_ours, *only_theirs))
        yield from (left_out(model, policy.why_ignored(model) or OTHER_CALLS) for model in models)


def discarded_outputs(ours: Iterable[Process], theirs: Iterable[Process]) -> Iterator[NotCompared]:
    """List the models whose discarded outputs differ."""
    balance: Counter[str] = Counter()
    for process in ours:
        balance.update(process.use.discarded)
    for process in theirs:
        balance.subtract(process.use.discarded)
    return (left_out(model, DISCARDED) for model, checksum in balance.items() if checksum)


def unmatched(ours: Sequence[Entry], theirs: Sequence[Entry]) -> list[Entry]:
    """Return the entries that are left when equal ones cancel, in whatever order they come."""
    surplus = Counter(entry.digest for entry in ours) - Counter(entry.digest for entry in theirs)
    return [entry for entry in ours if entry.digest in surplus]


def judged(difference: Difference, model: str, policy: Policy) -> Evidence:
    """Return a difference in a model's output, unless the spec's `ignore` names that model."""
    why = policy.why_ignored(model)
    return left_out(model, why) if why else replace(difference, name=model or None, ignorable_as=model or None)


def left_out(model: str, why: str) -> NotCompared:
    return NotCompared(Difference(0, Aspect.OUTPUT, model or None).describe(), why)
