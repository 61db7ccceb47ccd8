"""List what belongs to the project, and make private copies of it."""

import contextlib
import fcntl
import os
import shlex
import shutil
import stat
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from gpu_repro.errors import UserError
from gpu_repro.spec.model import Spec
from gpu_repro.util.git import git

MAX_BYTES = 2 << 30
MAX_FILES = 250_000
RESULTS_MARKER = ".gpu-repro-results"

LEFT_OUT = {".git", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"}
ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")
FICLONE = 0x40049409  # the ioctl that makes a reflink


def project_root(spec: Spec) -> Path:
    """Return the root of the git repository, or else the smallest folder that holds the spec and `workdir`."""
    folders = [spec.workdir, *([spec.path.parent.resolve()] if spec.path else [])]
    if spec.is_script and not os.path.isabs(spec.command.words[0]):
        folders.append(Path(os.path.normpath(spec.workdir / spec.command.words[0])).parent)
    return project_around(Path(os.path.commonpath(folders)))


def project_around(folder: Path) -> Path:
    """Return the root of the git repository that tracks a folder, or else the folder."""
    top = git(folder, "rev-parse", "--show-toplevel")
    if top is None or Path(top) == Path.home() or git(folder, "check-ignore", ".") is not None:
        return folder
    return Path(top).resolve()


@dataclass(frozen=True)
class Tree:
    """The contents of a project, by path relative to its root."""

    root: Path
    folders: tuple[str, ...]
    files: tuple[str, ...]
    links: tuple[str, ...]
    shared: tuple[str, ...]  # data and virtual environments, which copies link to


def scan(root: Path, data: Collection[Path], skip: Collection[Path], workdir: Path) -> Tree:
    """List a project's contents, without caches and earlier results. Raises UserError if it is too large to copy."""
    folders, files, links, shared = [], [], [], []
    sizes: Counter[str] = Counter()  # by entry for `data`, with each file also counting its share of MAX_FILES
    total, inside = 0, os.path.join(workdir, "")
    start = len(os.path.join(root, ""))
    data_paths, skipped = set(map(str, data)), set(map(str, skip))
    pending = [str(root)]
    while pending:
        for entry in _sorted_entries(pending.pop()):
            name = entry.path[start:]
            if entry.name in LEFT_OUT or entry.path in skipped:
                continue
            if entry.path in data_paths:
                shared.append(name)
            elif entry.is_symlink():
                links.append(name)
            elif entry.is_dir():
                if any(os.path.exists(f"{entry.path}/{marker}") for marker in ENVIRONMENT_MARKERS):
                    shared.append(name)
                elif not os.path.exists(f"{entry.path}/{RESULTS_MARKER}") or workdir.is_relative_to(entry.path):
                    folders.append(name)
                    pending.append(entry.path)
            elif entry.is_file():
                files.append(name)
                size = entry.stat().st_size
                total += size
                sizes[_data_entry_for(entry.path, inside)] += size + MAX_BYTES // MAX_FILES
                if total > MAX_BYTES or len(files) > MAX_FILES:
                    raise _too_large(root, sizes.most_common(1)[0][0])
    return Tree(root, tuple(folders), tuple(files), tuple(links), tuple(shared))


def _sorted_entries(folder: str) -> Iterator[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            yield from sorted(entries, key=lambda entry: entry.name)
    except PermissionError:
        return  # the script could not read it either


def _data_entry_for(path: str, workdir: str) -> str:
    """Return the entry for the spec's `data` that would cover this path. `workdir` ends in a slash."""
    if path.startswith(workdir):
        return path[len(workdir) :].partition(os.sep)[0]
    parts = os.path.relpath(path, workdir).split(os.sep)
    return os.path.join(*parts[: parts.count("..") + 1])


def _too_large(root: Path, largest: str) -> UserError:
    """Return the error for a project that is too large, with the entry for `data` that would help most."""
    return UserError(
        f"{root} is too large to copy for each run (over {MAX_BYTES >> 30} GiB or {MAX_FILES:,} files).",
        f"Share its largest part instead: add `data: [{largest}]` to the spec, or pass --data {shlex.quote(largest)}",
    )


def copy_tree(tree: Tree, target: Path) -> None:
    """Copy a project to `target`, and link to what is shared. Files that cannot be read are left out."""
    target.mkdir(parents=True)
    for name in tree.folders:
        (target / name).mkdir()
    reflinks = True
    for name in tree.files:
        with contextlib.suppress(PermissionError, FileNotFoundError):
            reflinks = _copy_file(f"{tree.root}/{name}", f"{target}/{name}", reflinks)
    for name in tree.links:
        os.symlink(_link_target(tree.root, name, target), target / name)
    for name in tree.shared:
        os.symlink(os.path.realpath(tree.root / name), target / name)


def _copy_file(source: str, copy: str, reflink: bool) -> bool:
    """Copy a file with its mode and times, and return whether a reflink did it.

    This makes fewer system calls than `shutil.copy2`.
    """
    with open(source, "rb", buffering=0) as reader, open(copy, "xb") as writer:
        status = os.fstat(reader.fileno())
        if reflink:
            try:
                fcntl.ioctl(writer.fileno(), FICLONE, reader.fileno())
            except OSError:
                reflink = False
        if not reflink:
            shutil.copyfileobj(reader, writer)
            writer.flush()
        os.chmod(writer.fileno(), stat.S_IMODE(status.st_mode))
        os.utime(writer.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
    return reflink


def _link_target(root: Path, name: str, copy: Path) -> Path:
    """Return where a symlink's copy should point: into the copy if the original points into the project."""
    target = Path(os.path.normpath((root / name).parent / os.readlink(root / name)))
    return copy / target.relative_to(root) if target.is_relative_to(root) else target


def git_objects(root: Path) -> list[Path]:
    """Return the folder of git objects that the copies borrow from, if there is one."""
    common = git(root, "rev-parse", "--git-common-dir") if (root / ".git").exists() else None
    return [] if common is None else [(root / common / "objects").resolve()]


def copy_git(root: Path, target: Path) -> None:
    """Let `git rev-parse` and `git describe` work in a copy. The config stays out: it may hold a token."""
    own, common = (git(root, "rev-parse", option) for option in ("--git-dir", "--git-common-dir"))
    if own is None or common is None or not (root / ".git").exists():
        return
    folder = target / ".git"
    (folder / "objects" / "info").mkdir(parents=True)
    (folder / "objects" / "info" / "alternates").write_bytes(os.fsencode(f"{git_objects(root)[0]}\n"))
    shutil.copytree(root / common / "refs", folder / "refs")
    for base, name in ((own, "HEAD"), (own, "index"), (common, "packed-refs"), (common, "shallow")):
        if (root / base / name).is_file():
            shutil.copy2(root / base / name, folder / name)
