"""Read YAML into plain data with YAML 1.2's scalars, keeping each value's line and its text as it was typed."""

import math
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from gpu_repro.errors import UserError
from gpu_repro.util.text_files import UNICODE, encoding_of

KeyPath = tuple[str | int, ...]  # the keys and list indices that lead to a value

MAX_BYTES = 1 << 20
MAX_VALUES = 100_000  # after aliases are expanded
MAX_CHARACTERS = 2 << 20  # likewise
MAX_DEPTH = 20
MAX_TEXT = 20_000  # characters in one value

# YAML 1.2's scalars. PyYAML follows 1.1, where 1e-4 is text, `no` is false and 1:30 is 90.
INTEGER = re.compile(r"[-+]?[0-9]{1,100}(_[0-9]{3}){0,9}")
FLOAT = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
KEYWORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
UNUSABLE_CHARACTER = re.compile("[\0\ud800-\udfff]")  # in a path, an argument or a variable
TAB_IN_MESSAGE = repr("\t")  # how PyYAML's errors name a tab
TAB_OR_QUOTED = re.compile(r"""(?<![^\s\[{,])(?:'[^'\n]*'|"(?:\\.|[^"\\\n])*")|\t""")


@dataclass(frozen=True)
class Document:
    """A YAML file's data, with what is needed to point an error at a line."""

    name: str
    data: Any
    lines: dict[KeyPath, int] = field(default_factory=dict)
    typed: dict[KeyPath, str] = field(default_factory=dict)  # each scalar as it was typed

    def error(self, path: KeyPath, cause: str, advice: str = "") -> UserError:
        """Return an error whose message starts with the file, the line and the key."""
        located = path
        while located and located not in self.lines:  # a default has no line, so its parent's is given
            located = located[:-1]
        place = f"{self.name}:{self.lines[located]}" if located in self.lines else self.name
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(".")
        return UserError(f"{place}: {key}: {cause}" if key else f"{place}: {cause}", advice)

    def value(self, path: KeyPath) -> Any:
        value = self.data
        for part in path:
            value = value[part]
        return value

    def text(self, path: KeyPath) -> str:
        """Return a scalar as it was typed: 9.20 stays 9.20 and False stays False."""
        return self.typed[path] if path in self.typed else str(self.value(path))


def parse_number(text: str) -> int | float | None:
    """Return the finite number that `text` is in YAML 1.2, or None."""
    if INTEGER.fullmatch(text):
        return int(text)
    if FLOAT.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return None


def read_document(path: Path) -> Document:
    """Read a YAML file. Whatever is wrong with it is raised as a UserError."""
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
        # Not left to PyYAML, which knows neither UTF-32 nor UTF-16 without a BOM.
        text = raw.decode(encoding_of(raw, UNICODE))  # a wrong guess at a code page would garble paths
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from None
    return _DocumentBuilder(str(path)).build(_compose(text, path))


class _LimitedLoader(yaml.SafeLoader):
    """A loader that gives up early on a file far beyond the limits. PyYAML is slow, and slower with depth."""

    tokens_read = 0

    def fetch_more_tokens(self) -> None:
        self.tokens_read += 1
        if self.flow_level > MAX_DEPTH or self.tokens_read > MAX_VALUES:
            raise RecursionError
        super().fetch_more_tokens()


def _tabs_to_spaces(text: str) -> str:
    """Replace the tabs outside quotes, which YAML forbids, with spaces.

    If lines under one key are indented with both, the nesting is ambiguous, and the text is returned unchanged.
    """
    for section in re.split(r"^[^\s#].*", text, flags=re.MULTILINE):
        indents = "".join(re.findall(r"^[ \t]+(?=[^\s#])", section, re.MULTILINE))
        if " " in indents and "\t" in indents:
            return text
    return TAB_OR_QUOTED.sub(lambda match: "  " if match[0] == "\t" else match[0], text)


