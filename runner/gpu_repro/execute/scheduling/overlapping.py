"""Runs start together and run freely. Timing runs start up beside them, wait, and then go one after the other."""

import contextlib
from collections.abc import Callable, Sequence

import psutil

from gpu_repro.execute.active_run import ActiveRun
from gpu_repro.execute.scheduling.interface import MustRunAlone, Runner
from gpu_repro.plan.runs import Run
from gpu_repro.probe.protocol.sharing import SerialReason
from gpu_repro.recording.run_folder import Recording

SPARE_MEMORY = 0.1  # of the host's
EARLY_RUNS = 2  # where the CPU bounds a short script's steps, one timing run is seldom enough


class Overlapping:
    """Its `run` raises MustRunAlone as soon as a run cannot share the machine."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._early: list[ActiveRun] = []
        self._closing = contextlib.ExitStack()

    def run(self, runs: Sequence[Run], next_timed: Run | None = None) -> list[Recording]:
        """Runs like `next_timed` start up now, for later calls to use if they ask for such runs."""
        taken = [self._take_early(run) for run in runs]
        if not any(taken):
            self.close()
        with self._runner.prepared([run for run, early in zip(runs, taken, strict=True) if not early]) as prepared:
            fresh = iter(prepared)
            group = [early or next(fresh) for early in taken]
            new = self._closing.enter_context(self._runner.prepared([next_timed] * EARLY_RUNS if next_timed else []))
            self._early += new
            self._follow([*group, *self._early], lambda active: active in new or active.is_waiting)
            for active in group:
                if active.is_waiting:
                    with self._runner.timing(active):
                        active.go_on_alone()
                        self._follow([active], lambda _: False)
            recordings = [self._runner.finish(active) for active in group]
        for active in filter(None, taken):
            active.close(hurried=False)
        return recordings

    def _take_early(self, run: Run) -> ActiveRun | None:
        active = next((active for active in self._early if active.take_over(run)), None)
        self._early = [other for other in self._early if other is not active]
        return active

    @property
    def has_early_run(self) -> bool:
        return bool(self._early)

    def close(self) -> None:
        """End the timing runs that were started early and are not needed."""
        self._early = []
        self._closing.close()

    def _follow(self, group: Sequence[ActiveRun], need_not_end: Callable[[ActiveRun], bool]) -> None:
        """Start the runs, and wait until they have ended."""
        while True:
            for active in group:
                self._runner.start_if_due(active, shares=True)
            going = [active for active in group if not active.poll()]
            if reason := next(filter(None, (active.why_alone() for active in group)), None):
                raise MustRunAlone(reason)
            if all(map(need_not_end, going)):
                return
            memory = psutil.virtual_memory()
            if len(going) > 1 and memory.available < SPARE_MEMORY * memory.total:
                raise MustRunAlone(SerialReason.MEMORY)
            self._runner.pause()
