"""A `Recording`: one finished run, as its folder holds it. Everything is judged from recordings."""

import bisect
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from gpu_repro.model.finding import Problem
from gpu_repro.model.metric_kinds import is_result
from gpu_repro.probe.protocol.events import EnvironmentUsed, Event, RanWithoutTorch
from gpu_repro.recording.failure import failure_of
from gpu_repro.recording.manifest import Manifest, read_manifest
from gpu_repro.recording.metrics.readings import Reading
from gpu_repro.recording.process_record import Process, read_processes
from gpu_repro.spec.model import LOGGED_LOSS, LOSS

E = TypeVar("E", bound=Event)

CLOCK_SLACK = 0.02  # seconds by which the clock that stamps files may lag


@dataclass(frozen=True, kw_only=True)
class Recording(Manifest):
    """A run's manifest, together with its log and the records of its processes."""

    path: Path
    processes: tuple[Process, ...]

    @staticmethod
    def load(path: Path) -> "Recording":
        """Open a run folder. Raises UserError if its manifest cannot be read."""
        return Recording.of(read_manifest(path), path)

    @staticmethod
    def of(manifest: Manifest, path: Path) -> "Recording":
        """Join a manifest with the records in the folder at `path`."""
        processes, stop = read_processes(path), manifest.exit.first_stop
        if stop is not None:
            # A program that a shell script starts after we stopped the training gets as far as chance lets it.
            processes = [process for process in processes if process.started <= stop + CLOCK_SLACK]
        if any(process.has_loss for process in processes):
            # A file's `loss` may be that of a test set, and must not pass for the one that the probe recorded.
            renamed = {LOGGED_LOSS if name == LOSS else name: reading for name, reading in manifest.undeclared.items()}
            manifest = replace(manifest, undeclared=renamed)
        together = [one for group in _by_test(processes).values() for one in _seen_together(group)]
        return Recording(**vars(manifest), path=path, processes=tuple(sorted(together, key=lambda one: one.path)))

    @cached_property
    def tests(self) -> Mapping[str, "Recording"]:
        """The part of the run that each pytest test made, in the order in which they began. Empty without pytest."""
        return {test: self.part(group) for test, group in _by_test(self.processes).items() if test}

    def of_test(self, test: str | None) -> "Recording":
        """Return the part that one test made, or with None all that no test did."""
        if test is not None:
            return self.tests.get(test) or self.part([])
        return self.part([one for one in self.processes if not one.test]) if self.tests else self

    def part(self, processes: Sequence[Process]) -> "Recording":
        """Return the run with only these processes. Metrics and output files are those of the whole, so it has none."""
        return replace(self, processes=tuple(processes), readings={}, undeclared={}, unread={}, outputs={})

    @cached_property
    def failure(self) -> Problem | None:
        """Why this run is no evidence, if it is not."""
        return failure_of(self)

    @property
    def ok(self) -> bool:
        return self.failure is None

    @cached_property
    def trainers(self) -> tuple[Process, ...]:
        """The processes that took steps, strongest unit first, in an order that is the same in every run."""
        stepping = sorted((process for process in self.processes if process.unit is not None), key=_role_order)
        # When we stop the training, a launcher that only tried the model may be cut off at any point.
        return tuple(one for one in stepping if one.unit == stepping[0].unit or one.test or not self.stopped)

    @property
    def has_steps(self) -> bool:
        """Whether we saw PyTorch steps. A run without any is compared only by its metrics and files."""
        return bool(self.trainers)

    @property
    def trainer(self) -> Process:
        """The first of the trainers: rank 0, if there are ranks. Only for a run that has steps."""
        return self.trainers[0]

    @property
    def main_trainers(self) -> list[Process]:
        """The trainers of the strongest unit, whose steps are the run's steps. Each test has its own."""
        strongest = {process.test: process.unit for process in reversed(self.trainers)}
        return [process for process in self.trainers if process.unit == strongest[process.test]]

    @property
    def step_count(self) -> int:
        return self.steps_where(lambda process: process.step_count)

    def steps_where(self, steps_of: Callable[[Process], int]) -> int:
        """Count steps over the main trainers. The processes and threads of one rank add up, and ranks run abreast."""
        by_rank: Counter[int] = Counter()
        for process in self.main_trainers:
            by_rank[process.role.rank or 0] += steps_of(process)
        return max(by_rank.values(), default=0)

    def steps_at(self, clock: float) -> int:
        """Return how many steps were done at that time."""
        return self.steps_where(lambda process: bisect.bisect_right(process.series.clock, clock))

    @property
    def stopped(self) -> bool:
        """Whether we stopped the script at the step limit."""
        return any(process.stopped for process in self.processes)

    @property
    def non_finite(self) -> bool:
        """Whether a trained weight became NaN or infinite."""
        return any(process.non_finite for process in self.trainers)

    @property
    def on_gpu(self) -> bool:
        return any("cuda" in process.versions for process in self.trainers)

    @property
    def versions(self) -> Mapping[str, str]:
        """The device and the libraries of the process that trained, with PyTorch or without."""
        if self.has_steps:
            return self.trainer.versions
        reported = [event.versions for event in self.events(RanWithoutTorch)]
        return max(reported, key=lambda found: (found.get("device", "CPU") != "CPU", len(found)), default={})

    @property
    def script(self) -> str:
        """The user's file that the training process was started with, or "" if we did not see one."""
        events = (event for process in (*self.trainers, *self.processes) for event in process.events)
        return next((event.script for event in events if isinstance(event, EnvironmentUsed) and event.script), "")

    def events(self, kind: type[E]) -> list[E]:
        """The events of one kind, from all processes."""
        return [event for process in self.processes for event in process.events if isinstance(event, kind)]

    @property
    def has_only_undeclared(self) -> bool:
        """Whether there is nothing to go by but undeclared metrics."""
        return not (self.has_steps or self.readings or self.outputs)

    @cached_property
    def undeclared_results(self) -> dict[str, Reading]:
        """The undeclared metrics that are named like a result."""
        return {name: reading for name, reading in self.undeclared.items() if is_result(name)}

    def reading(self, name: str) -> Reading | None:
        return self.readings.get(name) or self.undeclared.get(name)


