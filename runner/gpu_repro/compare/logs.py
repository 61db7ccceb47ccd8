"""Compare the results that two runs printed.

A log decides no verdict, as a label is only a guess at what a number means. It shows what the other comparisons missed.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from gpu_repro.compare.policy import Policy, described
from gpu_repro.model.report import NotCompared
from gpu_repro.recording.printed_results import NO_LABEL, NUMBER, Printed, PrintedResults
from gpu_repro.recording.run_folder import Recording

MAX_BYTES = 4 << 20  # from the end of a log, where its results are
THE_LOG, WORDS = "the log", "words"
UNPAIRED = "it was printed at other steps in each run, or in lines that got mixed up"
UNKNOWN_LABEL = "it differs, and counts only under `metrics`"
STUCK_DIGITS = 6
DISTINCTIVE_DECIMALS = 4  # with these, a number is unlikely to be a part of another by chance


class PrintedDifference(NamedTuple):
    """A label under which two runs printed different numbers, with an example from each."""

    ours: Printed
    theirs: Printed
    source: str = THE_LOG  # or a file's name

    @property
    def what(self) -> str:
        return described(self.ours.label, self.source)


def compare_logs(one: Recording, *others: Recording, policy: Policy) -> Iterator[PrintedDifference | NotCompared]:
    """Yield each label whose numbers differ between one run and another."""
    ours = _log_of(one)
    for theirs in map(_log_of, others):
        if not (ours.is_whole and theirs.is_whole):
            yield NotCompared(f"the start of {THE_LOG}", f"we read only the last {MAX_BYTES >> 20} MiB")
        yield from compare_results(ours, theirs, THE_LOG, len(one.trainers) > 1, policy)
        for label in ours.by_other_label:
            if _differs(label, ours, theirs, is_result=False):
                yield _listed(_unmatched(label, ours, theirs, is_result=False)[0], policy)
        # Another commit, another case or a resumed run has messages of its own.
        if not policy.sides_differ and (own := ours.words - theirs.words) and (other := theirs.words - ours.words):
            example = f"they differ, such as '{next(iter(own))}' and '{next(iter(other))}'"
            yield NotCompared(described(WORDS, THE_LOG), policy.why_ignored(WORDS, THE_LOG) or example)


def _listed(printed: Printed, policy: Policy) -> NotCompared:
    """Name a number that may be no result. One without a label is shown by its line, with `#` for each number."""
    why = policy.why_ignored(printed.label, THE_LOG)
    if printed.label == NO_LABEL and not why:
        why = f"{UNKNOWN_LABEL}; its line is like '{NUMBER.sub('#', printed.excerpt())}'"
    return NotCompared(described(printed.label, THE_LOG), why or UNKNOWN_LABEL)


def _log_of(recording: Recording) -> PrintedResults:
    return PrintedResults.in_file(recording.path / "log.txt", MAX_BYTES)


def compare_results(
    ours: PrintedResults, theirs: PrintedResults, source: str, has_ranks: bool, policy: Policy
) -> Iterator[PrintedDifference | NotCompared]:
    """Compare the numbers that are labelled like results, in the log or in a text file."""
    for label in ours.by_label:
        if _differs(label, ours, theirs, is_result=True):
            why = policy.why_ignored(label, source) or policy.why_ignored(label, THE_LOG)  # a file may repeat the log
            found = None if why else _example(label, ours, theirs, has_ranks)
            yield found._replace(source=source) if found else NotCompared(described(label, source), why or UNPAIRED)


def _differs(label: str, ours: PrintedResults, theirs: PrintedResults, is_result: bool) -> bool:
    """One log may go further than the other, as when we stop the script. So each must have a number of its own."""
    return bool(_unmatched(label, ours, theirs, is_result) and _unmatched(label, theirs, ours, is_result))


def _unmatched(label: str, log: PrintedResults, other: PrintedResults, is_result: bool = True) -> list[Printed]:
    """Return the numbers under a label that the other log lacks, in whatever order and under whatever label."""
    ours, theirs = (Counter(printed.value for printed in side.under(label, is_result)) for side in (log, other))
    lacking = {value for value in ours - theirs if log.numbers[value] > other.numbers[value]}
    return [printed for printed in log.under(label, is_result) if printed.value in lacking]


def _example(label: str, ours: PrintedResults, theirs: PrintedResults, has_ranks: bool) -> PrintedDifference | None:
    """Find two lines that should be equal and are not. A script that prints by the clock has none at one step.

    Lines that are printed at once get mixed up. That runs numbers together, and can put any number after a label.
    """
    is_final = len(ours.by_label[label]) == len(theirs.by_label[label]) == 1  # such as "best epoch 3: accuracy 0.9"

    def key(printed: Printed) -> object:
        halves = printed.line[: printed.column], printed.line[printed.column :]
        wording = has_ranks and tuple(re.sub(r"-?\d+", "0", half) for half in halves)
        return not is_final and printed.position, wording

    def is_own(printed: Printed, log: PrintedResults, other: PrintedResults) -> bool:
        value = printed.value
        if not has_ranks and len(value.partition(".")[2]) < DISTINCTIVE_DECIMALS:
            return True
        # Another line's rank or step may have stuck to either end of it.
        parts = (part for cut in range(1, STUCK_DIGITS + 1) for part in (value[cut:], value[:-cut]) if "." in part)
        is_two_numbers = has_ranks and any(other.numbers[part] > log.numbers[part] for part in parts)
        is_two_lines = has_ranks and len(re.findall(rf"(?<![_/]){re.escape(label)}(?![_/])", printed.line)) > 1
        return not (is_two_numbers or is_two_lines) and log.text.count(value) > other.text.count(value)

    first = {key(printed): printed for printed in reversed(_unmatched(label, theirs, ours))}
    for printed in _unmatched(label, ours, theirs):
        if (other := first.get(key(printed))) and is_own(printed, ours, theirs) and is_own(other, theirs, ours):
            return PrintedDifference(printed, other)
    return None
