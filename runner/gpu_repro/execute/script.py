"""How a spec's `script` is started."""

import os
from dataclasses import replace

from gpu_repro.execute.backends.interface import NOTEBOOK, Launch
from gpu_repro.execute.workspace.run_dirs import RunDir
from gpu_repro.notebook.cells import BadNotebook, Notebook, is_notebook, read_cells


def as_script(launch: Launch, python: str) -> Launch:
    helper = [str(NOTEBOOK / "launch.py")] if is_notebook(launch.argv[0]) else []
    return replace(launch, argv=(python, *helper, *launch.argv))


def notebook_in(run_dir: RunDir, script: str) -> Notebook | None:
    """Under the name that findings give it."""
    path = run_dir.cwd / script
    try:
        cells = read_cells(str(path)) if is_notebook(script) else None
    except BadNotebook:  # the run will say so
        return None
    name = os.path.relpath(path, run_dir.project) if path.is_relative_to(run_dir.project) else str(path)
    return Notebook(name, cells) if cells else None
