"""Carry out the runs of one case: together where that is safe, otherwise one at a time, and within the budget."""

import contextlib
import errno
import itertools
import logging
import math
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from gpu_repro.errors import BudgetSpent
from gpu_repro.execute.active_run import ActiveRun
from gpu_repro.execute.run_context import RunContext
from gpu_repro.execute.scheduling import interference
from gpu_repro.execute.scheduling.clock_seeds import CUDA_START_SECONDS, START_GAP_SECONDS, may_share_a_second
from gpu_repro.execute.scheduling.gpu_locks import gpus_locked
from gpu_repro.execute.scheduling.interface import MustRunAlone, Scheduler
from gpu_repro.execute.scheduling.overlapping import Overlapping
from gpu_repro.execute.scheduling.serial import Serial
from gpu_repro.execute.supervise import POLL_SECONDS, pause
from gpu_repro.execute.workspace import checkpoints
from gpu_repro.gpu.monitor import Monitor
from gpu_repro.plan.runs import Run
from gpu_repro.recording.run_folder import Recording
from gpu_repro.recording.source_lines import read_source
from gpu_repro.util.progress import Progress

log = logging.getLogger(__name__)

LARGEST_GROUP = 16
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


@dataclass
class SharedState:
    """State shared by all cases of one check."""

    progress: Progress
    overlaps: bool = True  # until one case shows that runs cannot
    stop: threading.Event = field(default_factory=threading.Event)
    started: float = field(default_factory=time.time)


