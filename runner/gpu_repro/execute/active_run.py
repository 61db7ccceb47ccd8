"""One run, from its private copy of the project to its stored recording."""

import contextlib
import fcntl
import glob
import logging
import os
import re
import shlex
import time
from dataclasses import replace

from gpu_repro.execute.backends.interface import PROBE, PROJECT_MOUNT
from gpu_repro.execute.collect import Collector
from gpu_repro.execute.escaped_children import EscapeDetector
from gpu_repro.execute.run_context import RESCUED_BYTES, RunContext, compile_caches_in
from gpu_repro.execute.script_command import as_script
from gpu_repro.execute.supervise import Watch
from gpu_repro.execute.workspace import checkpoints, warm_start
from gpu_repro.execute.workspace.edits import apply_edits
from gpu_repro.execute.workspace.scratch import remove_tree, require_room
from gpu_repro.gpu.telemetry import GpuLog
from gpu_repro.plan.modes import with_replacements_of
from gpu_repro.plan.runs import Run
from gpu_repro.probe.protocol import sharing
from gpu_repro.probe.protocol.resume import CheckpointCopies
from gpu_repro.probe.protocol.settings import (
    SEED_VARIABLE,
    SETTINGS_VARIABLE,
    Instruments,
    Intervention,
    ProbeSettings,
)
from gpu_repro.probe.protocol.sharing import SerialReason
from gpu_repro.probe.protocol.timing import TimingPlan
from gpu_repro.recording.manifest import Exit, Manifest
from gpu_repro.recording.run_folder import CLOCK_SLACK, Recording
from gpu_repro.spec.placeholders import CHECKPOINT, fill
from gpu_repro.util.progress import Progress
from gpu_repro.util.redaction import redacted
from gpu_repro.util.text import plural

log = logging.getLogger(__name__)


