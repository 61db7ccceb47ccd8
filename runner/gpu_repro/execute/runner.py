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

from gpu_repro.analysis.trouble import trouble_with
from gpu_repro.errors import UserError
from gpu_repro.execute.attempt import RESCUED_BYTES, Attempt, Bench
from gpu_repro.execute.harm import BY_THE_CLOCK, harm_in, may_overlap
from gpu_repro.execute.locks import CardLock
from gpu_repro.execute.monitor import Monitor
from gpu_repro.execute.rota import MustRunAlone, Rota, Seat
from gpu_repro.execute.scratch import require_room
from gpu_repro.execute.supervise import Watch, pause, supervise
from gpu_repro.execute.workspace import View
from gpu_repro.plan import Run
from gpu_repro.progress import Progress
from gpu_repro.results import Result

LARGEST_GROUP = 16
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


def prepare(
    bench: Bench, progress: Progress, folder: str = "runs/setup", edit: Callable[[View], None] | None = None
) -> None:
    """Run `setup`, if there is one. Either way, later runs start from one snapshot of the project."""
    view = bench.workspace.new_view()
    if edit is not None:
        edit(view)
    if bench.spec.setup is not None:
        line = progress.begin("setup", None)
        running = bench.backend.start(bench.launch(bench.spec.setup, {}, view))
        try:
            ending = supervise(Watch(running, view.records, bench.spec.timeout, line.step), threading.Event())
        except KeyboardInterrupt:
            with contextlib.suppress(OSError):
                bench.store(view, folder, RESCUED_BYTES)
            raise
        tail = bench.store(view, folder)
        require_room(view.folder)
        line.end("done" if ending.exit_code == 0 else "failed")
        if ending.exit_code != 0:
            how = "timed out" if ending.timed_out else f"exited with {ending.exit_code}"
            raise UserError(f"`setup` {how}. Its log ends:\n{tail}", f"The whole log is {folder}/log.txt.")
    bench.workspace.adopt(view)


class Runner:
    """For one case."""

    def __init__(
        self, bench: Bench, monitor: Monitor, progress: Progress, stop: threading.Event, check_started: float
    ) -> None:
        self._bench = self.base = bench  # `base` is for the runs of another commit
        self._monitor = monitor
        self._progress = progress
        self._stop = stop
        self._check_started = check_started
        self._numbers = itertools.count(1)
        self._last_ended = 0.0
        self._must_run_alone = False
        self._turn = CardLock(monitor.uuids, "turn")
        self._tenancy = CardLock(monitor.uuids, "memory")  # shared by runs that take turns

    def close(self) -> None:
        self._turn.close()
        self._tenancy.close()

    def run(self, runs: Sequence[Run]) -> list[Result]:
        """A run is left out once one just like it has failed: it would only do the same."""
        results: list[Result] = []
        waiting = list(runs)
        while waiting := [run for run in waiting if not any(_failed_like(run, result) for result in results)]:
            overlaps = not self._must_run_alone and may_overlap(self._bench, waiting[0].case)
            group = waiting[: LARGEST_GROUP if overlaps else 1]
            try:
                results += self._together(group) if overlaps else [self._alone(group[0])]
                waiting = waiting[len(group) :]
            except MustRunAlone as reason:
                self._must_run_alone = True
                self._progress.say(f"starting again, one run at a time: {reason}")
        return results

    def _alone(self, run: Run) -> Result:
        with self._tenancy.held(self._stop), self._attempts([run]) as (attempts, results):
            with self._monitor.watching(run.timed):
                self._monitor.listen()
                ending = supervise(attempts[0].start(self._check_started), self._stop)
                self._monitor.listen()
            results.append(attempts[0].result(ending))
        return results[0]

    def _together(self, runs: Sequence[Run]) -> list[Result]:
        with self._tenancy.held(self._stop, shared=True), self._attempts(runs) as (attempts, results):
            seats: list[Seat] = []
            watches: list[Watch] = []
            try:
                for run, attempt in zip(runs, attempts, strict=True):
                    leaders = [seat for other, seat in zip(runs, seats, strict=False) if run.is_compared_with(other)]
                    seats.append(Seat(attempt.view.records, leaders[-1] if leaders else None))
                    leader = leaders[-1].trail if leaders else None
                    watches.append(attempt.start(self._check_started, len(runs), leader))
                with self._monitor.watching(any(run.timed for run in runs)):
                    endings = Rota(seats, watches, self._turn, self._monitor).run(self._stop)
            finally:
                with ThreadPoolExecutor(LARGEST_GROUP) as pool:  # each may need a grace period
                    list(pool.map(lambda watch: watch.running.close(), watches))
                for seat in seats:
                    seat.close()
            finished = [attempt.result(ending) for attempt, ending in zip(attempts, endings, strict=True)]
            if reason := harm_in(finished, self._check_started):
                raise MustRunAlone(reason)
            results += finished
        suspects = [result for result, seat in zip(results, seats, strict=True) if seat.left_after_pause]
        suspect = next((result for result in suspects if not (result.stopped or trouble_with(result))), None)
        if len(runs) > 1 and suspect and not self._is_as_long_alone(suspect):
            for attempt in attempts:
                attempt.forget()
            raise MustRunAlone(BY_THE_CLOCK)
        return results

    def _is_as_long_alone(self, result: Result) -> bool:
        """A time limit that passes while runs wait stops them all at one step, and they would seem to agree."""
        witness = self._alone(replace(result.run, purpose="see where it ends alone", timed=False))
        self._bench.forget(witness.folder)
        return witness.step_count == result.step_count

    @contextlib.contextmanager
    def _attempts(self, runs: Sequence[Run]) -> Iterator[tuple[list[Attempt], list[Result]]]:
        """Yields the attempts, and a list for their results."""
        attempts: list[Attempt] = []
        results: list[Result] = []
        hurried = False
        try:
            for run in runs:
                attempts.append(
                    Attempt(self.base if run.base else self._bench, run, next(self._numbers), self._progress)
                )
            # Two runs must not share a second of the clock, or a seed taken from it would pass.
            pause(self._stop, max(math.floor(self._last_ended) + 1 - time.time(), 0))
            yield attempts, results
        except (MustRunAlone, OSError, KeyboardInterrupt) as error:
            crowded = isinstance(error, OSError) and error.errno in DISK_FULL and len(runs) > 1
            if crowded or isinstance(error, MustRunAlone):
                for attempt in attempts:
                    attempt.forget()
                raise MustRunAlone("the disk is full" if crowded else str(error)) from None
            hurried = True
            for attempt in attempts:
                attempt.rescue()
            raise
        finally:
            self._last_ended = time.time()
            for attempt, result in itertools.zip_longest(attempts, results):
                attempt.close(result, hurried)


def _failed_like(run: Run, result: Result) -> bool:
    return run.is_compared_with(result.run) and trouble_with(result) is not None
