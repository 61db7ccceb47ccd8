"""Carry out runs, one at a time, and store what each leaves."""

import math
import os
import re
import shutil
import socket
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from gpu_repro.errors import UserError
from gpu_repro.execute.backend import PROBE, PROJECT_MOUNT, Backend, Launch
from gpu_repro.execute.collect import Collector
from gpu_repro.execute.edits import apply_inserts
from gpu_repro.execute.script import as_script
from gpu_repro.execute.secrets import Redactor, forwarded
from gpu_repro.execute.supervise import Ending, supervise
from gpu_repro.execute.workspace import View, Workspace, remove_tree
from gpu_repro.plan import Run
from gpu_repro.probe.settings import VARIABLE, Settings
from gpu_repro.progress import Progress
from gpu_repro.records import read_processes
from gpu_repro.results import Result
from gpu_repro.spec.commands import Command
from gpu_repro.spec.model import Spec
from gpu_repro.spec.placeholders import fill, names_in

TAIL_BYTES, TAIL_LINES = 16_384, 30


class Runner:
    def __init__(
        self,
        spec: Spec,
        workspace: Workspace,
        backend: Backend,
        gpus: tuple[str, ...] | None,
        out: Path,
        progress: Progress,
    ) -> None:
        self._spec = spec
        self._workspace = workspace
        self._backend = backend
        self._gpus = gpus
        self._out = out
        self._progress = progress
        self._redactor = Redactor(spec.secrets)
        self._count = 0
        self._first_run_started: float | None = None
        self._last_run_ended = 0.0

    def move_to(self, backend: Backend, gpus: tuple[str, ...] | None) -> None:
        """For a case that has an environment of its own."""
        self._backend, self._gpus = backend, gpus

    def prepare(self) -> None:
        """Run `setup`, if there is one. Either way, later runs start from one snapshot of the project."""
        view = self._workspace.new_view()
        if self._spec.setup is not None:
            self._progress.begin("setup", None)
            launch = self._launch(self._spec.setup, {}, view)
            ending = supervise(self._backend.start(launch), view.records, self._spec.timeout, self._progress.step)
            tail = self._store(view, "runs/setup")
            self._progress.end("done" if ending.exit_code == 0 else "failed")
            if ending.exit_code != 0:
                how = "timed out" if ending.timed_out else f"exited with {ending.exit_code}"
                raise UserError(f"`setup` {how}. Its log ends:\n{tail}", "The whole log is runs/setup/log.txt.")
        self._workspace.adopt(view)

    def run(self, run: Run) -> Result:
        self._count += 1
        name = re.sub(r"[^a-z0-9]+", "-", f"{run.mode} seed {run.seed} {run.purpose}".lower())[:70].strip("-")
        folder = f"runs/case-{run.case.number}/{self._count:03d}-{name}"
        case = f"{run.case.name}: " if run.case.values else ""
        self._progress.begin(f"{case}{run.mode}, seed {run.seed}, {run.purpose}", run.steps)
        view = self._workspace.new_view()
        try:
            apply_inserts(view.project, run.changes.inserts)
            result = self._execute(run, view, folder)
        finally:
            remove_tree(view.folder)
        failed = result.timed_out or (result.exit_code and not result.stopped)
        self._progress.end(f"{'failed after ' if failed else ''}{result.step_count} steps")
        return result

    def _execute(self, run: Run, view: View, folder: str) -> Result:
        values = {**run.case.values, "seed": str(run.seed), "out": str(view.out)}
        collector = Collector(self._spec, self._workspace, view, values)
        launch = self._launch(self._spec.command, values, view)
        if self._spec.is_script:
            launch = as_script(launch, self._backend.python())
        started = self._next_second()
        env = {**launch.env, **run.changes.variables, **self._probe_variables(run, view, started)}
        running = self._backend.start(replace(launch, env=env, python_path=PROBE / "boot"))
        try:
            ending = supervise(running, view.records, self._spec.timeout, self._progress.step)
        finally:  # an interrupted run keeps its log too
            self._last_run_ended = time.time()
            tail = self._store(view, folder)
        result = Result(
            run=run,
            folder=folder,
            exit_code=ending.exit_code,
            timed_out=ending.timed_out,
            seconds=self._last_run_ended - started,
            log_tail=tail,
            processes=tuple(p for p in read_processes(self._out / folder) if _in_time(p.started, ending)),
            readings={},
        )
        return collector.complete(result)

    def _next_second(self) -> float:
        """Two runs must not share a second of the clock, or a seed taken from it would pass."""
        time.sleep(max(math.floor(self._last_run_ended) + 1 - time.time(), 0))
        return time.time()

    def _launch(self, command: Command, values: Mapping[str, str], view: View) -> Launch:
        def filled(text: str) -> str:
            return self._workspace.redirect(fill(text, values), view)

        port = _free_port()
        env = {
            "PYTHONUNBUFFERED": "1",  # so that a printed metric can be tied to its step
            "TMPDIR": str(view.temp),
            "TORCHINDUCTOR_CACHE_DIR": str(view.temp / "inductor"),
            "TRITON_CACHE_DIR": str(view.temp / "triton"),
            "MASTER_PORT": port,
            "PET_MASTER_PORT": port,  # torchrun's name for it
        }
        if "PYTHONPYCACHEPREFIX" not in os.environ:  # an editable install imports from the checkout
            env["PYTHONDONTWRITEBYTECODE"] = "1"
        env |= forwarded(self._spec.secrets)
        # Setup has no placeholders to fill, and leaves alone the variables that have some.
        for name, value in (*self._spec.env.items(), *command.env):
            if values or not names_in(value):
                env[name] = filled(value)
        argv = tuple(self._workspace.redirect(word, view) for word in command.argv(values))
        view.log.touch()
        return Launch(argv, view.cwd, env, None, view.log, self._gpus, view.project)

    def _probe_variables(self, run: Run, view: View, started: float) -> dict[str, str]:
        self._first_run_started = self._first_run_started or started
        settings = Settings(
            records=str(view.records),
            log=str(view.log),
            roots=[str(view.project), str(self._workspace.root), PROJECT_MOUNT],
            scratch=str(self._workspace.scratch),
            check_started=self._first_run_started,
            run_started=started - 0.02,  # files are stamped by a clock that lags a little
            seed=run.seed,
            seeding=self._spec.seeding,
            steps=run.steps,
            changes=run.changes,
        )
        path = str(view.folder / "probe.json")
        settings.save(path)
        return {VARIABLE: path, "GPU_REPRO_SEED": str(run.seed)}

    def _store(self, view: View, folder: str) -> str:
        """Copy the log and the records to the output folder. Returns the end of the log."""
        target = self._out / folder
        target.mkdir(parents=True, exist_ok=True)
        for path in (view.log, *view.records.glob("*.jsonl")):
            self._redactor.copy(path, target / path.name)
        for path in view.records.glob("*.bin"):
            shutil.move(path, target / path.name)
        with (target / view.log.name).open("rb") as log:
            log.seek(max(os.fstat(log.fileno()).st_size - TAIL_BYTES, 0))
            text = log.read().decode(errors="replace").replace(f"{view.project}/", "")
        lines = [line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n")]
        return "\n".join(lines[-TAIL_LINES - 1 :]).strip("\n")


def _in_time(started: float, ending: Ending) -> bool:
    """A program that a shell script starts after we stopped the training gets as far as chance lets it."""
    return ending.first_stop is None or started <= ending.first_stop + 0.02


def _free_port() -> str:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return str(listener.getsockname()[1])