class ActiveRun:
    """A run in progress. Call `start`, then `poll` until it has ended, then `finish`, and always `close`."""

    def __init__(self, context: RunContext, run: Run, number: int, progress: Progress) -> None:
        self._context = context
        self.run = run
        name = re.sub(r"[^a-z0-9]+", "-", f"{run.mode} seed {run.seed} {redacted(run.purpose)}".lower())[:70].strip("-")
        self._folder = f"runs/case-{run.case.number}/{number:03d}-{name}"
        self._resumes = run.resume if run.resume and not run.resume.keeps_state else None
        workspace = context.workspace
        self.run_dir = checkpoints.restored(workspace, self._resumes) if self._resumes else workspace.new_run_dir()
        apply_edits(self.run_dir.project, run.intervention.edits)
        if run.warm:
            warm_start.restore(context.workspace, run.case, self.run_dir)
        self._values = {**run.case.values, "seed": str(run.seed), "out": str(self.run_dir.out)}
        self._collector = Collector(context.spec, context.workspace, self.run_dir, self._values)
        case = f"{run.case.name}: " if run.case.values else ""
        seed = f"seed {run.seed}, " if len(context.spec.seeds) > 1 else ""  # a script may have a seed of its own
        self._line = progress.begin(f"{case}{run.mode}, {seed}{run.purpose}", run.steps)
        self.started = 0.0
        self.gpu_log = GpuLog()
        self._watch: Watch | None = None
        self._gate: int | None = None  # locked while it shares the machine
        self._ending: Exit | None = None
        self._recording: Recording | None = None
        self._is_closed = False

    def start(self, check_started: float, shares: bool, shares_compile_cache: bool) -> None:
        """Start the script with the probe. `shares` says that other runs use the machine too."""
        context, run, launcher = self._context, self.run, self._context.target.launcher
        defaults: dict[str, str] = {}
        if shares_compile_cache:
            name = f"compiled-{run.case.number}{'-base' * run.base}"
            defaults |= compile_caches_in(context.workspace.scratch / name)
        if not run.timed:  # threads that spin as they wait make a run many times slower where cores are shared
            defaults["OMP_WAIT_POLICY"] = os.environ.get("OMP_WAIT_POLICY", "PASSIVE")
        command, values = context.spec.command, self._values
        if self._resumes and context.spec.resume:
            command = command.with_args(context.spec.resume.args)
            values = {**values, CHECKPOINT: str(self.run_dir.folder / self._resumes.checkpoint)}
        launch = context.launch(command, values, self.run_dir, defaults)
        if context.spec.is_script:
            launch = as_script(launch, launcher.python(), run.intervention.edits)
        self._gate = os.open(self.run_dir.records / sharing.GATE, os.O_RDONLY | os.O_CREAT, 0o644)
        fcntl.flock(self._gate, fcntl.LOCK_EX)
        if not shares:
            self.go_on_alone()
        self.started = time.time()
        path = str(self.run_dir.folder / "probe.json")
        self._probe_settings(check_started, shares, launch.port).save(path)
        env = {**launch.env, **run.intervention.variables, SETTINGS_VARIABLE: path, SEED_VARIABLE: str(run.seed)}
        log.info("%s: starting `%s` in %s", self._folder, shlex.join(launch.argv), launch.cwd)
        log.info("%s: changed %s; recording %s", self._folder, _describe(run.intervention), _describe(run.instruments))
        running = launcher.start(replace(launch, env=env, python_path=PROBE / "boot"))
        self._watch = Watch(running, self.run_dir.records, context.spec.timeout, self._line.step, EscapeDetector(path))

    def poll(self) -> bool:
        """Return whether it has ended. All that it started is then ended too."""
        if self._watch and not self._ending and (ending := self._watch.poll(waiting=self.is_waiting)):
            self._ending = replace(ending, clock=time.time())
            self._watch.running.close()
        return self._ending is not None

    @property
    def is_waiting(self) -> bool:
        """Whether it is a timing run that has started up, and waits to have the machine to itself."""
        return self._gate is not None and not self._ending and (self.run_dir.records / sharing.WAITING).exists()

    def take_over(self, run: Run) -> bool:
        """Become that timing run, if it starts up in the same way."""
        if is_same := not self._ending and replace(run, steps=self.run.steps, schedule=None) == self.run:
            self.run = run
        return is_same

    def go_on_alone(self) -> None:
        """Tell the run that it has the machine to itself."""
        if self.run.timed:
            (self.run_dir.records / sharing.PLAN).write_text(TimingPlan(self.run.steps, self.run.schedule).to_json())
        self._open_gate()

    def _open_gate(self) -> None:
        if self._gate is not None:
            os.close(self._gate)
            self._gate = None

    def why_alone(self) -> str | None:
        """Return the reason that the run gives for not sharing the machine, if it shares and gives one."""
        path = self.run_dir.records / sharing.ALONE
        if self._gate is None or not path.exists():
            return None
        name, _, detail = path.read_text().partition("\n")[0].partition(" ")
        return SerialReason[name].format(detail) if name in SerialReason.__members__ else None

    def _probe_settings(self, check_started: float, shares: bool, port: str) -> ProbeSettings:
        """Collect all that the probe needs to know about this run."""
        context, run = self._context, self.run
        cache = context.target.launcher.cache()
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
            intervention=with_replacements_of(context.spec, run.intervention),
            instruments=run.instruments,
            base=context.base,
            checkpoints=self._checkpoint_copies(),
            resume=run.resume,
            check_started=check_started,
            run_started=self.started - CLOCK_SLACK,
            shares=shares,
            timed=run.timed,
            port=port,
        )

    def _checkpoint_copies(self) -> CheckpointCopies | None:
        """The resume check starts from a compared run, so that it needs only one more."""
        spec, workspace = self._context.spec, self._context.workspace
        if not (spec.resume and self.run.is_first_deterministic and self.run.seed == spec.seeds[0]):
            return None
        pattern = fill(spec.resume.checkpoint, self._values, lambda value, _: glob.escape(value))
        if pattern:
            pattern = os.path.join(glob.escape(str(self.run_dir.cwd)), workspace.redirect(pattern, self.run_dir))
        return CheckpointCopies(checkpoints.folder_for(self.run.case, self.run_dir), pattern)

    def finish(self, batch: int) -> Recording:
        """Store all that the run left in its folder, and return that recording."""
        context, ending = self._context, self._ending
        assert ending is not None
        require_room(self.run_dir.folder)
        log_tail = context.store(self.run_dir, self._folder)
        seconds = ending.clock - self.started
        written = self._collector.collect()
        manifest = Manifest(
            run=self.run,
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
            gpu_log=self.gpu_log,
        )
        recording = Recording.of(manifest, context.out / self._folder)
        recording = replace(recording, source_lines=self._collector.source_lines(recording))
        recording = self._collector.with_other_files(recording)
        context.save_manifest(recording)
        warm_start.keep(context.workspace, recording, self.run_dir, self.started - CLOCK_SLACK)
        outcome = plural(recording.step_count, "step") if recording.failure is None else recording.failure.message
        log.info("%s: exit code %s after %.1f s: %s", self._folder, ending.code, seconds, outcome)
        self._recording = recording
        return recording

    def close(self, hurried: bool) -> None:
        """End the run and its progress line, and delete its copy.

        In a hurry, that is left to the scratch folder, and the log of a run that will not be judged is kept.
        """
        if self._is_closed:
            return
        self._is_closed = True
        if self._watch and not self._ending:
            self._watch.running.close()
        self._open_gate()
        kept = self._recording
        if hurried and self.started and not kept:
            with contextlib.suppress(OSError):
                self._context.store(self.run_dir, self._folder, RESCUED_BYTES)
        if self._context.workspace.keep:
            self._context.workspace.link(self.run_dir, self._folder)
        elif not hurried:
            remove_tree(self.run_dir.folder)
        if kept is None:
            self._line.end(None)
        else:
            failed = kept.exit.timed_out or kept.exit.escaped or (bool(kept.exit.code) and not kept.stopped)
            steps = plural(kept.step_count, "step")
            self._line.end(f"failed after {steps}" if failed else steps, kept.seconds)


def _describe(settings: Intervention | Instruments) -> str:
    """List the fields that differ from their defaults, for the log."""
    defaults = vars(type(settings)())
    changed = [f"{name}={value}" for name, value in vars(settings).items() if value != defaults[name]]
    return ", ".join(changed) or "nothing more"
