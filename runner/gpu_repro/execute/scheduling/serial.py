"""One run at a time: the reference, with which overlapping must agree."""

from collections.abc import Sequence

from gpu_repro.execute.scheduling.interface import Runner
from gpu_repro.plan.runs import Run
from gpu_repro.recording.run_folder import Recording


class Serial:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def run(self, runs: Sequence[Run]) -> list[Recording]:
        done: list[Recording] = []
        for run in runs:
            if all(earlier.ok for earlier in done if run.is_compared_with(earlier.run)):
                done.append(self._alone(run))
        return done

    def _alone(self, run: Run) -> Recording:
        with self._runner.prepared([run]) as (active,):
            with self._runner.timing(active):
                while not active.poll():
                    self._runner.start_if_due(active, shares=False)
                    self._runner.pause()
            return self._runner.finish(active)
