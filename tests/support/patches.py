"""Patch small sources, and check with the real `git apply` that the diff and the edits agree."""

import subprocess
import tempfile
import textwrap
from pathlib import Path

from gpu_repro.execute.workspace.edits import apply_edits
from gpu_repro.patch.build import make_patch
from gpu_repro.probe.protocol.settings import Site

MARK = "# here"


def write_files(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)


def patched_files(files, changes):
    """Return the patch, and the files' bytes after it."""
    patch = make_patch(changes, files.get)
    with tempfile.TemporaryDirectory() as folder:
        by_git, by_edits = Path(folder, "git").resolve(), Path(folder, "edits").resolve()
        write_files(by_git, files)
        write_files(by_edits, files)
        if patch.diff:
            diff = patch.diff.encode(errors="surrogateescape")
            done = subprocess.run(["git", "apply", "-v"], input=diff, cwd=by_git, capture_output=True)
            assert done.returncode == 0 and b"(offset" not in done.stderr, done.stderr
        apply_edits(by_edits, patch.edits)
        result = {name: (by_git / name).read_bytes() for name in files}
        assert result == {name: (by_edits / name).read_bytes() for name in files}
    return patch, result


def site_in(source, name="train.py"):
    """The line that is marked, or else the last."""
    lines = source.splitlines()
    return Site(name, next((number for number, line in enumerate(lines, 1) if MARK in line), len(lines)))


def patched(source, *makers):
    """Return a script after the changes that `makers` make from its site, or None if none could be made."""
    patch, files = patched_files({"train.py": source.encode()}, [make(site_in(source)) for make in makers])
    return files["train.py"].decode() if patch.lines else None


def assert_patches(example, *makers):
    """Check an example in which `+` begins the lines that the patch adds, `-` those it removes, and ` ` the rest."""
    rows = textwrap.dedent(example).strip("\n").split("\n")
    before, after = ("".join(f"{row[1:]}\n" for row in rows if not row.startswith(sign)) for sign in "+-")
    assert before != after
    assert patched(before, *makers) == after
