"""Turn a spec's `script`, which is a Python file or a notebook, into a command."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace

from gpu_repro.execute.backends.interface import NOTEBOOK, Launch
from gpu_repro.execute.workspace.run_dirs import RunDir
from gpu_repro.notebook import EDITS_VARIABLE
from gpu_repro.notebook.cells import BadNotebook, Notebook, is_notebook, read_cells
from gpu_repro.probe.protocol.settings import Edit


def as_script(launch: Launch, python: str, edits: Sequence[Edit]) -> Launch:
    """Put the interpreter in front of a script, and our runner in front of a notebook."""
    if not is_notebook(launch.argv[0]):
        return replace(launch, argv=(python, *launch.argv))
    own_edits = [(edit.offset, edit.text, edit.length) for edit in edits if is_notebook(edit.file)]
    env = {**launch.env, EDITS_VARIABLE: json.dumps(own_edits)}
    return replace(launch, argv=(python, str(NOTEBOOK / "launch.py"), *launch.argv), env=env)


def notebook_in(run_dir: RunDir, script: str) -> Notebook | None:
    """Read the script's cells if it is a notebook, and name it as findings will."""
    if not is_notebook(script):
        return None
    path = run_dir.cwd / script
    try:
        cells = read_cells(str(path))
    except BadNotebook:  # the run will say so
        return None
    name = os.path.relpath(path, run_dir.project) if path.is_relative_to(run_dir.project) else str(path)
    return Notebook(name, cells) if cells else None
