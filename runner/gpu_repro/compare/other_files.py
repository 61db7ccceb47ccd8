"""Compare the files that two runs wrote, and that are neither saves, metric files nor declared outputs.

Like the log, they decide no verdict: a script also writes logs, profiles and plots. They show what the other
comparisons missed.
"""

from collections.abc import Iterator
from os.path import basename, splitext
from typing import NamedTuple

from gpu_repro.compare import file_contents
from gpu_repro.compare.difference import Aspect, Difference
from gpu_repro.compare.file_pairs import pair_files
from gpu_repro.compare.logs import PrintedDifference, compare_results
from gpu_repro.compare.policy import Policy
from gpu_repro.model.metric_kinds import is_prediction, is_result, why_no_result
from gpu_repro.model.report import NotCompared
from gpu_repro.probe.checkpoints.parts import Part
from gpu_repro.recording.artifacts.output_files import OutputFile
from gpu_repro.recording.printed_results import PrintedResults
from gpu_repro.recording.run_folder import Recording

UNDECLARED = "it differs, and counts only under `outputs`"
OUTSIDE = "it lies outside the project, and is read only under `outputs` or `metrics`"
NOT_READ = "we read only so many files and bytes unless they are under `outputs`"


class WrittenDifference(NamedTuple):
    """A file in which something that looks like a result differs."""

    name: str
    description: str  # with the key or column


def compare_files(
    one: Recording, *others: Recording, policy: Policy, since: float = 0
) -> Iterator[WrittenDifference | PrintedDifference | NotCompared]:
    """Yield each file that is not the same in one run and another. The others may lack what it wrote before `since`."""
    if unread := max(run.unread_files for run in (one, *others)):
        yield NotCompared(f"{unread} of the files that the script writes", NOT_READ)
    for path in dict.fromkeys(path for run in (one, *others) for path in run.outside_files):
        yield NotCompared(basename(path), policy.why_ignored("", path) or OUTSIDE)
    for other in others:
        pairs, only_ours, only_theirs = pair_files(one.other_files, other.other_files)
        for file in (*(file for file in only_ours if file.clock >= since), *only_theirs):
            yield NotCompared(basename(file.name), "only one run wrote it")
        for ours, theirs in pairs:
            if in_lines := _in_lines(ours, theirs, len(one.trainers) > 1, policy):
                yield from in_lines
            else:
                yield from _in_file(ours, theirs, one.stopped or other.stopped, policy)


def _in_lines(
    ours: OutputFile, theirs: OutputFile, has_ranks: bool, policy: Policy
) -> list[PrintedDifference | NotCompared]:
    """Read a text file like the log. Its bytes say little, as it usually holds time stamps."""
    if ours.result_lines == theirs.result_lines or policy.why_ignored("", ours.name):
        return []
    sides = PrintedResults(ours.result_lines), PrintedResults(theirs.result_lines)
    return list(compare_results(*sides, basename(ours.name), has_ranks, policy))


def _in_file(
    ours: OutputFile, theirs: OutputFile, stopped: bool, policy: Policy
) -> Iterator[WrittenDifference | NotCompared]:
    file = basename(ours.name)
    stem, where = splitext(file)[0], Difference(0, Aspect.FILE, ours.name)
    evidence = list(file_contents.evidence_in(ours.parts, theirs.parts, ours.name, where, policy))
    yield from (item for item in evidence if isinstance(item, NotCompared))
    if not any(isinstance(item, Difference) for item in evidence):
        return
    if why := why_no_result(stem):
        yield NotCompared(file, why)
        return

    def looks_like_a_result(part: Part) -> bool:
        """A table of a run that we stopped may have any number of its last rows."""
        is_named = is_result(part.name) or is_prediction(part.name) or is_prediction(stem)
        return file_contents.is_array(part.layout) or (is_named and not stopped and not file.endswith(".log"))

    shared = {part.name for part in ours.parts} & {part.name for part in theirs.parts}
    a, b = ([p for p in side.parts if p.name in shared and looks_like_a_result(p)] for side in (ours, theirs))
    in_results = file_contents.evidence_in(a, b, ours.name, where, policy)
    found = next((item for item in in_results if isinstance(item, Difference)), None)
    yield WrittenDifference(ours.name, found.name or file) if found else NotCompared(file, UNDECLARED)
