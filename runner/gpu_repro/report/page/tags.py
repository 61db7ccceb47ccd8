"""HTML in which every plain string is text. Only `tag` makes markup."""

from collections.abc import Iterable
from dataclasses import dataclass
from html import escape

from gpu_repro.report.tables import Cell, Name, Table
from gpu_repro.report.text import CODE_SPAN
from gpu_repro.util.text import printable


@dataclass(frozen=True)
class Markup:
    source: str


Content = Markup | str | Iterable["Content"] | None


def tag(name: str, *content: Content, **attributes: str | float) -> Markup:
    """`name` may be followed by classes, as in `div.card`."""
    name, *classes = name.split(".")
    named = {"class": " ".join(classes)} if classes else {}
    named |= {key.replace("_", "-"): _value(value) for key, value in attributes.items()}
    listed = "".join(f' {key}="{escape(printable(value))}"' for key, value in named.items())
    return Markup(f"<{name}{listed}>{source(content)}</{name}>")


def _value(value: str | float) -> str:
    return value if isinstance(value, str) else f"{round(value, 1):g}"


def source(content: Content) -> str:
    if isinstance(content, Markup):
        return content.source
    return escape(printable(content)) if isinstance(content, str) else "".join(map(source, content or ()))


def box(name: str, *content: Content) -> Markup | None:
    """Nothing, if there is nothing to put in it."""
    inner = source(content)
    return tag(name, Markup(inner)) if inner else None


def words(text: str) -> Content:
    """A sentence of ours, with its `code spans`."""
    return [tag("code", part) if index % 2 else part for index, part in enumerate(CODE_SPAN.split(text))]


def paragraphs(sentences: Iterable[str], name: str = "p") -> Content:
    return [tag(name, words(sentence)) for sentence in sentences if sentence]


def folded(title: Content, *content: Content, is_open: bool = False) -> Markup | None:
    inner = source(content)
    return tag("details", tag("summary", title), Markup(inner), **({"open": ""} if is_open else {})) if inner else None


def table(content: Table | None) -> Markup | None:
    if content is None:
        return None
    rows = [tag("tr", [tag("td", _cell(cell)) for cell in row]) for row in content.rows]
    header = tag("tr", [tag("th", _cell(cell)) for cell in content.header])
    return tag("div.wide", tag("table", tag("thead", header), tag("tbody", rows)))


TONES = {"pass": "pass", "bitwise": "pass", "fail": "fail", "diverged": "fail", "refused": "fail", "error": "error"}


def _cell(cell: Cell) -> Content:
    if isinstance(cell, Name):
        return [tag("code", cell.text), cell.after]
    return tag(f"span.word.{TONES[cell]}", cell) if cell in TONES else words(cell)