def _by_test(processes: Iterable[Process]) -> dict[str | None, list[Process]]:
    groups: dict[str | None, list[Process]] = {}
    for process in processes:
        groups.setdefault(process.test, []).append(process)
    return groups


def _seen_together(processes: list[Process]) -> list[Process]:
    """Add to each process what only the run as a whole can tell."""
    only_discards = not any(process.trains or process.keeps_outputs for process in processes)
    training_threads = Counter(process.role.rank for process in processes if process.role.thread and process.trains)

    def is_pooled(process: Process) -> bool:
        """Chance decides which of several threads gets which work."""
        is_only_trainer = process.trains and training_threads[process.role.rank] == 1
        return process.pooled or (process.role.thread and not is_only_trainer)

    return [
        replace(process, discarded_count=only_discards, role=replace(process.role, pooled=is_pooled(process)))
        for process in processes
    ]


def _role_order(process: Process) -> tuple[object, ...]:
    role, strength = process.role, process.unit.strength if process.unit else 0
    return -strength, process.test or "", role.rank or 0, role.thread, role.child, role.command, process.started


def events_in(recordings: Iterable[Recording], kind: type[E]) -> list[E]:
    """The events of one kind, from several runs."""
    return [event for recording in recordings for event in recording.events(kind)]


def by_seed(recordings: Iterable[Recording]) -> dict[int, list[Recording]]:
    groups: dict[int, list[Recording]] = {}
    for recording in recordings:
        groups.setdefault(recording.run.seed, []).append(recording)
    return groups
