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

from gpu_repro.execute.backend import PROBE, PROJECT_MOUNT, Backend, Launch
from gpu_repro.execute.collect import Collector
from gpu_repro.execute.edits import apply_inserts
from gpu_repro.execute.scratch import remove_tree, require_room
from gpu_repro.execute.script import as_script
from gpu_repro.execute.secrets import Redactor, forwarded
from gpu_repro.execute.supervise import Ending, Watch
from gpu_repro.execute.workspace import View, Workspace
from gpu_repro.plan import Run
from gpu_repro.probe.settings import SEED_VARIABLE, VARIABLE, Settings
from gpu_repro.probe.switches import STRICT
from gpu_repro.progress import Progress
from gpu_repro.records import read_processes
from gpu_repro.results import Result
from gpu_repro.spec.commands import Command
from gpu_repro.spec.model import Spec
from gpu_repro.spec.placeholders import fill, names_in

TAIL_BYTES, TAIL_LINES = 16_384, 30
RESCUED_BYTES = 16 << 20  # of a log, when there is no time or no room for all of it
STORED = re.compile(r"log\.txt|\d+-\d+\.(jsonl|bin)")


@dataclass(frozen=True)
class Bench:
    """All that the runs of one project on one card have in common."""

    spec: Spec
    workspace: Workspace
    backend: Backend
    gpus: tuple[str, ...] | None
    out: Path
    changed: tuple[str, ...] | None = None  # for the base commit, the files that the change touches
    recent: tuple[str, ...] = ()  # and those that it may have made

    def launch(self, command: Command, values: Mapping[str, str], view: View) -> Launch:
        def filled(text: str) -> str:
            return self.workspace.redirect(fill(text, values), view)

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
        env |= forwarded(self.spec.secrets)
        # Setup has no placeholders to fill, and leaves alone the variables that have some.
        for name, value in (*self.spec.env.items(), *command.env):
            if values or not names_in(value):
                env[name] = filled(value)
        argv = tuple(self.workspace.redirect(word, view) for word in command.argv(values))
        view.log.touch()
        return Launch(argv, view.cwd, env, None, view.log, self.gpus, view.project)

    def store(self, view: View, folder: str, log_bytes: int | None = None) -> str:
        """Copy the log and the records to the output folder. Returns the end of the log."""
        target, redactor = self.out / folder, Redactor(self.spec.secrets)
        target.mkdir(parents=True, exist_ok=True)
        try:
            redactor.copy(view.log, target / view.log.name, log_bytes)
            for path in view.records.glob("*.jsonl"):
                redactor.copy_record(path, target / path.name)
            for path in view.records.glob("*.bin"):
                shutil.move(path, target / path.name)
        except OSError:  # on a full disk, the report needs the room
            self.forget(folder)
            raise
        with (target / view.log.name).open("rb") as log:
            log.seek(max(os.fstat(log.fileno()).st_size - TAIL_BYTES, 0))
            text = log.read().decode(errors="replace").replace(f"{view.project}/", "")
        lines = [line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n")]
        return "\n".join(lines[-TAIL_LINES - 1 :]).strip("\n")

    def forget(self, folder: str) -> None:
        """Take back what `store` put there, and nothing else."""
        with contextlib.suppress(OSError):
            for path in (self.out / folder).iterdir():
                if STORED.fullmatch(path.name):
                    path.unlink()
            (self.out / folder).rmdir()


class Attempt:
    def __init__(self, bench: Bench, run: Run, number: int, progress: Progress) -> None:
        self._bench = bench
        self._run = run
        name = re.sub(r"[^a-z0-9]+", "-", f"{run.mode} seed {run.seed} {run.purpose}".lower())[:70].strip("-")
        self._folder = f"runs/case-{run.case.number}/{number:03d}-{name}"
        self.view = bench.workspace.new_view()
        apply_inserts(self.view.project, run.changes.inserts)
        self._values = {**run.case.values, "seed": str(run.seed), "out": str(self.view.out)}
        self._collector = Collector(bench.spec, bench.workspace, self.view, self._values)
        case = f"{run.case.name}: " if run.case.values else ""
        self._line = progress.begin(f"{case}{run.mode}, seed {run.seed}, {run.purpose}", run.steps)
        self._started = 0.0

    def start(self, check_started: float, company: int = 0, leader: Path | None = None) -> Watch:
        bench, run, view = self._bench, self._run, self.view
        launch = bench.launch(bench.spec.command, self._values, view)
        if bench.spec.is_script:
            launch = as_script(launch, bench.backend.python())
        self._started, cache = time.time(), bench.backend.cache()
        replaces = bench.spec.replacements and STRICT in run.changes.flags  # in follow-up runs too
        settings = Settings(
            records=str(view.records),
            log=str(view.log),
            roots=[str(view.project), str(bench.workspace.root), PROJECT_MOUNT],
            scratch=str(bench.workspace.scratch),
            check_started=check_started,
            run_started=self._started - 0.02,  # files are stamped by a clock that lags a little
            seed=run.seed,
            seeding=bench.spec.seeding,
            steps=run.steps,
            changes=replace(run.changes, replacements=run.changes.replacements or replaces),
            warmup=bench.spec.warmup,
            cache=str(cache) if cache else None,
            changed=None if bench.changed is None else list(bench.changed),
            recent=bench.recent,
            company=company,
            leader=str(leader) if leader else None,
        )
        path = str(view.folder / "probe.json")
        settings.save(path)
        env = {**launch.env, **run.changes.variables, VARIABLE: path, SEED_VARIABLE: str(run.seed)}
        running = bench.backend.start(replace(launch, env=env, python_path=PROBE / "boot"))
        return Watch(running, view.records, bench.spec.timeout, self._line.step)

    def rescue(self) -> None:
        """Keep what there is of a run that the check will not get to judge."""
        if self._started:
            with contextlib.suppress(OSError):
                self._bench.store(self.view, self._folder, RESCUED_BYTES)

    def result(self, ending: Ending) -> Result:
        require_room(self.view.folder)
        tail = self._bench.store(self.view, self._folder)
        result = Result(
            run=self._run,
            folder=self._folder,
            exit_code=ending.exit_code,
            timed_out=ending.timed_out,
            seconds=time.time() - self._started,
            log_tail=tail,
            processes=tuple(p for p in read_processes(self._bench.out / self._folder) if _in_time(p.started, ending)),
            readings={},
        )
        return self._collector.complete(result)

    def close(self, kept: Result | None, hurried: bool) -> None:
        if not hurried:  # else it goes with the scratch folder
            remove_tree(self.view.folder)
        if kept is None:
            self._line.end(None)
        else:
            failed = kept.timed_out or (kept.exit_code and not kept.stopped)
            self._line.end(f"{'failed after ' if failed else ''}{kept.step_count} steps")

    def forget(self) -> None:
        self._bench.forget(self._folder)


def _in_time(started: float, ending: Ending) -> bool:
    """A program that a shell script starts after we stopped the training gets as far as chance lets it."""
    return ending.first_stop is None or started <= ending.first_stop + 0.02


def _free_port() -> str:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return str(listener.getsockname()[1])
