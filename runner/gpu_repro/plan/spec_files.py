"""Find the specs that the words of a command line name: files, folders or patterns."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from gpu_repro.errors import UserError
from gpu_repro.spec.load import find_spec, name_in


def is_pattern(word: Path) -> bool:
    return any(character in str(word) for character in "*?[") and not os.path.lexists(word)


def are_several(words: Sequence[Path]) -> bool:
    """Whether the words may name several specs. A pattern's results keep their form however many it matches."""
    return len(words) > 1 or any(map(is_pattern, words))


def check_name(words: Sequence[Path]) -> str:
    """Return the name under which a check keeps its comment. It stays the same when a pattern matches one more."""
    return " ".join(map(str, words)) if are_several(words) else name_in(words[0] if words else None)


def spec_files(words: Sequence[Path]) -> list[Path]:
    """List each spec once. Raises UserError for a pattern that matches none."""
    by_place: dict[tuple[str, str], Path] = {}
    for word in words:
        for path in _matching(word) if is_pattern(word) else [find_spec(word)]:
            # A link to a spec is another spec, as its `workdir` is beside the link.
            by_place.setdefault((os.path.realpath(path.parent), path.name), path)
    return list(by_place.values())


def _matching(pattern: Path) -> list[Path]:
    """List the files that match, and the specs in the folders that do."""
    found = [find_spec(Path(name)) for name in sorted(glob.glob(str(pattern), recursive=True))]
    if not (specs := [path for path in found if os.path.lexists(path)]):
        raise UserError(f"No spec matches {pattern}.", f"The pattern is relative to {Path.cwd()}.")
    return specs
