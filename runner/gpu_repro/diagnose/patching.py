"""Put the causes' fixes together as a patch, and try it: in a copy of the project, with no help from the probe."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from gpu_repro.diagnose.experiments import Experiment, Experiments, Setup, first_divergence
from gpu_repro.diagnose.rule import Cause, Changes
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import Mode
from gpu_repro.model.finding import Finding, Language
from gpu_repro.notebook.cells import is_notebook
from gpu_repro.patch.build import Patch, make_patch
from gpu_repro.probe.protocol.events import NotebookRun
from gpu_repro.probe.protocol.settings import Intervention
from gpu_repro.recording.run_folder import Recording, events_in
from gpu_repro.util.text import some

TRY_PATCH = "try the patch"
MOST_TRIES = 3
SourceOf = Callable[[str], bytes | None]


@dataclass(frozen=True)
class Attempt:
    """A patch, with the variables that must be exported beside it."""

    patch: Patch
    setup: Setup
    is_complete: bool  # every cause has its fix in it
    runs: Sequence[Recording] = ()  # none if any failed
    confirmed_by: int = 0

    def settle(self, cause: Cause) -> Finding:
        """Give a cause's finding the lines that the patch has for it, and say whether they are confirmed."""
        finding, edits = cause.finding, self.patch.lines
        changes = next((fix for fix in cause.fixes if fix and all(change in edits for change in fix)), ())
        if finding.fix is None or not self.runs or not (changes or cause.exports):
            return finding
        fix = replace(finding.fix, confirmed_by=self.confirmed_by)
        if changes:
            lines = tuple(dict.fromkeys(line for change in changes for line in edits[change]))
            in_patch = bool(self.patch.diff) and not is_notebook(finding.file or "")
            fix = replace(fix, lines=lines, language=Language.PYTHON, in_patch=in_patch)
        return replace(finding, fix=fix)


class Patcher:
    def __init__(self, experiments: Experiments, source_of: SourceOf, repeats: int) -> None:
        self._experiments = experiments
        self._repeats = repeats
        self._failed: list[Attempt] = []
        notebooks = {
            event.file: event.code.encode(errors="replace") for event in events_in(experiments.made, NotebookRun)
        }
        self._source_of = cache(lambda file: notebooks.get(file) if is_notebook(file) else source_of(file))

    def plan(self, causes: Sequence[Cause], choice: int = 0) -> Attempt:
        """`choice` counts the fixes of each cause that have been tried. One that has no more keeps its last."""
        changes = {}
        is_complete = True
        for cause in causes:
            possible = [fix for fix in cause.fixes if self._can_make(fix)]
            changes.update(dict.fromkeys(possible[min(choice, len(possible) - 1)] if possible else ()))
            is_complete &= bool(possible or cause.exports)
        patch = make_patch(list(changes), self._source_of)
        exports = {name: value for cause in causes for name, value in cause.exports.items()}
        return Attempt(patch, Setup(Mode.AS_WRITTEN, Intervention(variables=exports, edits=patch.edits)), is_complete)

    def experiments_for(self, causes: Sequence[Cause], attempt: Attempt) -> list[Experiment]:
        """A sorted listing is shown to help by one run that lists directories as another disk might."""
        if not attempt.is_complete:
            return [Experiment(attempt.setup, TRY_PATCH)]
        if all(cause.finding.code != Code.LISTING_ORDER for cause in causes):
            return [Experiment(attempt.setup, TRY_PATCH, runs=self._repeats)]
        other_disk = attempt.setup.plus(Intervention(reverses_listings=True))
        return [Experiment(attempt.setup, TRY_PATCH, runs=self._repeats - 1), Experiment(other_disk, TRY_PATCH)]

    def attempt(self, causes: Sequence[Cause], choice: int = 0) -> Attempt:
        attempt = self.plan(causes, choice)
        if attempt.setup == Setup(Mode.AS_WRITTEN):
            return attempt
        runs = self._experiments.run(*self.experiments_for(causes, attempt))
        is_sound = bool(runs) and attempt.is_complete and not any(run.non_finite for run in runs)
        agree = is_sound and first_divergence(*runs) is None
        return replace(attempt, runs=runs, confirmed_by=len(runs) if agree else 0)

    def best(self, causes: Sequence[Cause]) -> Attempt | None:
        """Return the first patch that is confirmed. One that lacks some cause's fix need only run."""
        for choice in range(MOST_TRIES):
            attempt = self.attempt(causes, choice)
            if attempt.confirmed_by or (attempt.runs and not attempt.is_complete):
                return attempt
            if attempt.runs and first_divergence(*attempt.runs):
                self._failed.append(attempt)
        return None

    def with_failed_fixes(self, cause: Cause) -> Cause:
        """Add to a cause's evidence the lines that were tried for it in vain, as its advice may describe them."""
        changes = [change for fix in cause.fixes for change in fix]
        edits = (attempt.patch.lines.get(change, ()) for attempt in self._failed for change in changes)
        tried = list(dict.fromkeys(f"`{line}`" for lines in edits for line in lines))
        if not tried:
            return cause
        return cause.with_evidence(f"A patch with {some(tried)} was tried, and the runs still differed.")

    def _can_make(self, changes: Changes) -> bool:
        return bool(changes) and len(make_patch(changes, self._source_of).lines) == len(set(changes))
