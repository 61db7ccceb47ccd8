"""Run the spec's `setup`, once, and make its result the project that every run starts from."""

import contextlib
import threading

from gpu_repro.errors import UserError
from gpu_repro.execute.run_context import RESCUED_BYTES, RunContext
from gpu_repro.execute.supervise import Watch, supervise
from gpu_repro.execute.workspace.run_dirs import RunDir
from gpu_repro.execute.workspace.scratch import require_room
from gpu_repro.spec.commands import Command
from gpu_repro.util.progress import Progress


class SetupFailed(UserError):
    """The spec's `setup` timed out or exited with an error."""

    def __init__(self, how: str, log_tail: str, folder: str) -> None:
        self.summary = f"`setup` {how}"
        super().__init__(f"{self.summary}. Its log ends:\n{log_tail}", f"The whole log is {folder}/log.txt.")


def prepare(context: RunContext, progress: Progress, folder: str = "runs/setup") -> None:
    """Take a snapshot of the project, after the spec's `setup` if there is one."""
    run_dir = context.workspace.new_run_dir()
    if context.spec.setup is not None:
        _run_setup(context, context.spec.setup, run_dir, progress, folder)
    context.workspace.adopt(run_dir)


def _run_setup(context: RunContext, command: Command, run_dir: RunDir, progress: Progress, folder: str) -> None:
    """Run the command and store its log in `folder`. Raises SetupFailed unless it succeeds."""
    line = progress.begin("setup", None)
    running = context.target.launcher.start(context.launch(command, {}, run_dir))
    try:
        ending = supervise(Watch(running, run_dir.records, context.spec.timeout, line.step), threading.Event())
    except KeyboardInterrupt:
        with contextlib.suppress(OSError):
            context.store(run_dir, folder, RESCUED_BYTES)
        raise
    log_tail = context.store(run_dir, folder)
    require_room(run_dir.folder)
    line.end("done" if ending.code == 0 else "failed")
    if ending.code != 0:
        raise SetupFailed("timed out" if ending.timed_out else f"exited with {ending.code}", log_tail, folder)
