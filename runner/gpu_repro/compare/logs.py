"""Compare the results that two runs printed.

A log decides no verdict, as a label is only a guess at what a number means. It shows what the other comparisons missed.
"""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from gpu_repro.compare.policy import Policy, described
from gpu_repro.model.report import NotCompared
from gpu_repro.recording.printed_results import MAX_BYTES, NUMBER, Printed, PrintedResults
from gpu_repro.recording.run_folder import Recording

THE_LOG = "the log"
OTHER_STEPS = "it was printed at other steps in each run"
MIXED_UP = "several processes print it, in lines that do not match up"
DISTINCTIVE_DECIMALS = 4  # with these, a number is unlikely to be a part of another by chance
RUN_TOGETHER = re.compile(r"(?:\.|[^\W\d])\d+\.\d")  # a number that follows a word or a number with no space


class PrintedDifference(NamedTuple):
    """A label under which two runs printed different numbers, with an example from each."""

    ours: Printed
    theirs: Printed

    @property
    def what(self) -> str:
        return described(self.ours.label, THE_LOG)


def compare_logs(one: Recording, *others: Recording, policy: Policy) -> Iterator[PrintedDifference | NotCompared]:
    """Yield each label whose numbers differ between one run and another."""
    ours = _Log(one.path / "log.txt")
    # The pieces of lines that are printed at once get mixed up, which can put any number after a label.
    has_ranks = len(one.trainers) > 1
    for theirs in (_Log(other.path / "log.txt") for other in others):
        if not (ours.is_whole and theirs.is_whole):
            yield NotCompared(f"the start of {THE_LOG}", f"we read only the last {MAX_BYTES >> 20} MiB")
        for label in ours.by_label:
            # One log may go further than the other, as when we stop the script. So each must have a number of its own.
            if not ((mine := ours.unmatched(label, theirs)) and (other := theirs.unmatched(label, ours))):
                continue
            is_final = len(ours.by_label[label]) == len(theirs.by_label[label]) == 1  # such as "best epoch 3: 0.9"
            found = _pair(mine, other, by_position=not is_final, by_wording=has_ranks)
            why = policy.why_ignored(label, THE_LOG)
            if found and not why:
                yield found
            else:
                yield NotCompared(described(label, THE_LOG), why or (MIXED_UP if has_ranks else OTHER_STEPS))


def _pair(ours: list[Printed], theirs: list[Printed], by_position: bool, by_wording: bool) -> PrintedDifference | None:
    """Return the first two numbers whose lines match. A script that prints by the clock has none at one step."""

    def key(printed: Printed) -> object:
        return by_position and printed.position, by_wording and re.sub(r"-?\d+", "0", printed.line)

    first = {key(printed): printed for printed in reversed(theirs)}
    return next((PrintedDifference(one, first[key(one)]) for one in ours if key(one) in first), None)


class _Log(PrintedResults):
    def unmatched(self, label: str, other: "_Log") -> list[Printed]:
        """Return the numbers under a label that the other log lacks, in whatever order it has its lines."""
        ours, theirs = (Counter(printed.value for printed in log.by_label.get(label, ())) for log in (self, other))
        lacking = {value for value in ours - theirs if not self._is_also_in(other, value)}
        return [printed for printed in self.by_label.get(label, ()) if printed.value in lacking]

    def _is_also_in(self, other: "_Log", value: str) -> bool:
        """Whether the other log has a number just as often. Threads and ranks that print at once mix up their lines."""
        return other._numbers[value] >= self._numbers[value] or (
            len(value.partition(".")[2]) >= DISTINCTIVE_DECIMALS and value in other._run_together
        )

    @cached_property
    def _numbers(self) -> Counter[str]:
        return Counter(number[0] for line in self.lines for number in NUMBER.finditer(line))

    @cached_property
    def _run_together(self) -> str:
        return " ".join(word for line in self.lines for word in line.split() if RUN_TOGETHER.search(word))
