"""Make a copy of the project as it was at the commit that --against names. The checkout is only read."""

import contextlib
import fnmatch
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from gpu_repro.errors import UserError, closest
from gpu_repro.execute.backends.interface import Backend, Target
from gpu_repro.execute.base_environment import base_targets
from gpu_repro.execute.run_context import RunContext
from gpu_repro.execute.setup_command import SetupFailed, prepare
from gpu_repro.execute.workspace.run_dirs import RunDir, Workspace
from gpu_repro.execute.workspace.scratch import remove_tree
from gpu_repro.plan.request import BaseCommit
from gpu_repro.plan.runs import Case
from gpu_repro.probe.protocol.settings import BaseFiles
from gpu_repro.util.git import git
from gpu_repro.util.progress import Progress
from gpu_repro.util.redaction import redacted
from gpu_repro.util.text import shorten, some

DEPENDENCIES = (
    *("*requirements*.txt", "*requirements*.in", "requirements/*", "constraints*.txt", "*.lock", "pylock*.toml"),
    *("pyproject.toml", "setup.py", "setup.cfg", "Pipfile", "environment*.y*ml", "*Dockerfile*"),
)
COMPILED = ("*.c", "*.cc", "*.cpp", "*.cu", "*.cuh", "*.h", "*.hpp", "*.pyx", "*.rs")
SOURCES = (".py", ".ipynb", ".sh")
FULL_ID = re.compile("[0-9a-f]{40,64}")
SUBMODULE = "160000"  # git's mode for one
FILES_PER_COMMAND = 500


@dataclass(frozen=True)
class BaseCheckout:
    """A workspace that holds the base commit."""

    workspace: Workspace
    files: BaseFiles
    targets: Sequence[Target]  # for each case: in the base's own environment if that could be built

    def context_for(self, head: RunContext, target: Target) -> RunContext:
        """Return what the base's runs share, for the case of `head` and on its GPUs."""
        # An installed copy that was made from the base's own files cannot hold the change.
        own = () if target.launcher is head.target.launcher else target.copied
        changed = tuple(name for name in self.files.changed if not any(map(Path(name).is_relative_to, own)))
        target = replace(target, gpus=head.target.gpus)
        return replace(head, workspace=self.workspace, target=target, base=replace(self.files, changed=changed))


class _DiffEntry(NamedTuple):
    """One line of `git diff-index --raw`. "Old" is the base commit, and "new" is the working tree."""

    path: str
    old_mode: str
    new_mode: str
    old_object: str
    new_object: str
    status: str


def prepare_base(
    ref: str, head: RunContext, progress: Progress, backend: Backend, cases: Sequence[Case], todays: Sequence[Target]
) -> tuple[BaseCommit, BaseCheckout | None]:
    """Make a copy of the project as it was at `ref`, or say why there can be none.

    `todays` has the head's target for each of the cases. Call it before `setup` has run for the head, as the base
    gets a setup of its own.
    """
    root = head.workspace.root
    if git(root, "rev-parse", "--show-toplevel") != str(root):
        return BaseCommit(ref, unusable="the project is not a git repository"), None
    commit = git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    if commit is None and FULL_ID.fullmatch(ref):  # as from a pull request whose base could not be fetched
        return BaseCommit(ref, unusable="this clone does not have that commit; fetch it"), None
    if commit is None:
        raise UserError(f"--against names '{ref}', which is no commit in this clone.", _advice_on(ref, root))
    workspace = head.workspace.fork()
    try:
        changed, added = _changed_paths(head, commit)
        run_dir = workspace.new_run_dir()
        _revert(run_dir, root, commit, changed, added)
        workspace.adopt(run_dir)
        own, why_not = _own_targets(backend, head, workspace, cases, todays)
        targets = own or todays
        if head.spec.setup is not None:
            prepare(replace(head, workspace=workspace, target=targets[0]), progress, "runs/setup-base")
    except SetupFailed as error:
        return BaseCommit(ref, commit, unusable=error.summary), None
    except UserError as error:
        return BaseCommit(ref, commit, unusable=error.cause.rstrip(".")), None
    files = BaseFiles(tuple(changed), _recent_untracked_files(head.workspace, workspace, commit))
    untested = _untested_changes(head, changed, own is not None, why_not)
    return BaseCommit(ref, commit, untested=untested), BaseCheckout(workspace, files, targets)


def _own_targets(
    backend: Backend, head: RunContext, workspace: Workspace, cases: Sequence[Case], todays: Sequence[Target]
) -> tuple[list[Target] | None, str | None]:
    """Build the base's environments, or say why that failed. It is no error: the change may be what mends them."""
    try:
        return base_targets(backend, head.spec, workspace, cases, todays), None
    except UserError as error:
        first, *log = redacted(error.cause).splitlines()
        reason = next((line for line in reversed(log) if "error" in line.lower()), first)
        return None, f"its own could not be built ({shorten(reason.strip().rstrip('.'), 200)})"


def _advice_on(ref: str, root: Path) -> str:
    """Suggest the branch or tag that a ref which does not exist may have meant."""
    names = (git(root, "for-each-ref", "--format=%(refname:short)") or "").split()
    near = next((name for name in names if name.endswith(f"/{ref}")), None) or closest(ref, names)
    return f"Did you mean '{near}'?" if near else "Check the name, or fetch it."


