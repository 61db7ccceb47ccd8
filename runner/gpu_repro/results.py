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
        """The processes that took steps of the run's unit, in an order that is the same in every run."""
        stepping = [process for process in self.processes if process.unit is not None]
        unit = max((process.unit for process in stepping), key=UNITS.index, default=None)
        chosen = [process for process in stepping if process.unit == unit]
        return tuple(sorted(chosen, key=_role_order))

    @property
    def step_count(self) -> int:
        return max((process.step_count for process in self.trainers), default=0)

    @property
    def stopped(self) -> bool:
        return any(process.stopped for process in self.processes)

    def notes(self, *kinds: str) -> Iterator[Note]:
        return (note for process in self.processes for note in process.notes if note.kind in kinds)


def _role_order(process: Process) -> tuple[object, ...]:
    role = process.role
    return (role.get("rank") or 0, role.get("child", []), role.get("command", 0), process.started)
