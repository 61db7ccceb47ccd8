"""Read YAML without its traps, keeping each value's line and its text as it was typed."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from gpu_repro.errors import UserError

KeyPath = tuple[str | int, ...]

MAX_BYTES = 1 << 20
MAX_VALUES = 100_000  # after aliases are expanded
MAX_DEPTH = 20

# YAML 1.2's scalars. PyYAML follows 1.1, where 1e-4 is text, `no` is false and 1:30 is 90.
INTEGER = re.compile(r"[-+]?[0-9]{1,100}(_[0-9]{3}){0,9}")
FLOAT = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}


@dataclass(frozen=True)
class Document:
    name: str
    data: Any
    lines: dict[KeyPath, int] = field(default_factory=dict)
    typed: dict[KeyPath, str] = field(default_factory=dict)

    def error(self, path: KeyPath, cause: str, advice: str = "") -> UserError:
        """An error that starts with the file, the line and the key."""
        known = next((path[:n] for n in range(len(path), -1, -1) if path[:n] in self.lines), None)
        place = self.name if known is None else f"{self.name}:{self.lines[known]}"
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(".")
        return UserError(f"{place}: {key}: {cause}" if key else f"{place}: {cause}", advice)

    def value(self, path: KeyPath) -> Any:
        value = self.data
        for part in path:
            value = value[part]
        return value

    def text(self, path: KeyPath) -> str:
        """A scalar as it was typed: 9.20 stays 9.20 and False stays False."""
        return self.typed[path] if path in self.typed else str(self.value(path))


def number(text: str) -> int | float | None:
    if INTEGER.fullmatch(text):
        return int(text)
    if FLOAT.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return None


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise UserError(
            f"There is no spec at {path}.",
            "Write one (the line `script: train.py` is enough), or name a command: gpu-repro check -- python train.py",
        ) from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.", "Name a readable YAML file.") from None
    if len(raw) > MAX_BYTES:
        raise UserError(f"{path} is larger than 1 MiB.", "Check that this is the spec.")
    return _Builder(str(path)).build(_compose(raw, path))


def _compose(raw: bytes, path: Path) -> yaml.Node:
    try:
        root: yaml.Node | None = yaml.compose(raw, Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        problem = " ".join(filter(None, [error.context, error.problem]))
        advice = "Check the indentation, and quote values that start with { or contain ': '."
        if "'\\t'" in problem:
            advice = "YAML does not allow tabs here. Use spaces."
        elif "\u00a0".encode() in raw:
            advice = "The file has no-break spaces, as text from a web page often does. Use plain spaces."
        elif "'`'" in problem:
            advice = "If the file was pasted from Markdown, remove the ``` lines."
        elif "escape" in problem:
            advice = "Use single quotes around text with backslashes."
        raise UserError(f"{path}:{mark.line + 1 if mark else 1}: not valid YAML: {problem}.", advice) from None
    except yaml.YAMLError:
        raise UserError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from None
    except RecursionError:
        raise UserError(f"{path} is nested too deeply.", "Check that this is the spec.") from None
    if root is None:
        raise UserError(f"{path} is empty.", "The line `script: train.py` is enough to start.")
    return root


class _Builder:
    def __init__(self, name: str) -> None:
        self.places = Document(name, None)
        self.count = 0

    def build(self, root: yaml.Node) -> Document:
        self.places.lines[()] = root.start_mark.line + 1
        return Document(self.places.name, self._value(root, ()), self.places.lines, self.places.typed)

    def _count(self, path: KeyPath, depth: int) -> None:
        self.count += 1
        if self.count > MAX_VALUES or depth > MAX_DEPTH:
            raise self.places.error(
                path[:1],
                f"expands to more than {MAX_VALUES:,} values or {MAX_DEPTH} levels.",
                "Look for an alias that refers to itself or to many others.",
            )

    def _value(self, node: yaml.Node, path: KeyPath) -> Any:
        self._count(path, len(path))
        self.places.lines.setdefault(path, node.start_mark.line + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*path, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            if placeholder := _bare_placeholder(node):
                return placeholder
            mapping = {}
            for name, (key, value) in self._pairs(node, path, 0).items():
                self.places.lines[(*path, name)] = key.start_mark.line + 1
                mapping[name] = self._value(value, (*path, name))
            return mapping
        text: str = node.value
        self.places.typed[path] = text
        if isinstance(node, yaml.ScalarNode) and node.style:
            return text
        if text.lower() in WORDS:
            return WORDS[text.lower()]
        parsed = number(text)
        return text if parsed is None else parsed

    def _pairs(self, node: yaml.Node, path: KeyPath, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """A mapping's entries, with `<<` merged in."""
        self._count(path, depth)
        if not isinstance(node, yaml.MappingNode):
            raise self.places.error(path, "`<<` can merge only a mapping.", "Point it at a mapping's anchor.")
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self.places.error(path, "a key must be text.", "Quote values that start with {.")
            if key.value == "<<":
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    merged = self._pairs(source, path, depth + 1) | merged
            elif key.value in own:
                self.places.lines[(*path, key.value)] = key.start_mark.line + 1
                first = own[key.value][0].start_mark.line + 1
                raise self.places.error(
                    (*path, key.value), f"duplicate key, already given on line {first}.", "Remove one of them."
                )
            else:
                own[key.value] = (key, value)
        return merged | own


def _bare_placeholder(node: yaml.MappingNode) -> str | None:
    """An unquoted {seed} is a mapping to YAML, and a placeholder to whoever typed it."""
    if node.flow_style and len(node.value) == 1:
        key, value = node.value[0]
        if isinstance(key, yaml.ScalarNode) and value.value == "" and not value.style:
            return f"{{{key.value}}}"
    return None
