"""Tell from a spec's `paths` whether a change needs its check."""

import os
import posixpath
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from gpu_repro.spec.model import Spec
from gpu_repro.spec.placeholders import fill, names_in
from gpu_repro.util.git import git


class CannotTell(Exception):
    """It is unknown whether a change touches a spec, which so must be checked. The message says why."""


def is_touched(spec: Spec, ref: str) -> bool:
    """Whether the working tree differs from `ref` in the spec's `paths`, or in a file that the spec names."""
    top = git(spec.workdir, "rev-parse", "--show-toplevel")
    if top is None:
        raise CannotTell("the project is not a git repository")
    root = Path(top).resolve()
    changed, tracked = _changed_files(root, ref), _names(root, "ls-files", "-z", "--recurse-submodules")
    patterns = [posixpath.normpath(entry).lstrip("/") for entry in spec.paths]
    if any(_matches(name, pattern) for pattern in patterns for name in changed):
        return True
    for entry, pattern in zip(spec.paths, patterns, strict=True):
        listed = [name for name in tracked if _matches(name, pattern)]
        if not listed:  # a misspelt entry would skip the check for ever
            raise CannotTell(f"git has no file at '{entry}' of its `paths`, counted from the repository's root")
        links = [root / name for name in listed if os.path.islink(root / name)]
        # A change within a submodule shows as one of the submodule.
        if changed & {str(folder) for name in listed for folder in Path(name).parents} or _any_in(links, changed, root):
            return True
    return _any_in(list(_own_files(spec)), changed, root)


def _changed_files(root: Path, ref: str) -> set[str]:
    """Return what the commits since `ref` changed, and what is not committed. A renamed file has both its names."""
    commit = git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    if commit is None:
        raise CannotTell(f"this clone has no commit '{ref}'")
    options = ["-z", "--no-renames", "--ignore-submodules=none"]
    committed = _names(root, "diff-tree", "-r", "--name-only", *options, commit, "HEAD", "--")
    edited = _names(root, "--no-optional-locks", "status", "--porcelain", "--untracked-files=all", *options)
    return {*committed, *(entry[3:] for entry in edited)}


def _names(root: Path, *arguments: str) -> list[str]:
    listed = git(root, *arguments)
    if listed is None:
        raise CannotTell("git cannot list the changed files")
    return list(filter(None, listed.split("\0")))


def _matches(name: str, pattern: str) -> bool:
    """Whether a file is the pattern or lies in it. `*` also stands for slashes, and `**/` for no folder at all."""
    if pattern in (".", "") or f"{name}/".startswith(f"{pattern}/"):
        return True
    return fnmatchcase(f"{name}/", f"{pattern.replace('**/', '*')}/*")


def _own_files(spec: Spec) -> Iterator[Path]:
    """Yield the spec's own file, its script, and what its environment is built from."""
    if spec.path:
        yield spec.path
    for case in spec.cases if spec.is_script else ():
        if set(names_in(spec.command.words[0])) <= set(case):
            yield spec.workdir / fill(spec.command.words[0], case)
    for environment in spec.environments:
        yield from filter(None, [environment.requirements, environment.dockerfile])


def _any_in(paths: list[Path], changed: set[str], root: Path) -> bool:
    """Whether one of these paths has changed, or what it links to."""
    places = {place for path in paths for place in (path.parent.resolve() / path.name, Path(os.path.realpath(path)))}
    names = [place.relative_to(root) for place in places if place.is_relative_to(root)]
    return any(name.is_relative_to(other) or Path(other).is_relative_to(name) for name in names for other in changed)
