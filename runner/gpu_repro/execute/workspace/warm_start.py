"""Keep the files that a case's first run made before its first step, for a run that is to find them in the project."""

import contextlib
import os
import shutil
from pathlib import Path

from gpu_repro.execute.workspace.run_dirs import RunDir, Workspace
from gpu_repro.plan.runs import Case
from gpu_repro.recording.cached_files import caches_made, first_step_time
from gpu_repro.recording.run_folder import Recording


def keep(workspace: Workspace, recording: Recording, run_dir: RunDir, started: float) -> None:
    """Link to a finished run's early files, if it is the first of the required mode and has made a cache."""
    run, folder = recording.run, _folder(workspace, recording.run.case)
    is_first = run.mode == recording.request.spec.require and recording.ok and not run.base and not folder.exists()
    if not is_first or all(made.outside for made in caches_made(recording)):
        return
    first_step = first_step_time(recording)
    # All of them, as a script may look for one file of its cache and then read several.
    for parent, _, names in os.walk(run_dir.project):
        for path in (Path(parent, name) for name in names):
            with contextlib.suppress(OSError):
                if started <= path.lstat().st_mtime <= first_step:
                    link = folder / path.relative_to(run_dir.project)
                    link.parent.mkdir(parents=True, exist_ok=True)
                    os.link(path, link, follow_symlinks=False)


def restore(workspace: Workspace, case: Case, run_dir: RunDir) -> None:
    """Copy the kept files into a run's copy of the project."""
    folder = _folder(workspace, case)
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            target = run_dir.project / path.relative_to(folder)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            shutil.copy2(path, target, follow_symlinks=False)


def _folder(workspace: Workspace, case: Case) -> Path:
    return workspace.scratch / f"warm-{case.number}"
