"""One finished run, as the analysis sees it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from gpu_repro.notebook.cells import Notebook
from gpu_repro.plan.runs import Run
from gpu_repro.probe.sources.frameworks import RAN
from gpu_repro.recording.artifacts.parts import Output
from gpu_repro.recording.metrics.readings import Reading
from gpu_repro.recording.process_record import Note, Process


@dataclass(frozen=True)
class Recording:
    run: Run
    folder: str  # relative to the output folder
    exit_code: int | None  # None if we ended it
    timed_out: bool
    seconds: float
    log_tail: str
    processes: tuple[Process, ...]
    readings: Mapping[str, Reading]  # the declared metrics
    found: Mapping[str, Reading] = field(default_factory=dict)  # undeclared ones that count
    extras: Mapping[str, Reading] = field(default_factory=dict)  # undeclared ones that only inform
    outputs: Mapping[str, Output] = field(default_factory=dict)
    notebook: Notebook | None = None

    @cached_property
    def trainers(self) -> tuple[Process, ...]:
        """The processes that took steps, strongest unit first, in an order that is the same in every run."""
        stepping = sorted((process for process in self.processes if process.unit is not None), key=_role_order)
        # When we stop the training, a launcher that only tried the model may be cut off at any point.
        return tuple(p for p in stepping if p.unit == stepping[0].unit or not self.stopped)

    @property
    def leaders(self) -> list[Process]:
        """Those whose steps are the run's steps."""
        return [process for process in self.trainers if process.unit == self.trainers[0].unit]

    @property
    def step_count(self) -> int:
        return max((process.step_count for process in self.leaders), default=0)

    @property
    def stopped(self) -> bool:
        return any(process.stopped for process in self.processes)

    @property
    def has_only_found(self) -> bool:
        """Whether there is nothing to go by but the metrics that we find."""
        return not (self.trainers or self.readings or self.outputs)

    @property
    def versions(self) -> Mapping[str, str]:
        """Of the process that trained. A run may have no `trainers`, and still be sound."""
        if self.trainers:
            return self.trainers[0].versions
        noted = [note.detail["versions"] for note in self.notes(RAN)]
        return max(noted, key=lambda found: (found.get("device", "CPU") != "CPU", len(found)), default={})

    def reading(self, name: str) -> Reading | None:
        return self.readings.get(name) or self.found.get(name) or self.extras.get(name)

    def notes(self, *kinds: str) -> Iterator[Note]:
        return (note for process in self.processes for note in process.notes if note.kind in kinds)


def _role_order(process: Process) -> tuple[object, ...]:
    role = process.role
    return (
        -process.unit.strength if process.unit else 0,
        role.get("rank") or 0,
        role.get("child", []),
        role.get("command", 0),
        process.started,
    )
