"""Read YAML without its traps, keeping each value's line and its text as it was typed."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from gpu_repro.errors import UserError
from gpu_repro.util.text_files import unicode_encoding

KeyPath = tuple[str | int, ...]

MAX_BYTES = 1 << 20
MAX_VALUES = 100_000  # after aliases are expanded
MAX_CHARACTERS = 2 << 20  # likewise
MAX_DEPTH = 20
MAX_TEXT = 20_000  # characters in one value

# YAML 1.2's scalars. PyYAML follows 1.1, where 1e-4 is text, `no` is false and 1:30 is 90.
INTEGER = re.compile(r"[-+]?[0-9]{1,100}(_[0-9]{3}){0,9}")
FLOAT = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
UNUSABLE = re.compile("[\0\ud800-\udfff]")  # in a path, an argument or a variable
TAB_OR_QUOTED = re.compile(r"""(?<![^\s\[{,])(?:'[^'\n]*'|"(?:\\.|[^"\\\n])*")|\t""")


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
    try:
        text = raw.decode(unicode_encoding(raw))
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from None
    return _Builder(str(path)).build(_compose(text, path))


class _Loader(yaml.SafeLoader):
    """Gives up early on a file that is plainly beyond the limits: PyYAML is slow, and slower with depth."""

    tokens_read = 0

    def fetch_more_tokens(self) -> None:
        self.tokens_read += 1
        if self.flow_level > MAX_DEPTH or self.tokens_read > MAX_VALUES:
            raise RecursionError
        super().fetch_more_tokens()


def _without_tabs(text: str) -> str:
    """YAML forbids them. They have one meaning unless other lines under the same key are indented with spaces."""
    for section in re.split(r"^[^\s#].*", text, flags=re.MULTILINE):
        indents = "".join(re.findall(r"^[ \t]+(?=[^\s#])", section, re.MULTILINE))
        if " " in indents and "\t" in indents:
            return text
    return TAB_OR_QUOTED.sub(lambda match: "  " if match[0] == "\t" else match[0], text)


def _compose(text: str, path: Path) -> yaml.Node:
    try:
        root: yaml.Node | None = yaml.compose(text, Loader=_Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        problem = " ".join(filter(None, [error.context, error.problem]))
        advice = "Check the indentation, and quote values that start with { or contain ': '."
        if "'\\t'" in problem:
            if (spaced := _without_tabs(text)) != text:
                return _compose(spaced, path)
            advice = "Lines under one key are indented with both tabs and spaces. Use spaces."
        elif "\u00a0" in text:
            advice = "The file has no-break spaces, as text from a web page often does. Use plain spaces."
        elif "'`'" in problem:
            advice = "If the file was pasted from Markdown, remove the ``` lines."
        elif "escape" in problem:
            advice = "Use single quotes around text with backslashes."
        raise UserError(f"{path}:{mark.line + 1 if mark else 1}: not valid YAML: {problem}.", advice) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise UserError(f"{path}:{line}: has a control character.", "Remove it, and save the file as UTF-8.") from None
    except (ValueError, OverflowError):
        raise UserError(f"{path} has an escape that is no character.", "Use single quotes around it.") from None
    except RecursionError:
        limits = f"more than {MAX_VALUES:,} words and marks, or {MAX_DEPTH} levels"
        raise UserError(f"{path} has {limits}.", "Check that this is the spec.") from None
    if root is None:
        raise UserError(f"{path} is empty.", "The line `script: train.py` is enough to start.")
    return root


class _Builder:
    def __init__(self, name: str) -> None:
        self.places = Document(name, None)
        self.count = self.characters = 0

    def build(self, root: yaml.Node) -> Document:
        self.places.lines[()] = root.start_mark.line + 1
        return Document(self.places.name, self._value(root, ()), self.places.lines, self.places.typed)

    def _count(self, path: KeyPath, depth: int) -> None:
        self.count += 1
        if self.count > MAX_VALUES or self.characters > MAX_CHARACTERS or depth > MAX_DEPTH:
            raise self.places.error(
                path[:1],
                f"expands to more than {MAX_VALUES:,} values, {MAX_CHARACTERS >> 20} MiB or {MAX_DEPTH} levels.",
                "Look for an alias that refers to itself or to many others.",
            )

    def _text(self, text: str, path: KeyPath) -> str:
        self.characters += len(text)
        if len(text) > MAX_TEXT:
            raise self.places.error(path, f"is longer than {MAX_TEXT:,} characters.", "Move it into a file.")
        if UNUSABLE.search(text):
            raise self.places.error(path, "has an escape that is no usable character.", "Use single quotes around it.")
        return text

    def _value(self, node: yaml.Node, path: KeyPath) -> Any:
        self._count(path, len(path))
        self.places.lines.setdefault(path, node.start_mark.line + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*path, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            if placeholder := _bare_placeholder(node):
                return self._text(placeholder, path)
            mapping = {}
            for name, (key, value) in self._pairs(node, path, 0).items():
                self.places.lines[(*path, name)] = key.start_mark.line + 1
                mapping[name] = self._value(value, (*path, name))
            return mapping
        text = self._text(node.value, path)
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
            self._count(path, depth)
            if self._text(key.value, path) == "<<":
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
        key = node.value[0][0]
        has_colon = ":" in str(node.start_mark.buffer)[key.end_mark.index : node.end_mark.index]
        if isinstance(key, yaml.ScalarNode) and not has_colon:
            return f"{{{key.value}}}"
    return None
