"""The kinds of block that a report is laid out in: sections yield them, and renderers map them to markup.

Any string in a block may hold a user's text, unless its comment says otherwise. The only markup in a sentence is
`code` between backticks.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from gpu_repro.model.enums import Agreement, Severity, Verdict
from gpu_repro.model.finding import Language

CODE_SPAN = re.compile(r"`([^`]+)`")


class Priority(IntEnum):
    """How much a block matters, most first. A size limit drops the last first."""

    VERDICT = 0
    HIGH = 1  # causes, fixes, and what sums up the runs
    NORMAL = 2
    LOW = 3  # not shown on a terminal


@dataclass(frozen=True)
class Name:
    """A name from the user's project, set as code where a format can."""

    text: str
    suffix: str = ""  # our own words only


# A verdict or an agreement keeps its type, so that a format can give it a colour or an icon.
Cell = Verdict | Agreement | Name | str


@dataclass(frozen=True)
class Headline:
    """The verdict of a check or of a case, with the sentences that belong right under it."""

    verdict: Verdict
    summary: str
    against_base: str = ""
    scope: Sequence[str] = ()  # what was compared, and on what
    has_caveat: bool = False  # a pass whose summary says more than that all is well, and which so is not green
    priority: Priority = Priority.VERDICT


@dataclass(frozen=True)
class Paragraph:
    """Sentences, each on a line of its own."""

    sentences: Sequence[str]
    lead: str = ""  # a label before the first sentence
    priority: Priority = Priority.NORMAL


@dataclass(frozen=True)
class Table:
    """Rows under a header. The first `label_columns` only say what a row is about."""

    header: Sequence[Cell]
    rows: Sequence[Sequence[Cell]]
    label_columns: int = 1
    priority: Priority = Priority.NORMAL


@dataclass(frozen=True)
class Code:
    """Preformatted text: lines to paste, or the end of a log."""

    text: str
    language: Language | None = None
    is_log: bool = False
    priority: Priority = Priority.NORMAL


@dataclass(frozen=True)
class Diff:
    """A unified diff, under a title and more sentences."""

    title: str
    text: str
    notes: Sequence[str] = ()
    whole_in: str = ""  # the file to point to, if a format cuts it. Our own words only
    priority: Priority = Priority.HIGH


@dataclass(frozen=True)
class Location:
    """A line of the user's code, and the torch module that it ran."""

    file: str
    line: int | None
    source: str | None
    module: str | None

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Callout:
    """A message that stands out, with what to do about it: a finding, a problem or a recipe."""

    label: Severity | str  # our own words only
    message: str
    blocks: Sequence["Block"] = ()
    code: str = ""  # of a finding
    location: Location | None = None
    evidence: Sequence[str] = ()
    library: str = ""  # the frame in a library that the line at `location` leads to
    priority: Priority = Priority.HIGH


@dataclass(frozen=True)
class Details:
    """Blocks that are folded away under a title. A format that skips them shows `digest` in their place."""

    title: str  # our own words only
    blocks: Sequence["Block"]
    digest: Sequence["Block"] = ()
    is_open: bool = False
    priority: Priority = Priority.LOW


@dataclass(frozen=True)
class Case:
    """The blocks about one case of a matrix, or about one of several specs, folded away under its verdict."""

    number: int
    name: str
    headline: Headline
    blocks: Sequence["Block"]
    seconds: float = 0  # that its runs took together
    is_open: bool = False
    priority: Priority = Priority.NORMAL
    noun: str = "Case"  # our own words only


@dataclass(frozen=True)
class CaseLinks:
    """A link to each `Case`, given by its number, verdict and name."""

    cases: Sequence[tuple[int, Verdict, str]]
    priority: Priority = Priority.LOW


Point = tuple[float, float | None]


@dataclass(frozen=True)
class Series:
    """The points of one line, which has the colour of its mode."""

    mode: str
    label: str
    points: Sequence[Point]


@dataclass(frozen=True)
class LinePlot:
    """Series on shared axes."""

    series: Sequence[Series]
    is_log: bool = False
    dots_only: bool = False
    overlapping: bool = False  # whether lines are likely to hide each other


@dataclass(frozen=True)
class Interval:
    """An estimate with its range, and perhaps the values that it was made from."""

    label: str
    mode: str | None
    centre: float
    low: float
    high: float
    values: Sequence[float] = ()


@dataclass(frozen=True)
class IntervalPlot:
    """Intervals on a shared axis, one in each row."""

    intervals: Sequence[Interval]
    shows_zero: bool = False


@dataclass(frozen=True)
class Chart:
    """Plots under one title. Markdown holds no picture, and shows `fallback` in their place."""

    title: str
    plots: Sequence[LinePlot | IntervalPlot]
    note: str = ""
    fallback: Sequence["Block"] = ()
    priority: Priority = Priority.LOW


@dataclass(frozen=True)
class Footer:
    """The small print, as words and names with a space between each two."""

    parts: Sequence[str | Name]
    priority: Priority = Priority.VERDICT


Block = Headline | Paragraph | Table | Code | Diff | Callout | Details | Case | CaseLinks | Chart | Footer


def without_empty(blocks: Iterable[Block]) -> list[Block]:
    """Drop empty sentences, columns and blocks at any depth, so that a section need not check for missing data."""
    trimmed = map(_trimmed, blocks)
    return [block for block in trimmed if block is not None]


def _trimmed(block: Block) -> Block | None:
    """Return the block without its empty parts, or None if nothing is left of it."""
    match block:
        case Paragraph():
            sentences = [sentence for sentence in block.sentences if sentence]
            return replace(block, sentences=sentences) if sentences or block.lead else None
        case Table():
            labels = range(block.label_columns)
            filled = [i for i in range(len(labels), len(block.header)) if any(row[i] for row in block.rows)]
            header, *rows = ([row[i] for i in (*labels, *filled)] for row in (block.header, *block.rows))
            return replace(block, header=header, rows=rows) if filled else None
        case Code():
            return block if block.text else None
        case Details():
            inner = without_empty(block.blocks)
            return replace(block, blocks=inner, digest=without_empty(block.digest)) if inner else None
        case Callout() | Case():
            return replace(block, blocks=without_empty(block.blocks))
        case Chart():
            return replace(block, fallback=without_empty(block.fallback))
    return block
