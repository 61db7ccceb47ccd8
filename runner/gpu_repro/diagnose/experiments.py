"""Follow-up runs that change one thing, and what can be concluded from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpu_repro.compare.difference import Aspect, Difference
from gpu_repro.compare.divergence import compare
from gpu_repro.model.enums import Mode
from gpu_repro.model.finding import Finding
from gpu_repro.plan.runs import Run
from gpu_repro.probe.protocol.settings import Instruments, Intervention
from gpu_repro.recording.run_folder import Recording

TRY_FIXES = "try the fixes"
Execute = Callable[[Sequence[Run]], list[Recording]]  # it may leave out runs that are like one that failed


@dataclass(frozen=True)
class Cause:
    """A finding, with what the search needs to know about it. Its severity is settled last."""

    finding: Finding
    fix: Intervention | None = None  # the printed fix, where we can apply it from outside
    survives_strict: bool = False  # deterministic mode does not cure it
    only_by_fix: bool = False  # the only evidence for it is that runs agree with its fix


@dataclass(frozen=True)
class Setup:
    """The settings of an experiment."""

    mode: Mode
    intervention: Intervention = field(default_factory=Intervention)
    instruments: Instruments = field(default_factory=Instruments)

    @staticmethod
    def of(run: Run) -> "Setup":
        return Setup(run.mode, run.intervention, run.instruments)

    def plus(self, *interventions: Intervention | None) -> "Setup":
        combined = self.intervention
        for intervention in filter(None, interventions):
            combined |= intervention
        return replace(self, intervention=combined)

    def recording(self, instruments: Instruments) -> "Setup":
        """The same setup with these instruments instead of its own."""
        return replace(self, instruments=instruments)


class Experiment(NamedTuple):
    setup: Setup
    purpose: str
    steps: int | None = None  # it can only shorten the run


@dataclass(frozen=True)
class Baseline:
    """A run to compare experiments with."""

    setup: Setup
    recording: Recording
    noise: Difference | None = None  # where it diverges from a repeat of itself, if it does
    steady_inputs: bool = True  # even so, its initial weights and batches repeat

    @staticmethod
    def of(setup: Setup, repeats: Sequence[Recording]) -> "Baseline":
        noise = first_divergence(*repeats)
        return Baseline(setup, repeats[0], noise, noise is None or compare(*repeats).inputs is None)

    def moved_by(self, other: Recording) -> Difference | None:
        """Return where `other` diverges from the baseline.

        If the baseline is itself nondeterministic, only initial weights and batches are compared.
        """
        if self.noise is None:
            return first_divergence(self.recording, other)
        inputs = compare(self.recording, other).inputs
        if inputs is None or inputs.part == Aspect.LENGTH:
            return None
        return inputs if self.steady_inputs or inputs.step < self.noise.step else None


def with_fixes(causes: Sequence[Cause], *more: Intervention | None) -> Setup:
    """The script as written, with only the changes that we print."""
    return Setup(Mode.AS_WRITTEN).plus(*(cause.fix for cause in causes), *more)


def first_divergence(one: Recording, *others: Recording) -> Difference | None:
    """Return the first difference of any kind, counting a declared metric that only some runs have."""
    if first := compare(one, *others).first:
        return first
    for name, reading in one.readings.items():
        if any(repr(other.readings[name].value) != repr(reading.value) for other in others):
            return Difference(one.step_count, Aspect.METRIC, name, after_last_step=True)
    return None


def confirmed(finding: Finding, runs: int) -> Finding:
    """Mark a finding's fix as confirmed by that many identical runs."""
    return replace(finding, fix=finding.fix and replace(finding.fix, confirmed_by=runs))


class Experiments:
    """Starts the follow-up runs of one case and seed."""

    def __init__(self, template: Run, execute: Execute) -> None:
        self._template = template
        self._execute = execute
        self._ready: list[Recording] = []

    def prepare(self, experiments: Sequence[Experiment]) -> None:
        """Run these together now. Asking for one of them later then costs nothing."""
        missing, ready = [], [recording.run for recording in self._ready]
        for run in map(self._run_for, experiments):
            if run in ready:
                ready.remove(run)
            else:
                missing.append(run)
        self._ready += self._execute(missing)

    def attempt(self, setup: Setup, purpose: str, steps: int | None = None) -> Recording:
        """Run one experiment, and return its recording even if it failed."""
        experiment = Experiment(setup, purpose, steps)
        self.prepare([experiment])
        ready = [recording.run for recording in self._ready]
        return self._ready.pop(ready.index(self._run_for(experiment)))

    def run(self, setup: Setup, purpose: str, steps: int | None = None) -> Recording | None:
        """Run one experiment. Returns None if it failed, as it then shows nothing."""
        recording = self.attempt(setup, purpose, steps)
        return recording if recording.ok else None

    def repeat(self, setup: Setup, purpose: str, count: int = 2, steps: int | None = None) -> list[Recording]:
        """Run one experiment several times. Returns no recordings if any run failed."""
        self.prepare([Experiment(setup, purpose, steps)] * count)
        recordings = []
        for _ in range(count):
            if (recording := self.run(setup, purpose, steps)) is None:
                return []
            recordings.append(recording)
        return recordings

    def was_chance(self, recording: Recording, baseline: Baseline) -> bool:
        """Repeat an experiment that moved the result, to see whether a race did that instead.

        This is for a change that has the same effect each time, such as another hash seed.
        """
        again = None if baseline.noise else self.run(Setup.of(recording.run), "the same again")
        return again is not None and first_divergence(recording, again) is not None

    def _run_for(self, experiment: Experiment) -> Run:
        setup, purpose, steps = experiment
        return replace(
            self._template,
            mode=setup.mode,
            intervention=setup.intervention,
            instruments=setup.instruments,
            purpose=purpose,
            steps=min(filter(None, (steps, self._template.steps)), default=None),
        )
