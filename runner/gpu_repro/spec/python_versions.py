"""Which versions of Python a project asks for, in `.python-version` and in its packaging files."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from gpu_repro.util.text_files import open_text

MAX_CHARACTERS = 1 << 16
RANGE = r"""\s*=\s*["']([^"'\n]+)"""
# Each file with the pattern of what it asks for. The first outranks the others. Poetry's key is plain `python`.
SOURCES = {
    ".python-version": re.compile(r"^\s*(?:c?python[-@]?)?(3\.\d+)", re.MULTILINE),
    "pyproject.toml": re.compile(rf"^\s*(?:requires-)?python{RANGE}", re.MULTILINE),
}
CLAUSE = re.compile(r"(~=|===?|!=|<=|>=|[<>^~])?\s*(\d+)(?:\.(\d+))?(?:\.(\d+))?")


def versions_wanted(versions: Sequence[str], folders: Sequence[Path]) -> list[str]:
    """Narrow versions such as 3.12 down to those that the nearest file of each kind admits, and keep their order.

    A file that admits none of them is passed over: if it matters, the installer will say so.
    """
    wanted = list(versions)
    for name, pattern in SOURCES.items():
        if asked := _first_match(pattern, (folder / name for folder in folders)):
            wanted = [version for version in wanted if admits(asked, version)] or wanted
    return wanted


def _first_match(pattern: re.Pattern[str], paths: Iterable[Path]) -> str | None:
    for path in paths:
        try:
            with open_text(path) as file:
                if found := pattern.search(file.read(MAX_CHARACTERS)):
                    return found[1]
        except OSError:
            continue
    return None


def admits(specifier: str, version: str) -> bool:
    """Whether a range in the syntax of PEP 440 or of Poetry has some release of a version such as 3.12."""
    major, minor = map(int, version.split("."))
    return any(
        all(_holds((major, minor), *clause) for clause in CLAUSE.findall(alternative))
        for alternative in specifier.split("||")
    )


def _holds(version: tuple[int, int], operator: str, major: str, minor: str, patch: str) -> bool:
    bound = (int(major), int(minor or 0))
    is_same = version == bound if minor else version[0] == bound[0]
    if operator in (">=", ">", "^") or (operator == "~=" and not patch):
        return version >= bound
    if operator == "<":
        return version < bound or (is_same and int(patch or 0) > 0)
    if operator == "<=":
        return version <= bound
    if operator == "!=":
        return not is_same or bool(patch)
    return is_same
