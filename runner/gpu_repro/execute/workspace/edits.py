"""Try a change to the source, in one run's own copy of the project."""

from collections.abc import Iterable
from pathlib import Path

from gpu_repro.notebook.cells import is_notebook
from gpu_repro.probe.protocol.settings import Edit


def apply_edits(project: Path, edits: Iterable[Edit]) -> None:
    """Make each edit in its file. A notebook's edits are left to its runner, as the file is JSON."""
    for edit in sorted(edits, reverse=True):  # from the end, so that offsets stay true
        path = (project / edit.file).resolve()
        is_own = path.is_relative_to(project) and path.is_file()  # never follow a link to what is shared
        if is_own and not is_notebook(edit.file):
            source, mode = path.read_bytes(), path.stat().st_mode
            path.unlink()  # it may be read-only
            path.write_bytes(edit.applied_to(source))
            path.chmod(mode)
