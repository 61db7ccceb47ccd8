"""Follow-up runs that change one thing, and how far any runs agree."""

import itertools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpu_repro.compare.difference import WRITTEN, Aspect, Difference, earliest
from gpu_repro.compare.divergence import compare
from gpu_repro.model.enums import Mode
from gpu_repro.plan.runs import Run
from gpu_repro.probe.protocol.settings import Instruments, Intervention, Source
from gpu_repro.recording.run_folder import Recording

Execute = Callable[[Sequence[Run]], list[Recording]]  # it may leave out runs that are like one that failed
Point = tuple[int, int]  # a place in a run, as `Difference.order` gives it
THE_END: Point = (sys.maxsize, 0)
RACE_STEPS = 10  # more for runs to take, where they do not always diverge at one step
NEEDS_WHOLE_RUNS = (*WRITTEN, Aspect.FINAL, Aspect.LENGTH, Aspect.PROCESSES)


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
    steps: int | None = None  # it can only shorten the runs
    runs: int = 1


def differences(one: Recording, other: Recording) -> Sequence[Difference]:
    """Return how two runs differ, counting a declared metric that only one of them has."""
    unequal = (
        name for name, reading in one.readings.items() if repr(other.readings[name].value) != repr(reading.value)
    )
    metrics = [Difference(one.step_count, Aspect.METRIC, name, after_last_step=True) for name in unequal]
    comparison = compare(one, other)
    return comparison.differences if comparison.first else metrics


def first_divergence(one: Recording, *others: Recording) -> Difference | None:
    return earliest(found for other in others for found in differences(one, other) if not found.is_clue)


def needs_whole_runs(difference: Difference) -> bool:
    """Whether runs that we stop early would not show this difference."""
    return difference.after_last_step or difference.without_steps or difference.part in NEEDS_WHOLE_RUNS


class Experiments:
    """Starts the follow-up runs of one case and seed. A run that has been made is not made again."""

    def __init__(self, template: Run, execute: Execute, earlier: Sequence[Recording]) -> None:
        self._template = template
        self._execute = execute
        self.made = [one for one in earlier if one.run.seed == template.seed and not (one.run.timed or one.run.base)]
        self._most_steps = max(one.step_count for one in self.made)
        self._differences: dict[tuple[str, str], Sequence[Difference]] = {}
        # Once an op is known to vary that nothing controls, only initial weights and batches can still agree.
        self.only_inputs = False

    def prepare(self, *experiments: Experiment) -> None:
        """Start together all the runs that these still lack."""
        missing: list[Run] = []
        for experiment in experiments:
            found, run = self._runs_of(experiment), self._run_for(experiment)
            if all(one.ok for one in found):
                missing += [run] * (experiment.runs - len(found) - missing.count(run))
        self.made += self._execute(missing)

    def attempt(self, experiment: Experiment) -> list[Recording]:
        """Return an experiment's runs, even if they failed."""
        self.prepare(experiment)
        return self._runs_of(experiment)[: experiment.runs]

    def run(self, *experiments: Experiment) -> list[Recording]:
        """Return the runs of these experiments, or none if any failed, as they then show nothing."""
        self.prepare(*experiments)
        recordings = [recording for experiment in experiments for recording in self.attempt(experiment)]
        return recordings if all(recording.ok for recording in recordings) else []

    def long_enough(self, runs: Sequence[Recording], experiment: Experiment) -> list[Recording]:
        """Return those runs that were allowed at least as many steps as an experiment's."""
        steps = self._run_for(experiment).steps or sys.maxsize
        return [one for one in runs if (one.run.steps or sys.maxsize) >= steps]

    def first_difference(self, runs: Sequence[Recording]) -> Difference | None:
        """Return where these runs diverge, in the steps that they all took."""
        return earliest(self._between(runs[0], other) for other in runs[1:])

    def agree_until(self, runs: Sequence[Recording]) -> Point:
        first = self.first_difference(runs)
        return first.order if first else THE_END

    def steps_to_see(self, runs: Sequence[Recording]) -> int | None:
        """Return after how many steps all of these runs that differ have done so. None if that takes whole runs."""
        firsts = [self._between(*pair) for pair in itertools.combinations(runs, 2)]
        found = list(filter(None, firsts))
        if not found or any(map(needs_whole_runs, found)):
            return None
        steps = {one.overall_step for one in found}
        return max(steps) + 1 if len(steps) == 1 and all(firsts) else 2 * max(steps) + RACE_STEPS

    def differing_pair(self, experiment: Experiment) -> list[Recording]:
        """Return two of an experiment's runs that differ, if any do. A race may spare the first two."""
        for count in (2, 4):
            runs = self.run(experiment._replace(runs=count))
            if other := next((run for run in runs[1:] if self._between(runs[0], run)), None):
                return [runs[0], other]
        return []

    def _between(self, one: Recording, other: Recording) -> Difference | None:
        if (key := (one.folder, other.folder)) not in self._differences:
            self._differences[key] = differences(one, other)
        found = [item for item in self._differences[key] if (item.is_input if self.only_inputs else not item.is_clue)]
        cut_short = [run.step_count for run in (one, other) if run.stopped and run.run.steps != self._template.steps]
        if cut_short:
            found = [item for item in found if not needs_whole_runs(item) and item.overall_step <= min(cut_short)]
        return earliest(found)

    def _runs_of(self, experiment: Experiment) -> list[Recording]:
        alike = [one for one in self.made if Setup.of(one.run) == experiment.setup and not one.run.warm]
        return self.long_enough(alike, experiment)

    def _run_for(self, experiment: Experiment) -> Run:
        setup, purpose, steps, _ = experiment
        # By our clock, a time limit of hours may never be reached.
        limit = 2 * self._most_steps if Source.CLOCK.at(None) in setup.intervention.controls else None
        return replace(
            self._template,
            mode=setup.mode,
            intervention=setup.intervention,
            instruments=setup.instruments,
            purpose=purpose,
            steps=min(filter(None, (steps, limit, self._template.steps)), default=None),
        )