def _compose(text: str, path: Path) -> yaml.Node:
    """Parse text into PyYAML's tree of nodes, which still have their positions and their text."""
    try:
        root: yaml.Node | None = yaml.compose(text, Loader=_LimitedLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        problem = " ".join(filter(None, [error.context, error.problem]))
        if TAB_IN_MESSAGE in problem and (spaced := _tabs_to_spaces(text)) != text:
            return _compose(spaced, path)
        line = mark.line + 1 if mark else 1
        raise UserError(f"{path}:{line}: not valid YAML: {problem}.", _syntax_advice(problem, text)) from None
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


def _syntax_advice(problem: str, text: str) -> str:
    """Return advice on the likely cause of a syntax error, given PyYAML's description of it and the file's text."""
    if TAB_IN_MESSAGE in problem:
        return "Lines under one key are indented with both tabs and spaces. Use spaces."
    if "\u00a0" in text:
        return "The file has no-break spaces, as text from a web page often does. Use plain spaces."
    if "'`'" in problem:
        return "If the file was pasted from Markdown, remove the ``` lines."
    if "escape" in problem:
        return "Use single quotes around text with backslashes."
    return "Check the indentation, and quote values that start with { or contain ': '."


class _DocumentBuilder:
    """Turns a tree of nodes into a `Document`, and limits how far its aliases may expand."""

    def __init__(self, name: str) -> None:
        self._document = Document(name, None)  # its data comes last, but errors already need its lines
        self._values = 0
        self._characters = 0

    def build(self, root: yaml.Node) -> Document:
        self._document.lines[()] = root.start_mark.line + 1
        return replace(self._document, data=self._convert(root, ()))

    def _count_value(self, path: KeyPath, depth: int) -> None:
        """Count one more value, and raise if the document has grown beyond a limit."""
        self._values += 1
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS or depth > MAX_DEPTH:
            raise self._document.error(
                path[:1],
                f"expands to more than {MAX_VALUES:,} values, {MAX_CHARACTERS >> 20} MiB or {MAX_DEPTH} levels.",
                "Look for an alias that refers to itself or to many others.",
            )

    def _checked_text(self, text: str, path: KeyPath) -> str:
        """Return a scalar's text, or raise if it could not be passed to a process."""
        self._characters += len(text)
        if len(text) > MAX_TEXT:
            raise self._document.error(path, f"is longer than {MAX_TEXT:,} characters.", "Move it into a file.")
        if UNUSABLE_CHARACTER.search(text):
            advice = "Use single quotes around it."
            raise self._document.error(path, "has an escape that is no usable character.", advice)
        return text

    def _convert(self, node: yaml.Node, path: KeyPath) -> Any:
        """Return a node as plain data, and record its line and its text."""
        self._count_value(path, len(path))
        self._document.lines.setdefault(path, node.start_mark.line + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(item, (*path, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            if placeholder := _bare_placeholder(node):
                return self._checked_text(placeholder, path)
            mapping = {}
            for name, (key, value) in self._entries(node, path, 0).items():
                self._document.lines[(*path, name)] = key.start_mark.line + 1
                mapping[name] = self._convert(value, (*path, name))
            return mapping
        text = self._checked_text(node.value, path)
        self._document.typed[path] = text
        if isinstance(node, yaml.ScalarNode) and node.style:  # quoted, or a block
            return text
        if text.lower() in KEYWORDS:
            return KEYWORDS[text.lower()]
        parsed = parse_number(text)
        return text if parsed is None else parsed

    def _entries(self, node: yaml.Node, path: KeyPath, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """Return a mapping's key and value nodes by name, with `<<` merged in. A duplicate key is an error."""
        self._count_value(path, depth)
        if not isinstance(node, yaml.MappingNode):
            raise self._document.error(path, "`<<` can merge only a mapping.", "Point it at a mapping's anchor.")
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._document.error(path, "a key must be text.", "Quote values that start with {.")
            self._count_value(path, depth)
            if self._checked_text(key.value, path) == "<<":
                sources = value.value if isinstance(value, yaml.SequenceNode) else [value]
                for source in sources:
                    merged = self._entries(source, path, depth + 1) | merged
            elif key.value in own:
                self._document.lines[(*path, key.value)] = key.start_mark.line + 1
                first = own[key.value][0].start_mark.line + 1
                raise self._document.error(
                    (*path, key.value), f"duplicate key, already given on line {first}.", "Remove one of them."
                )
            else:
                own[key.value] = (key, value)
        return merged | own


def _bare_placeholder(node: yaml.MappingNode) -> str | None:
    """Return the text of an unquoted placeholder such as {seed}, which YAML takes for a mapping, or else None."""
    if node.flow_style and len(node.value) == 1:
        key = node.value[0][0]
        has_colon = ":" in str(node.start_mark.buffer)[key.end_mark.index : node.end_mark.index]
        if isinstance(key, yaml.ScalarNode) and not has_colon:
            return f"{{{key.value}}}"
    return None
