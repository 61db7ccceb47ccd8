"""Judge a stored check again from its run folders alone, with no project, spec file, torch or GPU.

The checks run as they did the first time, and are handed the stored recordings instead of new ones. That replays a
user's results in a debugger, and shows that nothing but the recordings went into the report.
"""

from collections.abc import Sequence
from pathlib import Path

from gpu_repro.checks.interface import CaseContext
from gpu_repro.errors import BudgetSpent, NotStored, UserError
from gpu_repro.model.report import Report
from gpu_repro.pipeline.judge_case import judge_case
from gpu_repro.plan.runs import Run
from gpu_repro.recording.run_folder import Recording
from gpu_repro.report.build import build_report


class StoredExecutor:
    """The `Executor` that answers from the run folders of one case."""

    def __init__(self, recordings: Sequence[Recording]) -> None:
        self._recordings = recordings
        self._batch = 0

    def execute(self, runs: Sequence[Run], budgeted: bool = False, next_timed: Run | None = None) -> list[Recording]:
        self._batch += 1
        stored = [recording for recording in self._recordings if recording.batch == self._batch]
        if budgeted and not stored and any(recording.budget_spent for recording in self._recordings):
            raise BudgetSpent
        # Runs are left out only after one like them has failed.
        failed = [recording.run for recording in stored if not recording.ok]
        in_order, unanswered = [], []  # a run that was repeated has a later number than those after it
        for run in runs:
            if found := [index for index, recording in enumerate(stored) if recording.run == run]:
                in_order.append(stored.pop(found[0]))
            else:
                unanswered.append(run)
        if stored:
            raise NotStored(f"{stored[0].path} is not a run that this gpu-repro asks for.", "Run the check again.")
        for run in unanswered:
            if not any(map(run.is_compared_with, failed)):
                missing = f"{run.mode}, seed {run.seed}, {run.purpose}"
                raise NotStored(f"Case {run.case.number} has no stored run for: {missing}.", "Run the check again.")
        return in_order

    def source_of(self, file: str) -> bytes | None:
        return next((one.sources[file].encode("latin-1") for one in self._recordings if file in one.sources), None)

    def changed_data(self) -> Sequence[str]:
        return [path for recording in self._recordings for path in recording.changed_data]


def judge_again(out: Path) -> Report:
    """Build the report of the check whose output folder is `out`. Raises UserError if a run is missing or damaged."""
    cases, request = [], None
    groups: dict[object, list[CaseContext]] = {}
    for case_folder in sorted((out / "runs").glob("case-*"), key=lambda folder: (len(folder.name), folder.name)):
        folders = sorted(case_folder.glob("[0-9]*-*"), key=lambda folder: int(folder.name.partition("-")[0]))
        if recordings := [Recording.load(folder) for folder in folders]:
            first = recordings[0]
            request = first.request
            alike = groups.setdefault(request.spec.fixed_values(first.run.case.values), [])
            alike.append(CaseContext(request, first.run.case, first.machine, StoredExecutor(recordings), alike))
            cases.append(judge_case(alike[-1]))
    if request is None:
        raise UserError(f"{out} holds no run.", "Name the output folder of `gpu-repro check`.")
    return build_report(request, cases, [])
