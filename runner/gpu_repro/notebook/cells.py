"""Read a notebook's code cells, and where each lies in its file.

Both the host and the user's Python import this module, so it uses only the standard library.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

MAX_BYTES = 64 << 20
SOURCE_KEY = re.compile(r'(?<!\\)"source"\s*:\s*(\[\s*)?')


class BadNotebook(Exception):
    """A notebook cannot be run. `cause` reads on from the notebook's name."""

    def __init__(self, cause: str, advice: str) -> None:
        super().__init__(f"{cause}\n{advice}")
        self.cause = cause
        self.advice = advice


@dataclass(frozen=True)
class Cell:
    """A code cell."""

    number: int  # from 1, text cells included
    lines: tuple[str, ...]
    tags: tuple[str, ...]
    # Jupyter saves each line of code on a line of its own, and the code runs under that line's number. In a file
    # that is laid out otherwise, `start` only keeps the cells apart.
    start: int
    file_lines: tuple[int, ...]  # for each of `lines`, the line of the .ipynb file that holds it


@dataclass(frozen=True)
class Notebook:
    """A notebook's path and its code cells."""

    file: str
    cells: tuple[Cell, ...]


def is_notebook(name: str) -> bool:
    return name.lower().endswith(".ipynb")


def read_cells(path: str) -> tuple[Cell, ...]:
    """Return the code cells that are not blank. Raises BadNotebook."""
    try:
        with open(path, "rb") as file:
            raw = file.read(MAX_BYTES + 1)
        if len(raw) > MAX_BYTES:
            raise BadNotebook(f"is larger than {MAX_BYTES >> 20} MiB.", "Clear its outputs and save it again.")
        text = raw.decode(json.detect_encoding(raw))  # as json.loads would; the line numbers need the text too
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
    """Yield the code cells among a notebook's parsed `cells`, with their line numbers in its JSON `text`."""
    positions = _source_positions(text)  # an iterator, so each search goes on from the previous cell
    next_free_line = 1
    for number, cell in enumerate(cells, 1):
        source = cell.get("source", "")
        first, last = next(((first, last) for found, first, last in positions if found == source), (1, 1))
        if cell["cell_type"] == "code" and (code := "".join(source).rstrip()):
            lines = tuple(re.split(r"\r\n|\r|\n", code))
            tags = tuple(cell.get("metadata", {}).get("tags", ()))
            start = max(first, next_free_line)
            file_lines = tuple(min(first + index, last) for index in range(len(lines)))
            yield Cell(number, lines, tags, start, file_lines)
            next_free_line = start + len(lines)


def _source_positions(text: str) -> Iterator[tuple[object, int, int]]:
    """Yield each value of a "source" key in JSON text, with its first and last line. `json` keeps no positions."""
    decoder = json.JSONDecoder()
    line = 1
    counted_to = 0
    for match in SOURCE_KEY.finditer(text):
        value_start = match.start(1) if match[1] else match.end()
        value, value_end = decoder.raw_decode(text, value_start)
        line += text.count("\n", counted_to, match.end())
        counted_to = match.end()
        yield value, line, line + text.count("\n", counted_to, value_end)
