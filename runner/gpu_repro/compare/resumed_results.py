"""Compare the files and metrics that a resumed run ends with, once its training is known to be the unbroken run's.

They show state that training never reads, such as an average in a list or the best score so far. In a file only arrays
count, since it also holds counters, logs and arguments that resuming may change.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from os.path import basename, normpath

from gpu_repro.compare import file_contents
from gpu_repro.compare.difference import Aspect, Difference
from gpu_repro.compare.file_pairs import pair_files
from gpu_repro.compare.metric_gaps import step_of, tolerance_for
from gpu_repro.compare.policy import Policy, described
from gpu_repro.model.report import NotCompared
from gpu_repro.recording.artifacts.output_files import Output
from gpu_repro.recording.run_folder import Recording
from gpu_repro.recording.saves import Save, saves_in


@dataclass(frozen=True)
class OtherResult:
    """A file or a declared metric whose last version is not the same in the resumed run."""

    name: str
    difference: Difference  # at the step of that version, as the unbroken run counts
    unbroken_step: int  # after which the unbroken run last wrote it
    values: str = ""  # of a metric


def evidence_in(
    unbroken: Recording, resumed: Recording, from_step: int, policy: Policy
) -> Iterator[OtherResult | NotCompared]:
    """Yield all that is not the same in the results with which the two runs end."""
    for evidence in (_in_saves, _in_outputs, _in_metrics):
        yield from evidence(unbroken, resumed, from_step, policy)


def _in_saves(
    unbroken: Recording, resumed: Recording, from_step: int, policy: Policy
) -> Iterator[OtherResult | NotCompared]:
    """Compare the last version of each file that the resumed run saved while it trained."""
    ours = saves_in(unbroken)
    theirs = [replace(save, step=from_step + save.step) for save in saves_in(resumed) if save.step]
    if unbroken.stopped:  # which save was the last to get through is a matter of chance
        end = min(unbroken.step_count, from_step + resumed.step_count)
        for name in dict.fromkeys(basename(save.name) for save in (*ours, *theirs) if save.step >= end):
            yield NotCompared(name, f"its version of step {end} was saved as we stopped the runs")
        ours, theirs = ([save for save in side if save.step < end] for side in (ours, theirs))
    in_theirs, in_ours = _counterparts(ours, theirs), _counterparts(theirs, ours)
    renamed = _at_one_step([save for save in theirs if save not in in_ours], [s for s in ours if s not in in_theirs])
    paired = {*in_theirs, *renamed.values()}
    for save in {(save.rank, save.name): save for save in ours if save.step > from_step}.values():
        if save not in paired:
            yield NotCompared(basename(save.name), "only the unbroken run saves it after the checkpoint")
    for save in {(save.rank, save.name): save for save in theirs}.values():
        if (own := in_ours.get(save) or renamed.get(save)) is None:
            yield NotCompared(basename(save.name), "the two runs do not save it at the same steps")
        elif save.exact_step is None and unbroken.stopped:
            yield NotCompared(basename(save.name), "we stopped the runs while they saved it in the background")
        elif not (own.line.unreadable or save.line.unreadable):  # the compared runs list that
            where = Difference(save.step, Aspect.SAVED, save.description)
            for item in file_contents.evidence_in_tensors(own.parts, save.parts, save.name, where, policy):
                yield item if isinstance(item, NotCompared) else OtherResult(save.name, item, own.step)


def _counterparts(saves: Sequence[Save], others: Sequence[Save]) -> dict[Save, Save]:
    """Map saves to the last of the same file. A buffer, or a file in a folder of its own run, goes by its step."""
    by_name = {(other.rank, other.name): other for other in others if other.line.file}
    by_step = {(other.rank, other.step, basename(other.name)): other for other in others}
    return {
        save: other
        for save in saves
        if (other := by_name.get((save.rank, save.name)) or by_step.get((save.rank, save.step, basename(save.name))))
    }


def _at_one_step(saves: Sequence[Save], others: Sequence[Save]) -> dict[Save, Save]:
    """Pair saves by their step alone, as is needed for temporary files that are renamed."""
    pairs, *_ = pair_files(saves, others, lambda save: (save.rank, save.step))
    return dict(pairs)


def _in_outputs(
    unbroken: Recording, resumed: Recording, from_step: int, policy: Policy
) -> Iterator[OtherResult | NotCompared]:
    """Compare the files under `outputs`. Those that were saved have been compared already, with their steps."""
    saved, end = {normpath(save.name) for run in (unbroken, resumed) for save in saves_in(run)}, unbroken.step_count
    for entry, output in unbroken.outputs.items():
        sides = (output, resumed.outputs.get(entry, Output()))
        ours, theirs = ([file for file in side.files if file.path not in saved] for side in sides)
        pairs, only_ours, only_theirs = pair_files(ours, theirs)
        for file in (*only_ours, *only_theirs):
            yield NotCompared(basename(file.name), "only one of the runs writes it")
        for a, b in pairs:
            if from_step + resumed.step_count != end:
                yield NotCompared(basename(a.name), "we stopped the runs at different steps")
                continue
            where = Difference(end, Aspect.FILE, f"the file {a.name}")
            for item in file_contents.evidence_in_tensors(a.parts, b.parts, a.name, where, policy):
                yield item if isinstance(item, NotCompared) else OtherResult(a.name, item, end)


def _in_metrics(
    unbroken: Recording, resumed: Recording, from_step: int, policy: Policy
) -> Iterator[OtherResult | NotCompared]:
    """Compare last values. An undeclared metric is only listed: the Trainer's mean loss, for one, always differs."""
    for name, ours in {**unbroken.undeclared_results, **unbroken.readings}.items():
        theirs, step = resumed.reading(name), step_of(unbroken, name)
        value, is_declared = theirs.value if theirs else None, name in unbroken.readings
        what = name if is_declared else described(name, ours.source)
        if ours.value is None or repr(value) == repr(ours.value):
            continue
        if value is None or from_step + step_of(resumed, name) != step:
            yield NotCompared(what, "the two runs do not write its last value at the same step")
        elif why := policy.why_ignored(name, "" if is_declared else ours.source):
            yield NotCompared(what, why)
        elif not is_declared:
            yield NotCompared(what, "it may cover only the steps since the checkpoint")
        elif tolerance_for(unbroken.request.spec, name).covers(*sorted((ours.value, value))):
            yield NotCompared(what, "it is within its tolerance")
        else:
            yield OtherResult(name, Difference(step, Aspect.METRIC, name), step, f"{value} against {ours.value}")
