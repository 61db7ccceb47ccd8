"""How a spec's `script` is started."""

import os
from dataclasses import replace

from gpu_repro.execute.backend import PROBE, Launch
from gpu_repro.execute.workspace import View
from gpu_repro.probe.notebook.cells import BadNotebook, Notebook, is_notebook, read_cells


def as_script(launch: Launch, python: str) -> Launch:
    helper = [str(PROBE / "notebook" / "launch.py")] if is_notebook(launch.argv[0]) else []
    return replace(launch, argv=(python, *helper, *launch.argv))


def notebook_in(view: View, script: str) -> Notebook | None:
    """Under the name that findings give it."""
    path = view.cwd / script
    try:
        cells = read_cells(str(path)) if is_notebook(script) else None
    except BadNotebook:  # the run will say so
        return None
    name = os.path.relpath(path, view.project) if path.is_relative_to(view.project) else str(path)
    return Notebook(name, cells) if cells else None
