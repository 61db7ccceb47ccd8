"""Apply a diff to the user's files: to all of them, or to none.

`git apply` works on copies in an empty folder. So it needs no repository, and no setting of git's changes the bytes.
"""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from gpu_repro.errors import UserError
from gpu_repro.util.text import some

CHECK_AGAIN = "Nothing was changed. Run the check again to get a new patch."


def apply_patch(diff: bytes, project: Path) -> list[Path]:
    """Patch the project's files, and return those that changed. Raises UserError, and has then changed nothing."""
    try:
        with tempfile.TemporaryDirectory(prefix="gpu-repro-fix-") as name:
            copies = Path(name).resolve()
            files = {name: _file_in(project, name) for name in _names_in(diff, copies)}
            if len(set(files.values())) < len(files):
                raise UserError("The patch changes one file under two names.", "Make the change by hand.")
            for name, path in files.items():
                (copies / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copies / name)
            _apply_to_copies(diff, copies, list(files))
            _replace_all({path: (copies / name).read_bytes() for name, path in files.items()})
    except OSError as error:
        raise UserError(
            f"Cannot apply the patch: {error.strerror}: {error.filename}.",
            "Nothing was changed. Check that the files, their folders and TMPDIR can be written to.",
        ) from None
    return list(files.values())


def _git_apply(diff: bytes, folder: Path, *options: str) -> subprocess.CompletedProcess[bytes]:
    if shutil.which("git") is None:
        raise UserError("`gpu-repro fix` needs git, which is not on PATH.", "Install it, or use `patch -p1`.")
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env |= {"GIT_DIR": os.devnull, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "LC_ALL": "C"}
    command = ["git", "-c", f"core.attributesFile={os.devnull}", "apply", "--whitespace=nowarn", *options]
    return subprocess.run(command, input=diff, cwd=folder, env=env, capture_output=True, check=False)


def _names_in(diff: bytes, folder: Path) -> list[str]:
    """The files that a diff edits. It may not create, delete or rename any."""
    listed = _git_apply(diff, folder, "--numstat", "-z")
    if listed.returncode != 0 or not listed.stdout or _git_apply(diff, folder, "--summary").stdout:
        raise UserError("The patch is damaged: it is not a diff that only edits files.", CHECK_AGAIN)
    return [os.fsdecode(entry.split(b"\t", 2)[-1]) for entry in listed.stdout.split(b"\0") if entry]


def _file_in(project: Path, name: str) -> Path:
    """The file that a name in the diff stands for, after any links."""
    root, path = Path(os.path.realpath(project)), Path(os.path.realpath(project / name))
    is_inside = not os.path.isabs(name) and ".." not in Path(name).parts and path.is_relative_to(root)
    if not is_inside or ".git" in path.relative_to(root).parts:
        raise UserError(
            f"The patch changes {name}, which is outside the project in {root}.",
            "Nothing was changed. Make the change by hand if you want it.",
        )
    if not path.is_file():
        raise UserError(
            f"The patch changes {name}, which is not in {root}.",
            "Nothing was changed. Run this in the project's top folder, or run the check again if the file has moved.",
        )
    return path


def _apply_to_copies(diff: bytes, copies: Path, names: list[str]) -> None:
    forward = _git_apply(diff, copies, "--check", "--verbose")
    # In a file that repeats itself, an applied patch may still fit at another line.
    is_exact = forward.returncode == 0 and b"(offset " not in forward.stderr
    if not is_exact and _git_apply(diff, copies, "--check", "--reverse").returncode == 0:
        raise UserError("The patch is already applied.", "Nothing was changed. Run the check again to see its effect.")
    if _git_apply(diff, copies).returncode != 0:
        failed = [name for name in names if os.fsencode(f"error: {name}: ") in forward.stderr] or names
        raise UserError(f"The patch does not apply: those lines of {some(failed)} have changed.", CHECK_AGAIN)


def _replace_all(contents: dict[Path, bytes]) -> None:
    """Write every new file beside the old one before any is replaced, so that a full disk changes none."""
    with contextlib.ExitStack() as cleanup:
        new = {path: _write_beside(path, data, cleanup) for path, data in contents.items()}
        old = {path: _write_beside(path, path.read_bytes(), cleanup) for path in contents}
        with contextlib.ExitStack() as undo:
            for path in contents:
                new[path].replace(path)
                undo.callback(old[path].replace, path)
            undo.pop_all()


def _write_beside(path: Path, data: bytes, cleanup: contextlib.ExitStack) -> Path:
    """Write a temporary file in the folder of `path`, with its mode and, if we may, its owner."""
    descriptor, name = tempfile.mkstemp(prefix=".gpu-repro-fix-", dir=path.parent)
    cleanup.callback(Path(name).unlink, missing_ok=True)
    with open(descriptor, "wb") as file:
        file.write(data)
    status = path.stat()
    with contextlib.suppress(OSError):
        os.chown(name, status.st_uid, status.st_gid)
    shutil.copymode(path, name)
    return Path(name)
