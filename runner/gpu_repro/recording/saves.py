"""The files that a run saved with torch.save or safetensors, from the records of all its processes."""

import bisect
import os
from collections.abc import Iterator
from dataclasses import dataclass

from gpu_repro.probe.checkpoints.parts import Part
from gpu_repro.probe.protocol.record import Saved, SavedNames
from gpu_repro.recording.process_record import Process
from gpu_repro.recording.run_folder import Recording


@dataclass(frozen=True, eq=False)
class Save:
    """One call that saved a file."""

    line: Saved
    names: SavedNames
    rank: int | None
    exact_step: int | None  # None if chance decides it, as in a background thread
    step: int  # for reports: the steps that the run had taken by then

    @property
    def name(self) -> str:
        """The file's path, or else the line that saved it."""
        site = self.line.site
        return self.line.file or (f"what {os.path.basename(site.file)}:{site.line} saves" if site else "a saved buffer")

    @property
    def description(self) -> str:
        """The name as it stands in a sentence."""
        return f"the file {self.name}" if self.line.file else self.name

    @property
    def parts(self) -> tuple[Part, ...]:
        """Decoded on each use, as a run may save thousands of times."""
        return tuple(map(Part.decode, self.names.names, self.names.layouts, self.line.digest.split(",")))


def saves_in(recording: Recording) -> list[Save]:
    """Return a run's saves in the order in which they began."""
    saves = (save for process in recording.processes for save in _saves_of(process, recording))
    return sorted(saves, key=lambda save: save.line.clock)


def _saves_of(process: Process, recording: Recording) -> Iterator[Save]:
    names: dict[int, SavedNames] = {}
    for line in process.saves():
        if isinstance(line, SavedNames):
            names[line.id] = line
        else:
            exact = line.step if process.unit is not None and not process.pooled else None
            yield Save(line, names[line.names], process.role.rank, exact, _step(line, exact, process, recording))


def _step(line: Saved, exact: int | None, saver: Process, recording: Recording) -> int:
    """Count the run's steps before a save.

    The clock is coarse. The saver's own count is exact, but before its first step it may be one of model calls.
    """

    def steps_of(process: Process) -> int:
        by_clock = bisect.bisect_right(process.series.clock, line.clock)
        return exact if process is saver and exact is not None and by_clock else by_clock

    return recording.steps_where(steps_of)
