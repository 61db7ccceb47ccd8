"""A notebook's code cells, and where each lies in its file. The host imports this module too."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

MAX_BYTES = 64 << 20
SOURCE = re.compile(r'(?<!\\)"source"\s*:\s*(\[\s*)?')


class BadNotebook(Exception):
    def __init__(self, cause: str, advice: str) -> None:
        super().__init__(f"{cause}\n{advice}")
        self.cause = cause
        self.advice = advice


@dataclass(frozen=True)
class Cell:
    number: int  # from 1, text cells included
    lines: tuple[str, ...]
    tags: tuple[str, ...]
    # Jupyter saves each line of code on a line of its own, and the code runs under that line's number. In a file
    # that is laid out otherwise, `start` only keeps the cells apart.
    start: int
    file_lines: tuple[int, ...]


@dataclass(frozen=True)
class Notebook:
    file: str
    cells: tuple[Cell, ...]


def is_notebook(name: str) -> bool:
    return name.lower().endswith(".ipynb")


def read_cells(path: str) -> tuple[Cell, ...]:
    try:
        with open(path, "rb") as file:
            raw = file.read(MAX_BYTES + 1)
        if len(raw) > MAX_BYTES:
            raise BadNotebook(f"is larger than {MAX_BYTES >> 20} MiB.", "Clear its outputs and save it again.")
        text = raw.decode(json.detect_encoding(raw))
        content = json.loads(text)
        metadata = content.get("metadata", {})
        language = metadata.get("kernelspec", {}).get("language") or metadata.get("language_info", {}).get("name")
        if language and not language.lower().startswith("python"):
            raise BadNotebook(f"is written in {language}.", "Only Python notebooks can be checked.")
        cells = tuple(_code_cells(content["cells"], text))
    except OSError as error:
        raise BadNotebook(f"cannot be read: {error.strerror}.", "It is relative to `workdir`.") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise BadNotebook("is not a notebook of format 4.", "Open it in Jupyter and save it again.") from None
    if not cells:
        raise BadNotebook("has no code to run.", "Check that this is the notebook that trains.")
    return cells


def _code_cells(cells: list[Any], text: str) -> Iterator[Cell]:
    places, free = _sources(text), 1
    for number, cell in enumerate(cells, 1):
        source = cell.get("source", "")
        first, last = next(((first, last) for found, first, last in places if found == source), (1, 1))
        if cell["cell_type"] == "code" and "".join(source).strip():
            lines = tuple(re.split(r"\r\n|\r|\n", "".join(source).rstrip()))
            start, tags = max(first, free), tuple(cell.get("metadata", {}).get("tags", ()))
            yield Cell(number, lines, tags, start, tuple(min(first + n, last) for n in range(len(lines))))
            free = start + len(lines)


def _sources(text: str) -> Iterator[tuple[object, int, int]]:
    """Each value of a "source" key, with its first and last line."""
    decoder, line, counted = json.JSONDecoder(), 1, 0
    for match in SOURCE.finditer(text):
        value, end = decoder.raw_decode(text, match.start(1) if match[1] else match.end())
        line, counted = line + text.count("\n", counted, match.end()), match.end()
        yield value, line, line + text.count("\n", counted, end)
