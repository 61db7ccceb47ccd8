"""Compare two recordings of real training: skip the equal steps, and compare the others as a check does."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from gpu_repro.compare import training_steps
from gpu_repro.compare.difference import Aspect, Difference, earliest
from gpu_repro.compare.loss_gap import first_large_gap, gap_between
from gpu_repro.compare.policy import Evidence, Policy
from gpu_repro.diff.answer import Answer
from gpu_repro.errors import UserError
from gpu_repro.model.enums import Verdict
from gpu_repro.model.report import NotCompared
from gpu_repro.probe.protocol.events import EnvironmentUsed
from gpu_repro.probe.protocol.record import Tensors
from gpu_repro.recording.process_record import Process
from gpu_repro.recording.real_run import LongRecord, RealRun
from gpu_repro.util.text import plural

EARLIER_STEPS = 3  # before the first unequal one, to show which weights training changes
STEPS_AT_ONCE = 200
OTHER_DEVICES = (
    "The devices differ, {} and {}. So the initial weights and the batches were compared exactly, and the rest only by "
    "the size of the loss."
)


@dataclass(frozen=True)
class _Trainer:
    record: LongRecord

    @cached_property
    def start(self) -> Process:
        """Its first step, with all that the record says about the process as a whole."""
        return self.record.steps(1, 1)


Pair = tuple[_Trainer, _Trainer]


def diff_real_runs(one: RealRun, other: RealRun) -> Answer:
    ours, theirs = _trainers(one), _trainers(other)
    if [trainer.start.role.rank for trainer in ours] != [trainer.start.role.rank for trainer in theirs]:
        counts = f"{one.folder} has {plural(len(ours), 'training process')}, and {other.folder} has {len(theirs)}"
        raise UserError(
            f"The recordings do not have the same ranks: {counts}.", "Compare runs that were started alike."
        )
    pairs = list(zip(ours, theirs, strict=True))
    environments = _environment(one, ours[0].start), _environment(other, theirs[0].start)
    evidence = list(dict.fromkeys(item for pair in pairs for item in _evidence(*pair)))
    first = earliest(item for item in evidence if isinstance(item, Difference))
    devices = [found.get("device") for found in environments]
    if first and devices[0] != devices[1]:
        answer = _by_size(pairs, one, other)
        answer = replace(answer, sentences=[*answer.sentences, OTHER_DEVICES.format(*devices)])
    elif first:
        answer = Answer(Verdict.FAIL, [f"The runs first differ {first.where()}.", *_size_of_gap(pairs[0], first)])
    else:
        answer = _by_length(pairs, one, other, "identical")
    left_out = [item for item in evidence if isinstance(item, NotCompared)]
    return replace(answer, not_compared=left_out, environments=environments)


def _trainers(run: RealRun) -> list[_Trainer]:
    """Return the processes that took steps, in an order that is the same in every run."""
    trainers = list(map(_Trainer, run.records))
    if any(trainer.start.pooled for trainer in trainers):
        advice = "Chance decides which worker gets which task. Record each task with an `exec` of its own."
        raise UserError(f"{run.folder} has steps in a pool of processes, which `diff` cannot pair.", advice)
    return sorted(
        trainers,
        key=lambda one: (not one.start.trains, one.start.role.rank or 0, one.start.role.thread, one.start.role.child),
    )


def _evidence(one: _Trainer, other: _Trainer) -> Iterator[Evidence]:
    """Yield what differs in the steps that both took, and at exit if both got there at the same step."""
    a, b = one.record, other.record
    common = min(a.step_count, b.step_count)
    both_end = a.step_count == b.step_count and one.start.ended and other.start.ended
    unequal = (number for number, (x, y) in enumerate(zip(a.digests, b.digests, strict=False), 1) if x != y)
    done = 0
    for number in itertools.chain(unequal, [common + 1] * both_end):
        if number <= done:
            continue
        first, done = max(number - EARLIER_STEPS, 1), min(number + STEPS_AT_ONCE, common + both_end)
        last = None if done > common else done
        for item in training_steps.between(a.steps(first, last), b.steps(first, last), Policy()):
            if isinstance(item, NotCompared):
                yield item
            elif not item.is_clue:
                yield replace(item, steps_before=first - 1, rank=one.start.role.rank)
                return


def _size_of_gap(pair: Pair, first: Difference) -> list[str]:
    gap = gap_between(pair[0].record.losses, pair[1].record.losses, pair[0].start.workload.precision)
    return [gap.sentence()] if gap.relative and not first.is_input else []


def _by_length(pairs: Sequence[Pair], one: RealRun, other: RealRun, alike: str) -> Answer:
    """Judge runs that are alike as far as both go. The steps that a killed one did not record are unknown."""
    for pair in pairs:
        counts = [trainer.record.step_count for trainer in pair]
        so_far = f"The runs are {alike} for {plural(min(counts), 'step')}"
        for run, trainer, count in zip((one, other), pair, counts, strict=True):
            if count < max(counts) and trainer.start.ended:
                return Answer(Verdict.FAIL, [f"{so_far}. Then {run.folder} ends, and the other goes on."])
            if count == min(counts) and not trainer.start.ended:
                why = "it is still running, or was killed, or the disk was full"
                return Answer(Verdict.ERROR, [f"{so_far}, where the recording {run.folder} breaks off: {why}."])
    return Answer(Verdict.PASS, [f"The runs are {alike}, in all {plural(pairs[0][0].record.step_count, 'step')}."])


def _by_size(pairs: Sequence[Pair], one: RealRun, other: RealRun) -> Answer:
    """Other devices round otherwise, so that the bits of a result say nothing."""
    if first := earliest(found for pair in pairs for found in _in_inputs(*pair)):
        advice = "A CUDA generator gives other numbers on another GPU model, unless the tensor is small."
        return Answer(Verdict.FAIL, [f"The runs first differ {first.where()}.", advice])
    for ours, theirs in pairs:
        a, b, precision = ours.record.losses, theirs.record.losses, ours.start.workload.precision
        if all(map(math.isnan, a)):
            return Answer(Verdict.ERROR, ["The runs have the same inputs, other bits, and no loss to compare by size."])
        if gap := first_large_gap(a, b, precision):
            return Answer(
                Verdict.FAIL, ["The runs have the same inputs, and differ by more than rounding.", gap.sentence()]
            )
    answer = _by_length(pairs, one, other, "the same up to rounding")
    ends = " and ".join(f"{trainer.record.losses[-1]:.6g}" for trainer in pairs[0])
    return replace(answer, sentences=[*answer.sentences, f"Training grows such a gap: the last losses are {ends}."])


def _in_inputs(one: _Trainer, other: _Trainer) -> Iterator[Difference]:
    rank = one.start.role.rank
    ours, theirs = (
        {
            name: value
            for entry in next(start.steps()).of_kind(Tensors.INITIAL)
            for name, value in start.fingerprints(entry).items()
        }
        for start in (one.start, other.start)
    )
    if names := [name for name in ours | theirs if ours.get(name) != theirs.get(name)]:
        yield Difference(0, Aspect.INITIAL, names[0], len(names) - 1, rank)
    batches = enumerate(zip(one.record.data, other.record.data, strict=False), 1)
    if step := next((number for number, (a, b) in batches if a != b), None):
        yield Difference(step, Aspect.BATCH, rank=rank)


def _environment(run: RealRun, process: Process) -> dict[str, str]:
    used = [event for event in process.events if isinstance(event, EnvironmentUsed)][:1]
    found = {name: value for event in used for name, value in (event.libraries | event.machine).items()}
    flags = {name: str(value) for name, value in process.flags.items()}
    return {**run.setting.facts, **found, **process.versions, **flags}
