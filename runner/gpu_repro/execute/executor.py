"""Carry out runs: several at once where that cannot change them, else one at a time."""

import contextlib
import errno
import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from gpu_repro.errors import UserError
from gpu_repro.execute.active_run import RESCUED_BYTES, ActiveRun, RunContext
from gpu_repro.execute.overlap.gpu_locks import GpuLock
from gpu_repro.execute.overlap.interference import BY_THE_CLOCK, interference_in, may_overlap
from gpu_repro.execute.overlap.time_slicing import MustRunAlone, Slot, TimeSlicer
from gpu_repro.execute.supervise import Watch, pause, supervise
from gpu_repro.execute.workspace.run_dirs import RunDir
from gpu_repro.execute.workspace.scratch import require_room
from gpu_repro.gpu.monitor import Monitor
from gpu_repro.plan.runs import Run
from gpu_repro.recording.failure import trouble_with
from gpu_repro.recording.run_folder import Recording
from gpu_repro.util.progress import Progress

LARGEST_GROUP = 16
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


def prepare(
    context: RunContext, progress: Progress, folder: str = "runs/setup", edit: Callable[[RunDir], None] | None = None
) -> None:
    """Run `setup`, if there is one. Either way, later runs start from one snapshot of the project."""
    run_dir = context.workspace.new_run_dir()
    if edit is not None:
        edit(run_dir)
    if context.spec.setup is not None:
        line = progress.begin("setup", None)
        running = context.backend.start(context.launch(context.spec.setup, {}, run_dir))
        try:
            ending = supervise(Watch(running, run_dir.records, context.spec.timeout, line.step), threading.Event())
        except KeyboardInterrupt:
            with contextlib.suppress(OSError):
                context.store(run_dir, folder, RESCUED_BYTES)
            raise
        tail = context.store(run_dir, folder)
        require_room(run_dir.folder)
        line.end("done" if ending.exit_code == 0 else "failed")
        if ending.exit_code != 0:
            how = "timed out" if ending.timed_out else f"exited with {ending.exit_code}"
            raise UserError(f"`setup` {how}. Its log ends:\n{tail}", f"The whole log is {folder}/log.txt.")
    context.workspace.adopt(run_dir)


class LiveExecutor:
    """For one case."""

    def __init__(
        self, context: RunContext, monitor: Monitor, progress: Progress, stop: threading.Event, check_started: float
    ) -> None:
        self._context = self.base = context  # `base` is for the runs of another commit
        self._monitor = monitor
        self._progress = progress
        self._stop = stop
        self._check_started = check_started
        self._numbers = itertools.count(1)
        self._last_ended = 0.0
        self._must_run_alone = False
        self._turn = GpuLock(monitor.uuids, "turn")
        self._tenancy = GpuLock(monitor.uuids, "memory")  # shared by runs that take turns

    def close(self) -> None:
        self._turn.close()
        self._tenancy.close()

    def run(self, runs: Sequence[Run]) -> list[Recording]:
        """A run is left out once one just like it has failed: it would only do the same."""
        results: list[Recording] = []
        waiting = list(runs)
        while waiting := [run for run in waiting if not any(_failed_like(run, result) for result in results)]:
            overlaps = not self._must_run_alone and may_overlap(self._context, waiting[0].case)
            group = waiting[: LARGEST_GROUP if overlaps else 1]
            try:
                results += self._together(group) if overlaps else [self._alone(group[0])]
                waiting = waiting[len(group) :]
            except MustRunAlone as reason:
                self._must_run_alone = True
                self._progress.say(f"starting again, one run at a time: {reason}")
        return results

    def _alone(self, run: Run) -> Recording:
        with self._tenancy.held(self._stop), self._active_runs([run]) as (active_runs, results):
            with self._monitor.watching(run.timed):
                self._monitor.listen()
                ending = supervise(active_runs[0].start(self._check_started), self._stop)
                self._monitor.listen()
            results.append(active_runs[0].result(ending))
        return results[0]

    def _together(self, runs: Sequence[Run]) -> list[Recording]:
        with self._tenancy.held(self._stop, shared=True), self._active_runs(runs) as (active_runs, results):
            slots: list[Slot] = []
            watches: list[Watch] = []
            try:
                for run, active in zip(runs, active_runs, strict=True):
                    leaders = [slot for other, slot in zip(runs, slots, strict=False) if run.is_compared_with(other)]
                    slots.append(Slot(active.run_dir.records, leaders[-1] if leaders else None))
                    leader = leaders[-1].trail if leaders else None
                    watches.append(active.start(self._check_started, len(runs), leader))
                with self._monitor.watching(any(run.timed for run in runs)):
                    endings = TimeSlicer(slots, watches, self._turn, self._monitor).run(self._stop)
            finally:
                with ThreadPoolExecutor(LARGEST_GROUP) as pool:  # each may need a grace period
                    list(pool.map(lambda watch: watch.running.close(), watches))
                for slot in slots:
                    slot.close()
            finished = [active.result(ending) for active, ending in zip(active_runs, endings, strict=True)]
            if reason := interference_in(finished, self._check_started):
                raise MustRunAlone(reason)
            results += finished
        suspects = [result for result, slot in zip(results, slots, strict=True) if slot.left_after_pause]
        suspect = next((result for result in suspects if not (result.stopped or trouble_with(result))), None)
        if len(runs) > 1 and suspect and not self._is_as_long_alone(suspect):
            for active in active_runs:
                active.forget()
            raise MustRunAlone(BY_THE_CLOCK)
        return results

    def _is_as_long_alone(self, result: Recording) -> bool:
        """A time limit that passes while runs wait stops them all at one step, and they would seem to agree."""
        witness = self._alone(replace(result.run, purpose="see where it ends alone", timed=False))
        self._context.forget(witness.folder)
        return witness.step_count == result.step_count

    @contextlib.contextmanager
    def _active_runs(self, runs: Sequence[Run]) -> Iterator[tuple[list[ActiveRun], list[Recording]]]:
        """Yields the attempts, and a list for their results."""
        active_runs: list[ActiveRun] = []
        results: list[Recording] = []
        hurried = False
        try:
            for run in runs:
                active_runs.append(
                    ActiveRun(self.base if run.base else self._context, run, next(self._numbers), self._progress)
                )
            # Two runs must not share a second of the clock, or a seed taken from it would pass.
            pause(self._stop, max(math.floor(self._last_ended) + 1 - time.time(), 0))
            yield active_runs, results
        except (MustRunAlone, OSError, KeyboardInterrupt) as error:
            crowded = isinstance(error, OSError) and error.errno in DISK_FULL and len(runs) > 1
            if crowded or isinstance(error, MustRunAlone):
                for active in active_runs:
                    active.forget()
                raise MustRunAlone("the disk is full" if crowded else str(error)) from None
            hurried = True
            for active in active_runs:
                active.rescue()
            raise
        finally:
            self._last_ended = time.time()
            for active, result in itertools.zip_longest(active_runs, results):
                active.close(result, hurried)


def _failed_like(run: Run, result: Recording) -> bool:
    return run.is_compared_with(result.run) and trouble_with(result) is not None
