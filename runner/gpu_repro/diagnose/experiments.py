"""Runs that change one thing, and what can be concluded from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from gpu_repro.compare.divergence import Difference, compare
from gpu_repro.model.enums import Mode
from gpu_repro.model.finding import Finding
from gpu_repro.plan.runs import Run
from gpu_repro.probe.protocol.settings import Changes
from gpu_repro.recording.failure import trouble_with
from gpu_repro.recording.run_folder import Recording

TRY_FIXES = "try the fixes"

Execute = Callable[[Sequence[Run]], list[Recording]]  # it may leave out runs that are like one that failed


@dataclass(frozen=True)
class Cause:
    finding: Finding  # its severity is settled last
    fix: Changes | None  # the printed change, where we can make it from outside
    survives_strict: bool


@dataclass(frozen=True)
class Setup:
    mode: Mode
    changes: Changes

    def plus(self, *changes: Changes | None) -> "Setup":
        combined = self.changes
        for change in filter(None, changes):
            combined = combined.plus(change)
        return Setup(self.mode, combined)

    def but(self, **fields: Any) -> "Setup":
        return Setup(self.mode, replace(self.changes, **fields))


class Experiment(NamedTuple):
    setup: Setup
    purpose: str
    steps: int | None = None  # it can only shorten the run


@dataclass(frozen=True)
class Baseline:
    """A run to compare experiments with. `noise` is where it parts from a repeat of itself, if it does."""

    setup: Setup
    result: Recording
    noise: Difference | None = None
    steady_inputs: bool = True

    def moved_by(self, other: Recording) -> Difference | None:
        """Through noise, only the initial weights and the batches can still be trusted to tell."""
        if self.noise is None:
            return first_divergence(self.result, other)
        inputs = compare(self.result, other).inputs
        trusted = inputs and (self.steady_inputs or inputs.step < self.noise.step) and inputs.part != "length"
        return inputs if trusted else None


def with_fixes(causes: Sequence[Cause], *more: Changes | None) -> Setup:
    """The script as written, with only the changes that we print."""
    return Setup(Mode.AS_WRITTEN, Changes()).plus(*(cause.fix for cause in causes), *more)


def first_divergence(one: Recording, *others: Recording) -> Difference | None:
    """The first difference of any kind, declared metrics included."""
    if first := compare(one, *others).first:
        return first
    for name, reading in one.readings.items():
        if any(repr(other.readings[name].value) != repr(reading.value) for other in others):
            return Difference(one.step_count, "metric", name, after_last_step=True)
    return None


def baseline_of(setup: Setup, results: Sequence[Recording]) -> Baseline:
    noise = first_divergence(*results)
    return Baseline(setup, results[0], noise, noise is None or compare(*results).inputs is None)


class Experiments:
    """Starts follow-up runs of one case and seed."""

    def __init__(self, template: Run, execute: Execute) -> None:
        self._template = template
        self._execute = execute
        self._ready: list[Recording] = []

    def prepare(self, experiments: Sequence[Experiment]) -> None:
        """Run these together now. Asking for one of them later then costs nothing."""
        missing, ready = [], [result.run for result in self._ready]
        for run in map(self._run_for, experiments):
            if run in ready:
                ready.remove(run)
            else:
                missing.append(run)
        self._ready += self._execute(missing)

    def attempt(self, setup: Setup, purpose: str, steps: int | None = None) -> Recording:
        experiment = Experiment(setup, purpose, steps)
        self.prepare([experiment])
        return self._ready.pop([result.run for result in self._ready].index(self._run_for(experiment)))

    def _run_for(self, experiment: Experiment) -> Run:
        setup, purpose, steps = experiment
        limit = min(filter(None, (steps, self._template.steps)), default=None)
        return replace(
            self._template, mode=setup.mode, changes=setup.changes, purpose=purpose, steps=limit, timed=False
        )

    def run(self, setup: Setup, purpose: str, steps: int | None = None) -> Recording | None:
        """None if it failed: a failed experiment shows nothing."""
        result = self.attempt(setup, purpose, steps)
        return None if trouble_with(result) else result

    def repeat(self, setup: Setup, purpose: str, count: int = 2, steps: int | None = None) -> list[Recording]:
        """Empty if any failed."""
        self.prepare([Experiment(setup, purpose, steps)] * count)
        results = []
        for _ in range(count):
            if (result := self.run(setup, purpose, steps)) is None:
                return []
            results.append(result)
        return results

    def was_chance(self, result: Recording, baseline: Baseline) -> bool:
        """For a change that has the same effect each time, such as another hash seed. A race does not repeat itself."""
        again = None if baseline.noise else self.run(Setup(result.run.mode, result.run.changes), "the same again")
        return again is not None and first_divergence(result, again) is not None


def confirm(finding: Finding, runs: int) -> Finding:
    return replace(finding, fix=finding.fix and replace(finding.fix, confirmed_by=runs))
