"""One run, from its private copy of the project to its stored recording."""

import contextlib
import logging
import re
import shlex
import time
from dataclasses import replace
from pathlib import Path

from gpu_repro.execute.backends.interface import PROBE, PROJECT_MOUNT
from gpu_repro.execute.collect import Collector
from gpu_repro.execute.escaped_children import EscapeDetector
from gpu_repro.execute.run_context import RESCUED_BYTES, RunContext
from gpu_repro.execute.script_command import as_script
from gpu_repro.execute.supervise import Watch
from gpu_repro.execute.workspace import warm_start
from gpu_repro.execute.workspace.edits import apply_edits
from gpu_repro.execute.workspace.scratch import remove_tree, require_room
from gpu_repro.gpu.telemetry import GpuLog
from gpu_repro.plan.runs import Run
from gpu_repro.probe.protocol.settings import (
    SEED_VARIABLE,
    SETTINGS_VARIABLE,
    STRICT,
    Instruments,
    Intervention,
    ProbeSettings,
)
from gpu_repro.recording.manifest import Exit, Manifest
from gpu_repro.recording.run_folder import CLOCK_SLACK, Recording
from gpu_repro.util.progress import Progress
from gpu_repro.util.redaction import redacted

log = logging.getLogger(__name__)


class ActiveRun:
    """A run in progress. Call `start`, then `finish` once it has ended, and always `close`."""

    def __init__(self, context: RunContext, run: Run, number: int, progress: Progress) -> None:
        self._context = context
        self._run = run
        name = re.sub(r"[^a-z0-9]+", "-", f"{run.mode} seed {run.seed} {redacted(run.purpose)}".lower())[:70].strip("-")
        self._folder = f"runs/case-{run.case.number}/{number:03d}-{name}"
        self.run_dir = context.workspace.new_run_dir()
        apply_edits(self.run_dir.project, run.intervention.edits)
        if run.warm:
            warm_start.restore(context.workspace, run.case, self.run_dir)
        self._values = {**run.case.values, "seed": str(run.seed), "out": str(self.run_dir.out)}
        self._collector = Collector(context.spec, context.workspace, self.run_dir, self._values)
        case = f"{run.case.name}: " if run.case.values else ""
        self._line = progress.begin(f"{case}{run.mode}, seed {run.seed}, {run.purpose}", run.steps)
        self._started = 0.0

    def start(self, check_started: float, group_size: int = 0, leader: Path | None = None) -> Watch:
        """Start the script with the probe. `group_size` and `leader` are for runs that overlap: see `ProbeSettings`."""
        context, run, launcher = self._context, self._run, self._context.target.launcher
        launch = context.launch(context.spec.command, self._values, self.run_dir)
        if context.spec.is_script:
            launch = as_script(launch, launcher.python(), run.intervention.edits)
        self._started = time.time()
        path = str(self.run_dir.folder / "probe.json")
        self._probe_settings(check_started, group_size, leader).save(path)
        env = {**launch.env, **run.intervention.variables, SETTINGS_VARIABLE: path, SEED_VARIABLE: str(run.seed)}
        log.info("%s: starting `%s` in %s", self._folder, shlex.join(launch.argv), launch.cwd)
        log.info("%s: changed %s; recording %s", self._folder, _describe(run.intervention), _describe(run.instruments))
        running = launcher.start(replace(launch, env=env, python_path=PROBE / "boot"))
        return Watch(running, self.run_dir.records, context.spec.timeout, self._line.step, EscapeDetector(path))

    def _probe_settings(self, check_started: float, group_size: int, leader: Path | None) -> ProbeSettings:
        """Collect all that the probe needs to know about this run."""
        context, run = self._context, self._run
        cache = context.target.launcher.cache()
        # A spec's `replacements` belongs to strict mode, in follow-up runs too.
        replacements = context.spec.replacements and STRICT in run.intervention.flags
        return ProbeSettings(
            project=str(self.run_dir.project),
            checkout=str(context.workspace.root),
            mount=PROJECT_MOUNT,
            records=str(self.run_dir.records),
            log=str(self.run_dir.log),
            scratch=str(context.workspace.scratch),
            cache=str(cache) if cache else None,
            seed=run.seed,
            seeding=context.spec.seeding,
            steps=run.steps,
            warmup=context.spec.warmup,
            intervention=run.intervention | Intervention(replacements=replacements),
            instruments=run.instruments,
            base=context.base,
            check_started=check_started,
            run_started=self._started - CLOCK_SLACK,
            group_size=group_size,
            leader=str(leader) if leader else None,
        )

    def finish(self, ending: Exit, batch: int, gpu_log: GpuLog) -> Recording:
        """Store all that the run left in its folder, and return that recording."""
        context = self._context
        require_room(self.run_dir.folder)
        log_tail = context.store(self.run_dir, self._folder)
        seconds = time.time() - self._started
        written = self._collector.collect()
        manifest = Manifest(
            run=self._run,
            request=context.request,
            machine=context.target.machine,
            folder=self._folder,
            batch=batch,
            exit=ending,
            seconds=seconds,
            log_tail=log_tail,
            readings=written.readings,
            undeclared=written.undeclared,
            unread=written.unread,
            outputs=written.outputs,
            gpu_log=gpu_log,
        )
        recording = Recording.of(manifest, context.out / self._folder)
        recording = replace(recording, source_lines=self._collector.source_lines(recording))
        context.save_manifest(recording)
        warm_start.keep(context.workspace, recording, self.run_dir, self._started - CLOCK_SLACK)
        outcome = f"{recording.step_count} steps" if recording.failure is None else recording.failure.message
        log.info("%s: exit code %s after %.1f s: %s", self._folder, ending.code, seconds, outcome)
        return recording

    def rescue(self) -> None:
        """Keep the log and the records of a run that the check will not get to judge."""
        if self._started:
            with contextlib.suppress(OSError):
                self._context.store(self.run_dir, self._folder, RESCUED_BYTES)

    def discard(self) -> None:
        """Delete what was stored of a run that does not count."""
        self._context.discard(self._folder)

    def close(self, kept: Recording | None, hurried: bool) -> None:
        """End the progress line, and delete the run's copy. In a hurry, that is left to the scratch folder."""
        if self._context.workspace.keep:
            self._context.workspace.link(self.run_dir, self._folder)
        elif not hurried:
            remove_tree(self.run_dir.folder)
        if kept is None:
            self._line.end(None)
        else:
            failed = kept.exit.timed_out or kept.exit.escaped or (bool(kept.exit.code) and not kept.stopped)
            steps = f"{kept.step_count} steps"
            self._line.end(f"failed after {steps}" if failed else steps)


def _describe(settings: Intervention | Instruments) -> str:
    """List the fields that differ from their defaults, for the log."""
    defaults = vars(type(settings)())
    changed = [f"{name}={value}" for name, value in vars(settings).items() if value != defaults[name]]
    return ", ".join(changed) or "nothing more"