def _changed_paths(head: RunContext, commit: str) -> tuple[list[str], set[str]]:
    """Return the paths at which the working tree differs from `commit`, and those of them that `commit` lacks."""
    root = head.workspace.root
    # Unlike `git diff`, this never writes to the index.
    raw = git(root, "diff-index", "--raw", "-z", "--no-renames", "--ignore-submodules=untracked", commit, "--")
    if raw is None:
        raise UserError("git cannot compare the working tree with it.")
    words = raw.split("\0")
    entries = [
        _DiffEntry(path, *fields.lstrip(":").split()) for fields, path in zip(words[::2], words[1::2], strict=False)
    ]
    same = _with_same_content(root, [entry for entry in entries if entry.old_mode == entry.new_mode != SUBMODULE])
    entries = [entry for entry in entries if entry.path not in same]
    if submodules := [entry.path for entry in entries if SUBMODULE in (entry.old_mode, entry.new_mode)]:
        raise UserError(f"the change touches the submodule {submodules[0]}, which we cannot revert.")
    shared = head.workspace.shared_paths()
    paths = [entry.path for entry in entries]
    if data := [path for path in paths if any((root / path).is_relative_to(folder) for folder in shared)]:
        raise UserError(f"the change touches {data[0]}, which both sides would share as `data`.")
    # Code that was never committed is part of the change. Other such files are data that both sides need.
    untracked = (git(root, "ls-files", "-z", "--others", "--exclude-standard") or "").split("\0")
    new = set(head.workspace.files()).intersection(path for path in untracked if path.endswith(SOURCES))
    added = {entry.path for entry in entries if entry.status == "A"} | new.difference(paths)
    return sorted({*paths, *new}), added


def _with_same_content(root: Path, entries: list[_DiffEntry]) -> set[str]:
    """Return the paths whose content has not changed. `diff-index` also lists files that were only touched."""
    same = set()
    for start in range(0, len(entries), FILES_PER_COMMAND):
        batch = entries[start : start + FILES_PER_COMMAND]
        objects = (git(root, "hash-object", "--", *(entry.path for entry in batch)) or "").split()
        same |= {entry.path for entry, now in zip(batch, objects, strict=False) if entry.old_object == now}
    return same


def _revert(run_dir: RunDir, root: Path, commit: str, changed: list[str], added: set[str]) -> None:
    """Put the changed paths in a copy of the project back to what they were at `commit`."""
    for path in (run_dir.project / name for name in changed):
        if not path.parent.resolve().is_relative_to(run_dir.project):  # a link may lead out of the copy
            continue
        if path.is_dir() and not path.is_symlink():
            remove_tree(path)
        else:
            path.unlink(missing_ok=True)
    for folder in sorted({folder for name in added for folder in Path(name).parents[:-1]}, reverse=True):
        if (run_dir.project / folder).is_dir() and not any((run_dir.project / folder).iterdir()):
            (run_dir.project / folder).rmdir()  # Python would import it as an empty package
    kept = b"".join(os.fsencode(name) + b"\0" for name in changed if name not in added)
    env = os.environ | {"GIT_INDEX_FILE": str(run_dir.folder / "index")}
    for words in (["read-tree", commit], ["checkout-index", "-f", "-z", "--stdin", f"--prefix={run_dir.project}/"]):
        done = subprocess.run(["git", "-C", str(root), *words], input=kept, env=env, capture_output=True, check=False)
        if done.returncode:
            raise UserError(f"git cannot check it out: {shorten(done.stderr.decode(errors='replace').strip(), 200)}")


def _recent_untracked_files(head: Workspace, base: Workspace, commit: str) -> tuple[str, ...]:
    """Return the untracked files that are newer than the base commit, and that both sides have.

    The new code may have made them, as with a cache of features. Those that the base's `setup` wrote are its own.
    """
    committed = int(git(head.root, "log", "-1", "--no-show-signature", "--format=%ct", commit, "--") or 0)
    tracked = (git(head.root, "ls-files", "-z", "--recurse-submodules") or "").split("\0")
    recent = []
    for name in set(head.files()).difference(tracked):
        with contextlib.suppress(OSError):
            if committed <= head.source_of(name).stat().st_mtime == base.source_of(name).stat().st_mtime:
                recent.append(name)
    return tuple(recent)


def _untested_changes(head: RunContext, changed: list[str], has_own: bool, why_not: str | None) -> tuple[str, ...]:
    """Name the changes that the base's runs get too: those to dependencies, to compiled code and to the spec.

    `has_own` says that the base has its own environment, and `why_not` why an attempt to build that failed.
    """

    def matching(*patterns: str) -> list[str]:
        return [n for n in changed if any(fnmatch.fnmatchcase(f"/{n}", f"*/{pattern}") for pattern in patterns)]

    spec, reasons = head.spec, []
    named = {path.name for e in spec.environments for path in (e.requirements, e.dockerfile) if path}
    if why_not:
        reasons.append(f"any change to the environment, as the base ran in today's: {why_not}")
    elif not (has_own and named) and (names := matching(*DEPENDENCIES, *named)):
        reasons.append(f"the change to {some(names)}, as the base ran in today's environment")
    if spec.setup is None and (names := matching(*COMPILED)):
        reasons.append(f"the change to {some(names)}, unless the script compiles it as it runs")
    if spec.path and (names := [name for name in changed if head.workspace.root / name == spec.path.resolve()]):
        part = " outside `environment`" if has_own else ""
        reasons.append(f"the change to {names[0]}{part}, as both sides ran under the new one")
    return tuple(reasons)
