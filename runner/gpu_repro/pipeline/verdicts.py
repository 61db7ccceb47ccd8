"""Collect the cases' reports, and print and store each verdict as soon as it is known."""

import threading
import time
from collections.abc import Callable

from gpu_repro.model.enums import Verdict
from gpu_repro.model.report import CaseReport, Report
from gpu_repro.plan.request import Request
from gpu_repro.report.build import build_report
from gpu_repro.util.progress import Progress

STORING_SHARE = 0.02  # of the time at most, as the report of a large matrix takes long to write


class Verdicts:
    """The latest report on each case. Threads can share it."""

    def __init__(self, request: Request, progress: Progress, store: Callable[[Report], None]) -> None:
        self._request, self._progress, self._store = request, progress, store
        self._cases: dict[int | None, CaseReport] = {}
        self._storing = threading.Lock()
        self._next_store = 0.0

    @property
    def are_complete(self) -> bool:
        return len(self._cases) == len(self._request.case_numbers)

    def cases(self) -> list[CaseReport]:
        return list(self._cases.values())

    def add(self, case: CaseReport) -> None:
        self._cases[case.number] = case

    def add_early(self, case: CaseReport) -> None:
        """Take a report whose explanation is unfinished."""
        is_news = case.number not in self._cases
        self.add(case)
        if not is_news:
            return
        with self._storing:
            if (began := time.monotonic()) >= self._next_store or self.are_complete:
                self._store(build_report(self._request, self.cases(), []))
                self._next_store = began + (time.monotonic() - began) / STORING_SHARE
        name = f"{case.name}: " if case.values else ""
        if case.verdict != Verdict.ERROR:  # which it also is while a required comparison with the base is to come
            self._progress.say(f"{name}{case.verdict} so far. {case.summary}")
        if steps := [mode.first_step for mode in case.modes.values() if mode.first_difference]:
            step = min((step for step in steps if step is not None), default=None)
            self._progress.say(f"{name}runs differ{'' if step is None else f' at step {step}'}; finding the cause")
