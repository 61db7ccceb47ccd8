"""Find the numbers in a run's log that are labelled like a result, such as `loss=0.5` or `| ep_rew_mean | 21.4 |`.

Other numbers, and the words, are kept apart from them, so that the report can list those that differ.
"""

import functools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gpu_repro.model.metric_kinds import is_result, why_no_result, words_in
from gpu_repro.util.text import ESCAPE_SEQUENCE

MAX_LABEL = 120  # characters before a number, in which its label is looked for
OTHER_LABEL_WORDS, NO_LABEL = 3, "a number without a label"
EXCERPT = 80  # characters that are quoted on each side of a number

# A number that stands by itself, unlike the 1 in `f1` or `top-1`. What follows it may show that it is no result.
NUMBER = re.compile(
    r"""
    (?<![\w@.])(?<!\w-) (?P<value>[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?)
    (?P<no_result>
        (?:[.:-]\d+)+ | /\d+/\d+ | x[0-9a-f]+  # a time, a date, a version or an address
      | [ ]?(?:[mnuµ]?s|secs?|seconds?|mins|minutes?|hours?|[KMG]i?B|[a-z]*/(?:s|sec))\b(?![:=])
    )?
    """,
    re.VERBOSE,
)
# What lies between a label and its number: a remark such as (%), a sign or spaces, and the start of a repr.
GAP = re.compile(
    r"(?: ?\([\w%]+\))?"
    r"""(?:['"]?\s*(?P<sign>[:=|│])\s*|(?: is| was)?\s+)"""
    r"""(?:['"\[]|[\w.]*(?:tensor|array|float\d*)\(\[?)?$"""
)
WORDS = re.compile(r"[^\W\d][\w/@.-]*(?: [^\W\d][\w/@.-]*)*")
PLAIN_WORD = re.compile(r"""(?<![^\s'"(\[])[^\W\d_]{3,}(?=['")\].,:;!?]*(?:\s|$))""")
# Such a count is a part of a label, as in "Mean reward over 10 episodes: 94".
COUNT_FOLLOWS = re.compile(r"\b(?:over|on|of|for|at|after|last)(?: [a-z]+)? $")
# Words that say which value of a result follows, as in "accuracy mean 0.8 std 0.1" or "F1 on the test set 0.7".
QUALIFIER = r"(?:mean|avg|median|std|min|max|low(?:er)?|high|upper|ci|m[ai]cro|train|val(?:idation)?|test|set|on|the)"
QUALIFIERS_AT_END = re.compile(rf"(?: {QUALIFIER})+$", re.IGNORECASE)
SAME_RESULT = re.compile(rf"\W*(?:±|\+/?-|{QUALIFIER}\b)\W*", re.IGNORECASE)  # all that stands between two numbers
POSITION = re.compile(r"\b(?:\w*steps?|epoch|iter|iteration|batch|episode|update)\W{1,3}(\d+(?:\.\d+)?)", re.IGNORECASE)

TQDM_BAR = re.compile(r".*\[\d[\d:]+[<,][^\]]*(?:/s|s/)[^\]]*\]")
OTHER_BAR = re.compile(r"[█━▏▎▍▌▋▊▉]|\[=*>\.*\]|\[={3,}\]|\x08")


class Printed(NamedTuple):
    """One number in a log."""

    label: str
    value: str  # as it was printed
    position: tuple[str, ...]  # the steps, epochs and the like that its line names
    line: str
    column: int

    def excerpt(self) -> str:
        """Its line, or the part around it if that is long."""
        start, end = max(self.column - EXCERPT, 0), self.column + EXCERPT
        return f"{'...' if start else ''}{self.line[start:end].strip()}{'...' if end < len(self.line) else ''}"


