"""Carry out the runs of a case: several at once where that cannot change them, else one at a time."""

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

from gpu_repro.execute.active_run import ActiveRun
from gpu_repro.execute.overlap.gpu_locks import GpuLock
from gpu_repro.execute.overlap.interference import (
    WALL_CLOCK_LIMIT,
    MustRunAlone,
    reason_not_to_overlap,
    require_no_interference,
)
from gpu_repro.execute.overlap.time_slicing import Slot, TimeSlicer
from gpu_repro.execute.run_context import RunContext
from gpu_repro.execute.supervise import Watch, pause, supervise
from gpu_repro.gpu.monitor import Monitor
from gpu_repro.plan.runs import Case, Run
from gpu_repro.recording.manifest import Exit
from gpu_repro.recording.run_folder import Recording
from gpu_repro.util.progress import Progress

log = logging.getLogger(__name__)

LARGEST_GROUP = 16
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


@dataclass
class SharedState:
    """State shared by all cases of one check."""

    progress: Progress
    stop: threading.Event = field(default_factory=threading.Event)
    started: float = field(default_factory=time.time)
    script_runs_alone: bool = False  # one case has shown that the script's runs cannot overlap


class LiveExecutor:
    """The `Executor` that really starts the script. One serves one case."""

    def __init__(self, context: RunContext, shared: SharedState, base: RunContext | None = None) -> None:
        """`base` is for the runs of the commit that --against names."""
        self._context = context
        self._base = base or context
        self._shared = shared
        self._monitor = Monitor(context.target.host_gpus)
        self._turn_lock = GpuLock(self._monitor.uuids, "turn", shared.progress)
        self._memory_lock = GpuLock(self._monitor.uuids, "memory", shared.progress)  # shared by runs that take turns
        self._data = context.workspace.data_state()
        self._numbers = itertools.count(1)
        self._batch = 0
        self._last: Recording | None = None
        self._last_ended = 0.0
        self._case_runs_alone = False

    def close(self) -> None:
        self._turn_lock.close()
        self._memory_lock.close()

    def execute(self, runs: Sequence[Run]) -> list[Recording]:
        """Carry out the runs. One is left out once a run just like it has failed, as it would only do the same."""
        self._batch += 1
        done: list[Recording] = []
        waiting = list(runs)
        while waiting:
            overlaps = self._may_overlap(waiting[0].case)
            group = waiting[: LARGEST_GROUP if overlaps else 1]
            try:
                done += self._together(group) if overlaps else [self._alone(group[0])]
            except MustRunAlone as reason:
                self._case_runs_alone = True
                self._shared.script_runs_alone |= reason.in_every_case
                self._shared.progress.say(f"starting again, one run at a time: {reason}")
                continue
            failed = [recording.run for recording in done if not recording.ok]
            waiting = [run for run in waiting[len(group) :] if not any(map(run.is_compared_with, failed))]
            self._last = done[-1]
        return done

    def changed_data(self) -> tuple[str, ...]:
        """Return the shared data that has changed since the case began, and store that with its last run.

        A large data set takes long to look through, so this is done once and not for each run.
        """
        now = self._context.workspace.data_state()
        changed = tuple(str(path) for path in now if now[path] != self._data[path])
        if changed and self._last:
            self._context.save_manifest(replace(self._last, changed_data=changed))
        return changed

    def _may_overlap(self, case: Case) -> bool:
        """Whether this case's next runs may start together."""
        if self._case_runs_alone or self._shared.script_runs_alone:
            return False
        if reason := reason_not_to_overlap(self._context, case):
            log.info("case %d: one run at a time, because %s", case.number, reason)
            self._case_runs_alone = True
        return not reason

    def _alone(self, run: Run) -> Recording:
        """Carry out one run that has the GPU to itself."""
        stop = self._shared.stop
        with self._memory_lock.held(stop), self._active_runs([run]) as ((active,), recordings):
            with self._monitor.sampling(run.timed):
                self._monitor.measure_other_activity()
                ending = supervise(active.start(self._shared.started), stop)
                self._monitor.measure_other_activity()
            recordings.append(active.finish(ending, self._batch, self._monitor.log()))
        return recordings[0]

    def _together(self, runs: Sequence[Run]) -> list[Recording]:
        """Carry out runs that start together and take turns. Raises MustRunAlone if that may have changed them."""
        with (
            self._memory_lock.held(self._shared.stop, shared=True),
            self._active_runs(runs) as (active_runs, recordings),
        ):
            slots, endings = self._take_turns(runs, active_runs)
            gpu_log = self._monitor.log()
            finished = [
                active.finish(ending, self._batch, gpu_log) for active, ending in zip(active_runs, endings, strict=True)
            ]
            require_no_interference(finished, self._shared.started)
            recordings += finished
        # A time limit that passes while runs wait stops them all at one step, and they would seem to agree.
        # They also wait as they warm up, before any turn.
        pairs = zip(recordings, slots, strict=True)
        after_pause = [one for one, slot in pairs if slot.left_after_pause or (one.has_steps and not slot.rounds)]
        suspect = next((recording for recording in after_pause if recording.ok and not recording.stopped), None)
        if len(runs) > 1 and suspect and not self._is_as_long_alone(suspect):
            for active in active_runs:
                active.discard()
            raise MustRunAlone(WALL_CLOCK_LIMIT, in_every_case=True)
        return recordings

    def _take_turns(self, runs: Sequence[Run], active_runs: Sequence[ActiveRun]) -> tuple[list[Slot], list[Exit]]:
        """Start the runs together, each behind the last one that it is compared with, and wait until all have ended."""
        slots: list[Slot] = []
        watches: list[Watch] = []
        try:
            for run, active in zip(runs, active_runs, strict=True):
                earlier = [slot for other, slot in zip(runs, slots, strict=False) if run.is_compared_with(other)]
                leader = earlier[-1] if earlier else None
                slots.append(Slot(active.run_dir.records, leader))
                watches.append(active.start(self._shared.started, len(runs), leader.trail if leader else None))
            with self._monitor.sampling(any(run.timed for run in runs)):
                return slots, TimeSlicer(slots, watches, self._turn_lock, self._monitor).run(self._shared.stop)
        finally:
            with ThreadPoolExecutor(LARGEST_GROUP) as pool:  # each may need a grace period
                list(pool.map(lambda watch: watch.running.close(), watches))
            for slot in slots:
                slot.close()

    def _is_as_long_alone(self, recording: Recording) -> bool:
        """Repeat a run with the machine to itself, only to see whether it takes as many steps."""
        alone = self._alone(replace(recording.run, purpose="see where it ends alone", timed=False))
        self._context.discard(alone.folder)
        return alone.step_count == recording.step_count

    @contextlib.contextmanager
    def _active_runs(self, runs: Sequence[Run]) -> Iterator[tuple[list[ActiveRun], list[Recording]]]:
        """Prepare the runs, and clean up after them however they end. Yields them, and a list for their recordings."""
        active_runs: list[ActiveRun] = []
        recordings: list[Recording] = []
        hurried = False
        try:
            for run in runs:
                context = self._base if run.base else self._context
                active_runs.append(ActiveRun(context, run, next(self._numbers), self._shared.progress))
            # Two runs must not share a second of the clock, or a seed taken from it would pass.
            pause(self._shared.stop, max(math.floor(self._last_ended) + 1 - time.time(), 0))
            yield active_runs, recordings
        except (MustRunAlone, OSError, KeyboardInterrupt) as error:
            disk_too_small = isinstance(error, OSError) and error.errno in DISK_FULL and len(runs) > 1
            if disk_too_small or isinstance(error, MustRunAlone):
                for active in active_runs:
                    active.discard()
                if disk_too_small:
                    raise MustRunAlone("the disk is full") from None
                raise
            hurried = True
            for active in active_runs:
                active.rescue()
            raise
        finally:
            self._last_ended = time.time()
            for active, recording in itertools.zip_longest(active_runs, recordings):
                active.close(recording, hurried)
