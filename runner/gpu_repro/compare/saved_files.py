"""Compare the files that two runs saved, and those that the spec declares under `outputs`."""

from collections.abc import Iterator
from dataclasses import replace
from os.path import basename

from gpu_repro.compare import file_contents
from gpu_repro.compare.difference import Aspect, Difference
from gpu_repro.compare.file_pairs import pair_files
from gpu_repro.compare.policy import Evidence, Policy
from gpu_repro.model.report import NotCompared
from gpu_repro.recording.artifacts.output_files import Output
from gpu_repro.recording.run_folder import Recording
from gpu_repro.recording.saves import Save, saves_in
from gpu_repro.util.text import some

OTHER_PATH = "each run uses another; the contents were compared"


def in_outputs(one: Recording, other: Recording, policy: Policy) -> Iterator[Evidence]:
    """Yield all that is not the same in two runs' declared files."""
    for entry, output in one.outputs.items():
        theirs = other.outputs.get(entry, Output())
        if output.files and theirs.files:  # an entry that a run lacks is reported as missing elsewhere
            yield from _in_output(output, theirs, one.step_count, policy)


def _in_output(ours: Output, theirs: Output, step: int, policy: Policy) -> Iterator[Evidence]:
    pairs, *single = pair_files(ours.files, theirs.files)
    yield from _other_paths([a.name for a, b in pairs if a.name != b.name])
    for a, b in pairs:
        where = Difference(step, Aspect.FILE, f"the file {a.name}", after_last_step=True)
        yield from file_contents.evidence_in(a.parts, b.parts, a.name, where, policy)
    for file in (*single[0], *single[1]):
        text = f"the file {file.name}, which only one run wrote"
        yield _judge_file(Difference(step, Aspect.FILE, text, after_last_step=True), file.name, policy)


def in_saves(one: Recording, other: Recording, policy: Policy) -> Iterator[Evidence]:
    """Compare each save with the one that the other run made after the same step."""
    ours, theirs = saves_in(one), saves_in(other)
    # Which of several training threads has its steps counted is a matter of chance too.
    by_chance = {save.name for save in (*ours, *theirs) if save.exact_step is None}
    ours, theirs = (
        [replace(s, exact_step=None) if s.name in by_chance else s for s in side] for side in (ours, theirs)
    )
    pairs, *single = pair_files(ours, theirs, lambda save: (save.rank, save.exact_step))
    yield from _other_paths([a.name for a, b in pairs if a.name != b.name and a.line.file and b.line.file])
    for a, b in pairs:
        if why := a.line.unreadable or b.line.unreadable:
            yield NotCompared(basename(a.name), f"it {why}")
        elif (a.line.names, a.line.digest) == (b.line.names, b.line.digest):
            continue
        elif policy.across_cases and one.has_steps:
            yield from file_contents.evidence_in_tensors(a.parts, b.parts, a.name, _in_save(a, one), policy)
        else:
            yield from file_contents.evidence_in(a.parts, b.parts, a.name, _in_save(a, one), policy)
    for unpaired, own, others in zip(single, (ours, theirs), (theirs, ours), strict=True):
        # Across commits, how often a script saves may change, but not which save of a file is the one that stays.
        names = {save.name for save in others}
        kept = {save.name: save for save in own if save.name in names}
        for save in unpaired:
            counts = not policy.sides_differ or (kept.get(save.name) is save and not policy.across_cases)
            yield _unpaired(save, counts, one, other, policy)


def _other_paths(paths: list[str]) -> Iterator[NotCompared]:
    """List in one item the files that were paired under other paths, as a folder named after the run may hold many."""
    if paths:
        yield NotCompared(f"the path of {some(list(dict.fromkeys(map(basename, paths))), 1)}", OTHER_PATH)


def _in_save(save: Save, recording: Recording) -> Difference:
    step = min(save.step, recording.step_count)
    own = min(save.exact_step or step, step)
    is_last = step == recording.step_count
    return Difference(
        own, Aspect.SAVED, save.description, rank=save.rank, after_last_step=is_last, steps_before=step - own
    )


def _unpaired(save: Save, counts: bool, one: Recording, other: Recording, policy: Policy) -> Evidence:
    """Judge a save that only one of the runs made."""
    in_last_step = save.step >= min(one.step_count, other.step_count)
    if one.has_steps and save.step == 0:
        why = "only one run saved it, before the first step, as one does with a cache"
    elif in_last_step and one.step_count != other.step_count:
        why = "the runs ended at different steps"
    elif (one.stopped or other.stopped) and (in_last_step or save.exact_step is None):
        why = "we stopped one run before it could save that"
    elif not counts:
        why = "the two sides do not save it at the same steps"
    else:
        found = _in_save(save, one)
        return _judge_file(replace(found, name=f"{found.name}, which only one run saves then"), save.name, policy)
    return NotCompared(basename(save.name), why)


def _judge_file(difference: Difference, path: str, policy: Policy) -> Evidence:
    """Return a difference in a whole file, unless the spec ignores the file by its path or its name."""
    if why := policy.why_ignored("", path):
        return NotCompared(basename(path), why)
    return policy.judge(difference, "", basename(path))
