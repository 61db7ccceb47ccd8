"""Compare the files that a resumed run ends with, once its training is known to be the unbroken run's.

They show state that training never reads, such as an average in a list or the best score so far. Only tensors count,
since a checkpoint also holds counters, logs and arguments that resuming may change.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from os.path import basename

from gpu_repro.compare import file_contents
from gpu_repro.compare.difference import Aspect, Difference
from gpu_repro.compare.policy import Policy
from gpu_repro.model.report import NotCompared
from gpu_repro.recording.run_folder import Recording
from gpu_repro.recording.saves import Save, saves_in


@dataclass(frozen=True)
class OtherFile:
    """A file whose last version has other tensors in the resumed run."""

    name: str
    difference: Difference  # at the step of that version, as the unbroken run counts
    unbroken_step: int  # after which the unbroken run last saved it


def evidence_in(
    unbroken: Recording, resumed: Recording, from_step: int, policy: Policy
) -> Iterator[OtherFile | NotCompared]:
    """Yield what is not the same in the last version of each file that the resumed run saved while it trained."""
    ours = saves_in(unbroken)
    theirs = [replace(save, step=from_step + save.step) for save in saves_in(resumed) if save.step]
    if unbroken.stopped:  # which save was the last to get through is a matter of chance
        end = min(unbroken.step_count, from_step + resumed.step_count)
        for name in dict.fromkeys(basename(save.name) for save in (*ours, *theirs) if save.step >= end):
            yield NotCompared(name, f"its version of step {end} was saved as we stopped the runs")
        ours, theirs = ([save for save in side if save.step < end] for side in (ours, theirs))
    for save in {(save.rank, save.name): save for save in ours if save.step > from_step}.values():
        if _counterpart(save, theirs) is None:
            yield NotCompared(basename(save.name), "only the unbroken run saves it after the checkpoint")
    for save in {(save.rank, save.name): save for save in theirs}.values():
        if (own := _counterpart(save, ours)) is None:
            yield NotCompared(basename(save.name), "the two runs do not save it at the same steps")
        elif save.exact_step is None and unbroken.stopped:
            yield NotCompared(basename(save.name), "we stopped the runs while they saved it in the background")
        elif not (own.line.unreadable or save.line.unreadable):  # the compared runs list that
            where = Difference(save.step, Aspect.SAVED, save.description)
            for item in file_contents.evidence_in_tensors(own.parts, save.parts, save.name, where, policy):
                yield item if isinstance(item, NotCompared) else OtherFile(save.name, item, own.step)


def _counterpart(save: Save, others: Sequence[Save]) -> Save | None:
    """Return the last save of the same file. A buffer, or a file in a folder of its own run, goes by its step."""
    same_rank = [other for other in reversed(others) if other.rank == save.rank]
    same_file = (other for other in same_rank if other.line.file and other.name == save.name)
    same_step = (other for other in same_rank if (other.step, basename(other.name)) == (save.step, basename(save.name)))
    return next(same_file, None) or next(same_step, None)
