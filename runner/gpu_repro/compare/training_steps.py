"""Compare two runs step by step.

Only results make runs diverge: losses, gradients, trained weights and evaluations. The initial weights and the batches
are clues. They say where a difference in a result came from, and are merely listed if no result differs.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from gpu_repro.compare import pairing
from gpu_repro.compare.difference import Aspect, Difference, earliest
from gpu_repro.compare.evaluations import TRIAL, Evaluations, discarded_outputs, left_out, unmatched
from gpu_repro.compare.policy import Evidence, Policy
from gpu_repro.compare.weights import WeightComparison
from gpu_repro.model.report import NotCompared
from gpu_repro.probe.protocol.record import Tensors
from gpu_repro.recording.process_record import AT_EXIT, Entry, Process, Step
from gpu_repro.recording.run_folder import Recording

NO_EFFECT = "it changed no loss, weight or output"
DATA = {
    Tensors.LOADER: "a DataLoader's batches",
    Tensors.BATCH: "a model's inputs",
    Tensors.INPUT: "a model's inputs in evaluation",
}


def evidence_in(one: Recording, other: Recording, policy: Policy) -> Iterator[Evidence]:
    """Yield the first difference of each pair of training processes, and all that was left out before it."""
    ours, theirs = pairing.paired(one, other), pairing.paired(other, one)
    if len(ours) != len(theirs):
        yield Difference(0, Aspect.PROCESSES, is_input=True)
        return
    yield from discarded_outputs(one.processes, other.processes)
    threads_train = any(process.role.thread and process.trains for process in one.processes)
    for a, b in zip(ours, theirs, strict=True):
        began = a.series.clock[0]
        earlier = (process for process in ours if process is not a and process.role.rank == a.role.rank)
        steps_before = sum(process.step_count for process in earlier if process.series.clock[-1] < began)
        for item in between(a, b, policy, threads_train and not a.role.thread):
            yield replace(item, rank=a.role.rank, steps_before=steps_before) if isinstance(item, Difference) else item


def between(one: Process, other: Process, policy: Policy, other_threads_train: bool = False) -> Iterator[Evidence]:
    """The same for two processes."""
    return _Walk(one, other, policy, WeightComparison(one, other, policy, other_threads_train)).evidence()


class _Walk:
    """One pass through the steps of two processes."""

    def __init__(self, one: Process, other: Process, policy: Policy, weights: WeightComparison) -> None:
        self._one, self._other, self._policy, self._weights = one, other, policy, weights
        self._evaluations = Evaluations(policy)
        self._first: Difference | None = None
        self._first_clue: Difference | None = None
        self._latest_clues: dict[Tensors, Difference] = {}
        self._left_out: dict[NotCompared, None] = {}
        self._batches: Counter[str] = Counter()  # how much more often `one` had each

    def evidence(self) -> Iterator[Evidence]:
        for (number, a), (_, b) in zip(_steps(self._one), _steps(self._other), strict=False):
            if (a.end is None) != (b.end is None):
                self._note_length(number)
                break
            if a.entries != b.entries or a.loader != b.loader:
                self._compare(a, b, number)
        yield from self._left_out
        yield from self._weights.not_compared()
        if self._first is None:
            for kind, clue in self._latest_clues.items():
                yield NotCompared(DATA.get(kind) or clue.describe(), NO_EFFECT)
            return
        yield self._first
        if self._first_clue:
            reordered = bool(self._batches) and not any(self._batches.values())
            yield replace(self._first_clue, is_input=True, is_clue=True, reordered=reordered)

    def _note_length(self, number: int) -> None:
        one, other = self._one, self._other
        if one.stopped and other.stopped and one.step_count == other.step_count:
            return  # they reached the limit after unequal numbers of discarded calls
        length = Difference(number, Aspect.LENGTH, is_input=True)
        self._first, self._first_clue = self._first or length, self._first_clue or length

    def _compare(self, a: Step, b: Step, number: int) -> None:
        if number == 1 and self._one.trains and self._other.trains:
            a, b = self._without_trials(a, b)
        after = number > 0 and a.end is None
        step = number - after
        for kind, clue in self._clues(a, b, step):
            self._latest_clues[kind] = clue = replace(clue, after_last_step=after)
            if kind != Tensors.INPUT:  # what a model gets in a rollout follows from its earlier outputs
                self._first_clue = earliest([self._first_clue, clue])
        if a.data != b.data:
            self._batches.update(a.data)
            self._batches.subtract(b.data)
        if self._first is None:
            for item in self._results(a, b, step, after):
                if isinstance(item, Difference):
                    self._first = self._traced_back(replace(item, after_last_step=after))
                    break
                self._left_out[item] = None

    def _without_trials(self, a: Step, b: Step) -> tuple[Step, Step]:
        """Take out of the first step the calls that only tried a model, and list those that differ."""

        def is_trial(entry: Entry) -> bool:
            return self._one.use.is_trial(entry) and self._other.use.is_trial(entry)

        ours, theirs = (list(filter(is_trial, step.entries)) for step in (a, b))
        for entry in unmatched(ours, theirs) + unmatched(theirs, ours):
            self._left_out[left_out(entry.model, TRIAL)] = None
        a, b = (replace(step, entries=[entry for entry in step.entries if not is_trial(entry)]) for step in (a, b))
        return a, b

    def _clues(self, a: Step, b: Step, step: int) -> Iterator[tuple[Tensors, Difference]]:
        if initial := self._weights.difference(a.of_kind(Tensors.INITIAL), b.of_kind(Tensors.INITIAL), step):
            yield Tensors.INITIAL, initial
        for kind in DATA:
            ours, theirs = (one.loader if kind == Tensors.LOADER else one.digests(kind) for one in (a, b))
            # A commit may move the making of a batch into the model, and evaluations may fall on other steps.
            may_be_fewer = self._policy.sides_differ or kind == Tensors.INPUT
            if ours != theirs and (len(ours) == len(theirs) or not may_be_fewer):
                yield kind, Difference(step, Aspect.BATCH)

    def _results(self, a: Step, b: Step, step: int, after: bool) -> Iterator[Evidence]:
        outputs = (a.of_kind(Tensors.OUTPUT), b.of_kind(Tensors.OUTPUT))
        yield from self._evaluations.evidence_in(*outputs, step, in_training=self._one.trains and not after)
        ours, theirs = a.digests(Tensors.LOSS), b.digests(Tensors.LOSS)
        if len(ours) == len(theirs) and ours != theirs:
            yield Difference(step, Aspect.LOSS)
        elif ours != theirs and self._policy.sides_differ:
            yield NotCompared("the loss", "the two sides make other numbers of backward passes")
        elif ours != theirs:
            yield Difference(step, Aspect.CALLS)
        for kind in (Tensors.GRADIENTS, Tensors.WEIGHTS, *AT_EXIT):
            if found := self._weights.difference(a.of_kind(kind), b.of_kind(kind), step):
                yield found

    def _traced_back(self, result: Difference) -> Difference:
        """Blame a difference on the initial weights or the batch, if those differed just before it."""
        recent = {kind: clue for kind, clue in self._latest_clues.items() if clue.order[0] >= result.order[0] - 1}
        if initial := recent.get(Tensors.INITIAL):
            return replace(initial, is_input=True)
        # In training, outputs are those of a rollout or a teacher, and come before the batch that is made of them.
        is_batch = Tensors.BATCH in recent and (result.part != Aspect.OUTPUT or not self._one.trains)
        # Labels often bypass the model, so a batch that differs only there shows first in the loss.
        if is_batch or (Tensors.LOADER in recent and result.part in (Aspect.OUTPUT, Aspect.LOSS)):
            return Difference(result.step, Aspect.BATCH, after_last_step=result.after_last_step, is_input=True)
        return result


def _steps(process: Process) -> Iterator[tuple[int, Step]]:
    """Number a process's steps. Where steps are model calls, those whose output was discarded are skipped."""
    for number, step in enumerate(process.steps()):
        if process.trains or step.end is None or not step.discarded or step.of_kind(Tensors.OUTPUT):
            yield number, step
