"""One run from its private view to its stored result."""

import contextlib
import os
import re
import shutil
import socket
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from gpu_repro.execute.backends.interface import PROBE, PROJECT_MOUNT, Launch, Launcher
from gpu_repro.execute.collect import Collector
from gpu_repro.execute.script import as_script
from gpu_repro.execute.secrets import Redactor, forwarded
from gpu_repro.execute.supervise import Ending, Watch
from gpu_repro.execute.workspace.edits import apply_inserts
from gpu_repro.execute.workspace.run_dirs import RunDir, Workspace
from gpu_repro.execute.workspace.scratch import remove_tree, require_room
from gpu_repro.plan.runs import Run
from gpu_repro.probe.protocol.settings import SEED_VARIABLE, VARIABLE, Settings
from gpu_repro.probe.sources.switches import STRICT
from gpu_repro.recording.process_record import read_processes
from gpu_repro.recording.run_folder import Recording
from gpu_repro.spec.commands import Command
from gpu_repro.spec.model import Spec
from gpu_repro.spec.placeholders import fill, names_in
from gpu_repro.util.progress import Progress

TAIL_BYTES, TAIL_LINES = 16_384, 30
RESCUED_BYTES = 16 << 20  # of a log, when there is no time or no room for all of it
STORED = re.compile(r"log\.txt|\d+-\d+\.(jsonl|bin)")


