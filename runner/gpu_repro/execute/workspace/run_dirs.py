"""A check's workspace: a snapshot of the project, and a private copy of it for each run."""

import contextlib
import copy
import hashlib
import itertools
import os
import re
from dataclasses import dataclass
from pathlib import Path

from gpu_repro.errors import UserError
from gpu_repro.execute.workspace.project_copy import Tree, copy_git, copy_tree, project_root, scan
from gpu_repro.execute.workspace.scratch import remove_tree
from gpu_repro.spec.model import Spec


@dataclass(frozen=True)
class RunDir:
    """The folders and files that are private to one run."""

    folder: Path
    project: Path
    cwd: Path

    @property
    def out(self) -> Path:
        return self.folder / "out"

    @property
    def temp(self) -> Path:
        return self.folder / "tmp"

    @property
    def records(self) -> Path:
        return self.folder / "records"

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"


class Workspace:
    """Makes each run's folder in `scratch`, with a copy of the project."""

    def __init__(self, spec: Spec, scratch: Path, out: Path, keep: bool = False) -> None:
        self.keep = keep  # whether the runs' folders are to outlive the check
        self.root = project_root(spec)
        self.scratch = scratch
        self._spec = spec
        self._data = [path.parent.resolve() / path.name for path in spec.data]
        self._tree: Tree = scan(self.root, self._data, [scratch, out, out / "runs"], spec.workdir)
        self._numbers = itertools.count(1)

    def fork(self) -> "Workspace":
        """Return a workspace that starts with the same snapshot, and can adopt another without affecting this one."""
        return copy.copy(self)

    def shared_paths(self) -> list[Path]:
        """Return the data and the virtual environments, which runs share and do not copy."""
        return [self.root / name for name in self._tree.shared] + self._data

    def files(self) -> tuple[str, ...]:
        """Return the files that each run gets a copy of, relative to the project."""
        return self._tree.files

    def source_of(self, name: str) -> Path:
        """Return the path from which runs get their copy of that file."""
        return self._tree.root / name

    def new_run_dir(self, name: str | None = None) -> RunDir:
        """Make a folder for one run, with a fresh copy of the project. `name` is that of a run that has ended."""
        folder = self.scratch / (name or str(next(self._numbers)))  # short, as socket paths under TMPDIR have a limit
        if folder.exists():
            self._move_aside(folder)
        project = folder / "p" / (self.root.name or "project")
        run_dir = RunDir(folder, project, project / self._spec.workdir.relative_to(self.root))
        try:
            copy_tree(self._tree, project)
            copy_git(self.root, project)
            for path in (run_dir.out, run_dir.temp, run_dir.records):
                path.mkdir()
        except OSError:  # on a full disk, the next try needs the room
            remove_tree(folder)
            raise
        for path in self._data:  # so that ../data still leads there
            link = Path(os.path.normpath(project / os.path.relpath(path, self.root)))
            if link.is_relative_to(folder / "p") and not os.path.lexists(link) and path.exists():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(path)
        return run_dir

    def _move_aside(self, kept: Path) -> None:
        moved = kept.rename(self.scratch / str(next(self._numbers)))
        for link in self.scratch.glob("runs/*/*"):
            if link.readlink() == kept:
                link.unlink()
                link.symlink_to(moved)

    def link(self, run_dir: RunDir, name: str) -> None:
        """Make a kept folder easy to find, under the name that the run has in the results."""
        path = self.scratch / name
        with contextlib.suppress(OSError):  # the folder is still there, under its number
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(run_dir.folder)

    def adopt(self, run_dir: RunDir) -> None:
        """Make this folder's copy, in which `setup` has run, the snapshot that later runs start from."""
        inside = [path for path in self._data if path.is_relative_to(self.root)]
        data = [run_dir.project / path.relative_to(self.root) for path in inside]
        self._tree = scan(run_dir.project, data, [], run_dir.cwd)
        self._data = [path for path in self._data if path not in inside] + [path.resolve() for path in data]

    def redirect(self, text: str, run_dir: RunDir) -> str:
        """Turn absolute paths into the project into paths into the run's copy."""
        if self.root == self.root.parent:
            return text
        # Paths into shared data stay as they are. "(?!)" matches nothing.
        kept = "|".join(re.escape(f"/{name}") + r"(?![\w.-])" for name in self._tree.shared) or "(?!)"
        pattern = rf"(?<![\w./-]){re.escape(str(self.root))}(?!{kept})(?![\w.-])"
        if run_dir.folder.is_relative_to(self.root):
            pattern = rf"(?!{re.escape(str(self.scratch))}){pattern}"
        return re.sub(pattern, lambda _: str(run_dir.project), text)

    def data_state(self) -> dict[Path, bytes]:
        """Return a digest for each path under the spec's `data`, to tell later whether it has changed."""
        for path in self._data:
            if not path.exists():
                advice = "Paths under `data` are relative to `workdir`. `setup` may create them."
                raise UserError(f"The data path {path} does not exist.", advice)
        return {path: _metadata_digest(path) for path in self._data}


def _metadata_digest(path: Path) -> bytes:
    """Hash the names, sizes and modification times of the files at or under a path."""
    digest = hashlib.sha256()
    walk = os.walk(path) if path.is_dir() else [(str(path.parent), [], [path.name])]
    for folder, folders, names in walk:
        folders[:] = sorted(name for name in folders if name != "__pycache__")
        for name in sorted(names):
            with contextlib.suppress(OSError):
                status = os.stat(os.path.join(folder, name))
                digest.update(ascii((folder, name, status.st_size, status.st_mtime_ns)).encode())
    return digest.digest()
