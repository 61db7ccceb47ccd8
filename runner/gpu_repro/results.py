"""One finished run, as the analysis sees it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from gpu_repro.plan import Run
from gpu_repro.probe.settings import UNITS
from gpu_repro.records import Note, Process


@dataclass(frozen=True)
class Reading:
    """A metric as one run wrote it: a value with its place in time, or why there is none."""

    value: float | None = None
    log_offset: int | None = None
    written: float | None = None
    missing: str = ""


@dataclass(frozen=True)
class Result:
    run: Run
    folder: str  # relative to the output folder
    exit_code: int | None  # None if we ended it
    timed_out: bool
    seconds: float
    log_tail: str
    processes: tuple[Process, ...]
    readings: Mapping[str, Reading]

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

    def notes(self, *kinds: str) -> Iterator[Note]:
        return (note for process in self.processes for note in process.notes if note.kind in kinds)


def _role_order(process: Process) -> tuple[object, ...]:
    role = process.role
    return (
        -UNITS.index(process.unit or ""),
        role.get("rank") or 0,
        role.get("child", []),
        role.get("command", 0),
        process.started,
    )