class PrintedResults:
    """What a log says about results."""

    @classmethod
    def in_file(cls, log: Path, most_bytes: int) -> "PrintedResults":
        """Read the whole lines at the end of a file."""
        with log.open("rb") as file:
            is_whole = not file.seek(max(log.stat().st_size - most_bytes, 0))
            if not is_whole:
                file.readline()
            return cls(ESCAPE_SEQUENCE.sub("", file.read().decode(errors="replace")), is_whole)

    def __init__(self, text: str, is_whole: bool = True) -> None:
        self.is_whole = is_whole
        lines = [line for drawn in text.split("\n") if (line := _without_progress_bar(drawn))]
        self.text = "\n".join(lines)
        self.by_label: dict[str, list[Printed]] = {}
        self.by_other_label: dict[str, list[Printed]] = {}  # numbers that may or may not be results
        for line in lines:
            for printed, is_a_result in _numbers_in(line):
                (self.by_label if is_a_result else self.by_other_label).setdefault(printed.label, []).append(printed)

    def result_lines(self) -> str:
        """Return only the lines that hold a result."""
        wanted = {printed.line for found in self.by_label.values() for printed in found}
        return "\n".join(line for line in self.text.split("\n") if line in wanted)

    def under(self, label: str, is_result: bool) -> list[Printed]:
        """Return the numbers with this label that were read as results, or those that were not."""
        return (self.by_label if is_result else self.by_other_label).get(label, [])

    @functools.cached_property
    def words(self) -> Counter[str]:
        """How often each word was printed by itself, and not as a part of a path, an id or a unit."""
        return Counter(PLAIN_WORD.findall(self.text))

    @functools.cached_property
    def numbers(self) -> Counter[str]:
        """How often each number was printed, with a label or without."""
        return Counter(number[0] for number in NUMBER.finditer(self.text))


def _without_progress_bar(line: str) -> str:
    """Return what a line says besides a progress bar. The clock decides which states of a bar get drawn."""
    *earlier, last = line.rstrip("\r").split("\r")
    if bar := TQDM_BAR.match(last):
        return last[bar.end() :]  # a `print` goes on in the bar's line
    is_redrawn = bool(earlier) and not earlier[-1].isspace()  # `tqdm.write` blanks the bar first
    return "" if is_redrawn or OTHER_BAR.search(last) else last


def _numbers_in(line: str) -> Iterator[tuple[Printed, bool]]:
    """Yield the numbers that could be results, each with whether its label says so."""
    before, end, position, label = "", 0, None, None
    for number in NUMBER.finditer(line):
        before = (before + line[end : number.start()])[-MAX_LABEL:]
        end = number.end()
        if number[0].isdigit() and (COUNT_FOLLOWS.search(before) or line.startswith("% CI", end)):
            before = before.rstrip()
            continue
        if number["no_result"]:
            label = None
        elif not (label and "." in number[0] and SAME_RESULT.fullmatch(before)):
            label = _result_label(before, "." in number[0])
        if label:
            position = tuple(POSITION.findall(line)) if position is None else position
            yield Printed(label, number[0], position, line, number.start()), True
        elif not number["no_result"] and (other := _other_label(before, "." in number[0])):
            yield Printed(other, number[0], (), line, number.start()), False
        before = ""


@functools.lru_cache(4096)
def _other_label(before: str, has_decimals: bool) -> str | None:
    """Return the last words before a number, unless one of them names a timing or a fact about the machine.

    A whole number counts only in a form like `correct: 98`. Any other is mostly a position or an id, and one whose
    label holds a result's name, as `loss_time` does, has been judged already.
    """
    words = "".join(WORDS.findall(before)[-1:]).split()[-OTHER_LABEL_WORDS:]
    if not has_decimals:
        gap = GAP.search(before)
        if not (gap and gap["sign"] and words) or any(map(is_result, words_in(" ".join(words)))):
            return None
    return None if any(map(why_no_result, [*words, " ".join(words)])) else " ".join(words) or NO_LABEL


@functools.lru_cache(4096)
def _result_label(before: str, has_decimals: bool) -> str | None:
    """Return the label at the end of the text before a number, if it names a result."""
    gap = GAP.search(before)
    labels: list[str] = WORDS.findall(before, 0, gap.start()) if gap else []
    if not (gap and labels and before.endswith(labels[-1], 0, gap.start())):
        return None
    label = labels[-1]
    words = label.split()
    if not has_decimals and words[-1].lower() in ("error", "err"):  # a log level or a message, before some id
        return None
    # Without a sign, only the last word says what the number is, as in "reward model loaded in 3.2".
    is_named = is_result(label) and (gap["sign"] or is_result(QUALIFIERS_AT_END.sub("", label).split()[-1]))
    return label if is_named and not any(map(why_no_result, words)) else None