@dataclass(frozen=True)
class RunContext:
    """All that the runs of one project on one card have in common."""

    spec: Spec
    workspace: Workspace
    backend: Launcher
    gpus: tuple[str, ...] | None
    out: Path
    changed: tuple[str, ...] | None = None  # for the base commit, the files that the change touches
    recent: tuple[str, ...] = ()  # and those that it may have made

    def launch(self, command: Command, values: Mapping[str, str], run_dir: RunDir) -> Launch:
        def filled(text: str) -> str:
            return self.workspace.redirect(fill(text, values), run_dir)

        port = _free_port()
        env = {
            "PYTHONUNBUFFERED": "1",  # so that a printed metric can be tied to its step
            "TMPDIR": str(run_dir.temp),
            "TORCHINDUCTOR_CACHE_DIR": str(run_dir.temp / "inductor"),
            "TRITON_CACHE_DIR": str(run_dir.temp / "triton"),
            "MASTER_PORT": port,
            "PET_MASTER_PORT": port,  # torchrun's name for it
        }
        if "PYTHONPYCACHEPREFIX" not in os.environ:  # an editable install imports from the checkout
            env["PYTHONDONTWRITEBYTECODE"] = "1"
        env |= forwarded(self.spec.secrets)
        # Setup has no placeholders to fill, and leaves alone the variables that have some.
        for name, value in (*self.spec.env.items(), *command.env):
            if values or not names_in(value):
                env[name] = filled(value)
        argv = tuple(self.workspace.redirect(word, run_dir) for word in command.argv(values))
        run_dir.log.touch()
        return Launch(argv, run_dir.cwd, env, None, run_dir.log, self.gpus, run_dir.project)

    def store(self, run_dir: RunDir, folder: str, log_bytes: int | None = None) -> str:
        """Copy the log and the records to the output folder. Returns the end of the log."""
        target, redactor = self.out / folder, Redactor(self.spec.secrets)
        target.mkdir(parents=True, exist_ok=True)
        try:
            redactor.copy(run_dir.log, target / run_dir.log.name, log_bytes)
            for path in run_dir.records.glob("*.jsonl"):
                redactor.copy_record(path, target / path.name)
            for path in run_dir.records.glob("*.bin"):
                shutil.move(path, target / path.name)
        except OSError:  # on a full disk, the report needs the room
            self.forget(folder)
            raise
        with (target / run_dir.log.name).open("rb") as log:
            log.seek(max(os.fstat(log.fileno()).st_size - TAIL_BYTES, 0))
            text = log.read().decode(errors="replace").replace(f"{run_dir.project}/", "")
        lines = [line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n")]
        return "\n".join(lines[-TAIL_LINES - 1 :]).strip("\n")

    def forget(self, folder: str) -> None:
        """Take back what `store` put there, and nothing else."""
        with contextlib.suppress(OSError):
            for path in (self.out / folder).iterdir():
                if STORED.fullmatch(path.name):
                    path.unlink()
            (self.out / folder).rmdir()


class ActiveRun:
    def __init__(self, context: RunContext, run: Run, number: int, progress: Progress) -> None:
        self._context = context
        self._run = run
        name = re.sub(r"[^a-z0-9]+", "-", f"{run.mode} seed {run.seed} {run.purpose}".lower())[:70].strip("-")
        self._folder = f"runs/case-{run.case.number}/{number:03d}-{name}"
        self.run_dir = context.workspace.new_run_dir()
        apply_inserts(self.run_dir.project, run.changes.inserts)
        self._values = {**run.case.values, "seed": str(run.seed), "out": str(self.run_dir.out)}
        self._collector = Collector(context.spec, context.workspace, self.run_dir, self._values)
        case = f"{run.case.name}: " if run.case.values else ""
        self._line = progress.begin(f"{case}{run.mode}, seed {run.seed}, {run.purpose}", run.steps)
        self._started = 0.0

    def start(self, check_started: float, company: int = 0, leader: Path | None = None) -> Watch:
        context, run, run_dir = self._context, self._run, self.run_dir
        launch = context.launch(context.spec.command, self._values, run_dir)
        if context.spec.is_script:
            launch = as_script(launch, context.backend.python())
        self._started, cache = time.time(), context.backend.cache()
        replaces = context.spec.replacements and STRICT in run.changes.flags  # in follow-up runs too
        settings = Settings(
            records=str(run_dir.records),
            log=str(run_dir.log),
            roots=[str(run_dir.project), str(context.workspace.root), PROJECT_MOUNT],
            scratch=str(context.workspace.scratch),
            check_started=check_started,
            run_started=self._started - 0.02,  # files are stamped by a clock that lags a little
            seed=run.seed,
            seeding=context.spec.seeding,
            steps=run.steps,
            changes=replace(run.changes, replacements=run.changes.replacements or replaces),
            warmup=context.spec.warmup,
            cache=str(cache) if cache else None,
            changed=None if context.changed is None else list(context.changed),
            recent=context.recent,
            company=company,
            leader=str(leader) if leader else None,
        )
        path = str(run_dir.folder / "probe.json")
        settings.save(path)
        env = {**launch.env, **run.changes.variables, VARIABLE: path, SEED_VARIABLE: str(run.seed)}
        running = context.backend.start(replace(launch, env=env, python_path=PROBE / "boot"))
        return Watch(running, run_dir.records, context.spec.timeout, self._line.step)

    def rescue(self) -> None:
        """Keep what there is of a run that the check will not get to judge."""
        if self._started:
            with contextlib.suppress(OSError):
                self._context.store(self.run_dir, self._folder, RESCUED_BYTES)

    def result(self, ending: Ending) -> Recording:
        require_room(self.run_dir.folder)
        tail = self._context.store(self.run_dir, self._folder)
        result = Recording(
            run=self._run,
            folder=self._folder,
            exit_code=ending.exit_code,
            timed_out=ending.timed_out,
            seconds=time.time() - self._started,
            log_tail=tail,
            processes=tuple(p for p in read_processes(self._context.out / self._folder) if _in_time(p.started, ending)),
            readings={},
        )
        return self._collector.complete(result)

    def close(self, kept: Recording | None, hurried: bool) -> None:
        if not hurried:  # else it goes with the scratch folder
            remove_tree(self.run_dir.folder)
        if kept is None:
            self._line.end(None)
        else:
            failed = kept.timed_out or (kept.exit_code and not kept.stopped)
            self._line.end(f"{'failed after ' if failed else ''}{kept.step_count} steps")

    def forget(self) -> None:
        self._context.forget(self._folder)


def _in_time(started: float, ending: Ending) -> bool:
    """A program that a shell script starts after we stopped the training gets as far as chance lets it."""
    return ending.first_stop is None or started <= ending.first_stop + 0.02


def _free_port() -> str:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return str(listener.getsockname()[1])