class LiveExecutor:
    """The `Executor` that really starts the script, and the `Runner` of its schedulers. One serves one case."""

    def __init__(self, context: RunContext, shared: SharedState, base: RunContext | None = None) -> None:
        """`base` is for the runs of the commit that --against names. It waits for other checks to leave the GPUs."""
        self._context = context
        self._base = base or context
        self._shared = shared
        self._monitor = Monitor(context.target.host_gpus)
        self._serial: Scheduler = Serial(self)
        self._overlapping = Overlapping(self)
        self._data = context.workspace.data_state()
        self._numbers = itertools.count(1)
        self._batch = 0
        self._started: list[ActiveRun] = []
        self._stored: list[Recording] = []
        self._budget_left, self._deadline = context.spec.budget, math.inf
        self._closing = contextlib.ExitStack()
        self._closing.enter_context(gpus_locked(self._monitor.uuids, shared.progress, self.pause))
        self._closing.callback(self._overlapping.close)

    def close(self) -> None:
        self._closing.close()
        for case in {active.run.case.number: active.run.case for active in self._started}.values():
            checkpoints.remove_copies(self._context.workspace, case)

    def execute(self, runs: Sequence[Run], budgeted: bool = False, next_timed: Run | None = None) -> list[Recording]:
        self._batch += 1
        self._deadline = time.monotonic() + self._budget_left if budgeted else math.inf
        try:
            self._require_budget()
            groups = (runs[start : start + LARGEST_GROUP] for start in range(0, len(runs), LARGEST_GROUP))
            done = [recording for group in groups for recording in self._run_group(group, next_timed)]
            return [self._apart_from_earlier(recording) for recording in done]
        except BudgetSpent:
            self._discard_batch()
            self._overlapping.close()
            self._note_in_last_run(budget_spent=True)
            raise
        finally:
            if budgeted:
                self._budget_left = self._deadline - time.monotonic()

    def changed_data(self) -> tuple[str, ...]:
        """Return the shared data that has changed since the case began, and store that with its last run.

        A large data set takes long to look through, so this is not done for each run.
        """
        now = self._context.workspace.data_state()
        if changed := tuple(str(path) for path in now if now[path] != self._data[path]):
            self._note_in_last_run(changed_data=changed)
        return changed

    def source_of(self, file: str) -> bytes | None:
        """Read one of the project's files, and store it with the case's last run, for the case to be judged again."""
        source = read_source(self._context.workspace.root, file)
        if source is not None and self._stored and not any(file in one.sources for one in self._stored):
            self._note_in_last_run(sources={**self._stored[-1].sources, file: source.decode("latin-1")})
        return source

    def _note_in_last_run(self, **fields: object) -> None:
        if self._stored:
            self._stored[-1] = replace(self._stored[-1], **fields)  # type: ignore[arg-type]
            self._context.save_manifest(self._stored[-1])

    def _run_group(self, runs: Sequence[Run], next_timed: Run | None) -> list[Recording]:
        reason = interference.reason_not_to_overlap(self._context, runs[0].case)
        if reason or not self._shared.overlaps:
            log.info("case %d: one run at a time, because %s", runs[0].case.number, reason or "the whole check is")
            return self._serial.run(runs)
        if len(runs) == 1 and not (next_timed or self._overlapping.has_early_run):
            return self._serial.run(runs)
        earlier = len(self._stored)
        try:
            return self._overlap(runs, next_timed)
        except (MustRunAlone, OSError) as error:
            if isinstance(error, OSError) and error.errno not in DISK_FULL:
                raise
            for recording in self._stored[earlier:]:
                self.discard(recording)
            why = "the disk is full" if isinstance(error, OSError) else error
            self._stop_overlapping(f"starting again, one run at a time: {why}")
            return self._serial.run(runs)

    def _overlap(self, runs: Sequence[Run], next_timed: Run | None) -> list[Recording]:
        """Run them together. Then repeat alone those that failed, to see whether sharing was the cause."""
        done = self._overlapping.run(runs, next_timed)
        failed = [recording for recording in done if interference.may_have_failed_by_sharing(recording)]
        if failed or interference.ended_at_once(done):
            self._overlapping.close()
        interference.require_no_interference(done, self._steps_alone)
        for recording in failed:
            self.discard(recording)
        again = self._serial.run([recording.run for recording in failed])
        if any(recording.ok for recording in again):
            self._stop_overlapping("one run at a time from now on: a run failed beside others, and not alone")
        in_order = []
        for recording in done:  # `again` lacks those that are like one that has failed again
            if not interference.may_have_failed_by_sharing(recording):
                in_order.append(recording)
            elif again and again[0].run == recording.run:
                in_order.append(again.pop(0))
        return in_order

    def _steps_alone(self, run: Run) -> int:
        (alone,) = self._serial.run([replace(run, purpose="see where it ends alone")])
        self.discard(alone)
        return alone.step_count

    def _stop_overlapping(self, message: str) -> None:
        self._overlapping.close()
        self._shared.overlaps = False
        self._shared.progress.say(message)

    def _apart_from_earlier(self, recording: Recording) -> Recording:
        """Repeat a run if it may have taken the same seed from the clock as one that it is compared with."""
        run, usable = recording.run, [one for one in self._stored if one.ok]
        earlier = itertools.takewhile(lambda one: one is not recording, usable)
        alike = (one for one in earlier if run.is_repeat_of(one.run))
        if run.timed or not recording.ok or not any(may_share_a_second(one, recording, usable) for one in alike):
            return recording
        self._shared.progress.say("repeating a run that seeded within a second of another")
        self.discard(recording)
        return self._serial.run([run])[0]

    def _discard_batch(self) -> None:
        for recording in [one for one in self._stored if one.batch == self._batch]:
            self.discard(recording)

    def _require_budget(self) -> None:
        if time.monotonic() >= self._deadline:
            raise BudgetSpent

    @contextlib.contextmanager
    def prepared(self, runs: Sequence[Run]) -> Iterator[list[ActiveRun]]:
        group: list[ActiveRun] = []
        hurried = False
        try:
            for run in runs:
                context = self._base if run.base else self._context
                group.append(ActiveRun(context, run, next(self._numbers), self._shared.progress))
            yield group
        except (OSError, KeyboardInterrupt) as error:
            hurried = len(runs) == 1 or getattr(error, "errno", None) not in DISK_FULL  # else they start again
            raise
        finally:
            with ThreadPoolExecutor(LARGEST_GROUP) as pool:  # each may need a grace period
                list(pool.map(lambda active: active.close(hurried), group))

    def start_if_due(self, active: ActiveRun, shares: bool) -> None:
        if active.started:
            return
        run = active.run
        latest_repeat = max((one.started for one in self._started if run.is_repeat_of(one.run)), default=0)
        beside = sum(abs(one.started - latest_repeat) < 1 for one in self._started) if self._monitor.uuids else 0
        if run.timed or time.time() > latest_repeat + START_GAP_SECONDS + beside * CUDA_START_SECONDS:
            # Repeats compile for themselves, or they would agree on what the first one's autotuning chose.
            confirms_nothing = bool(
                run.timed or run.resume or run.instruments.replay_ops or run.instruments.check_streams
            )
            is_first = not any((one.run.mode, one.run.base) == (run.mode, run.base) for one in self._started)
            self._started.append(active)
            active.start(self._shared.started, shares, shares_compile_cache=confirms_nothing or is_first)

    @contextlib.contextmanager
    def timing(self, active: ActiveRun) -> Iterator[None]:
        with self._monitor.sampling(active.run.timed):
            self._monitor.measure_other_activity()
            yield
        active.gpu_log = self._monitor.log()

    def pause(self) -> None:
        pause(self._shared.stop, POLL_SECONDS)
        self._require_budget()

    def finish(self, active: ActiveRun) -> Recording:
        self._stored.append(active.finish(self._batch))
        return self._stored[-1]

    def discard(self, recording: Recording) -> None:
        self._stored = [one for one in self._stored if one.folder != recording.folder]
        self._context.discard(recording.folder)
