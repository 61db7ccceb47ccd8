"""Try a change to the source, in one run's own copy of the project."""

from collections.abc import Iterable
from pathlib import Path


def apply_inserts(project: Path, inserts: Iterable[tuple[str, int, str]]) -> None:
    for name, offset, text in sorted(inserts, reverse=True):  # from the end, so that offsets stay true
        path = (project / name).resolve()
        if path.is_relative_to(project) and path.is_file():  # never through a link to what is shared
            source = path.read_bytes()
            path.unlink()  # it may be read-only
            path.write_bytes(source[:offset] + text.encode() + source[offset:])
