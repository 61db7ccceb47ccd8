"""Build HTML in which every plain string is escaped. Only `tag` makes markup."""

from collections.abc import Iterable
from dataclasses import dataclass
from html import escape

from gpu_repro.util.text import printable


@dataclass(frozen=True)
class Markup:
    """HTML that is safe as it is."""

    source: str


Content = Markup | str | Iterable["Content"] | None


def tag(name: str, *content: Content, **attributes: str | float) -> Markup:
    """Make an element. Classes may follow its name, as in `div.charts`, and `_` in an attribute stands for `-`."""
    name, *classes = name.split(".")
    if classes:
        attributes = {"class": " ".join(classes), **attributes}
    listed = ""
    for key, value in attributes.items():
        text = value if isinstance(value, str) else f"{round(value, 1):g}"
        listed += f' {key.replace("_", "-")}="{to_html(text)}"'
    return Markup(f"<{name}{listed}>{to_html(content)}</{name}>")


def optional_tag(name: str, *content: Content) -> Markup | None:
    """Make an element, unless there is nothing to put in it."""
    inner = to_html(content)
    return tag(name, Markup(inner)) if inner else None


def to_html(content: Content) -> str:
    """Flatten content to HTML, and escape its plain strings."""
    if isinstance(content, Markup):
        return content.source
    if isinstance(content, str):
        return escape(printable(content))
    return "".join(map(to_html, content or ()))
