"""A `Scheduler` decides when runs start. `Runner` does the rest for it."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from gpu_repro.execute.active_run import ActiveRun
from gpu_repro.plan.runs import Run
from gpu_repro.recording.run_folder import Recording


class MustRunAlone(Exception):
    """Runs that overlapped do not count, and must start again one at a time. The text says why."""


class Scheduler(Protocol):
    def run(self, runs: Sequence[Run]) -> list[Recording]:
        """Carry out the runs. A timed one has the GPU to itself. One may be left out once one like it has failed."""


class Runner(Protocol):
    """What a scheduler can do with runs."""

    def prepared(self, runs: Sequence[Run]) -> AbstractContextManager[list[ActiveRun]]:
        """Make each run's copy of the project, and clean up after the block however it ends."""

    def start_if_due(self, active: ActiveRun, shares: bool) -> None:
        """Start a run, unless one that it is compared with has only just started."""

    def timing(self, active: ActiveRun) -> AbstractContextManager[None]:
        """Sample the GPU during the block, if the run is timed."""

    def pause(self) -> None:
        """Sleep for a moment. It raises if the check is interrupted, or the budget is spent."""

    def finish(self, active: ActiveRun) -> Recording:
        """Store a run that has ended."""

    def discard(self, recording: Recording) -> None:
        """Delete a stored run that does not count."""
