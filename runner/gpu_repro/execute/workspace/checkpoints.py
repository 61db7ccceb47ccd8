"""Start a run from the files that another one copied at a checkpoint."""

import os
import shutil
from pathlib import Path

from gpu_repro.execute.workspace.run_dirs import RunDir, Workspace
from gpu_repro.execute.workspace.scratch import remove_tree
from gpu_repro.plan.runs import Case
from gpu_repro.probe.protocol.resume import Resumption


def folder_for(case: Case, run_dir: RunDir) -> str:
    """Name the folder into which a run copies. The probe adds the step."""
    return f"checkpoints-{case.number}/{run_dir.folder.name}"


def restored(workspace: Workspace, resume: Resumption) -> RunDir:
    """Make a run folder with the copied files, at the path of the run that wrote them: checkpoints hold paths."""
    copy = workspace.scratch / resume.copy
    run_dir = workspace.new_run_dir(copy.name.partition("-")[0])
    for parent, folders, names in os.walk(copy):
        for path in (Path(parent, name) for name in (*folders, *names)):
            target = run_dir.folder / path.relative_to(copy)
            if path.is_dir() and not path.is_symlink():
                target.mkdir(exist_ok=True)
            else:
                target.unlink(missing_ok=True)
                shutil.copy2(path, target, follow_symlinks=False)
    return run_dir


def remove_copies(workspace: Workspace, case: Case) -> None:
    if not workspace.keep:
        remove_tree(workspace.scratch / f"checkpoints-{case.number}")
