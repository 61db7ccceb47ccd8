"""What the recordings say about files that one run made and another could find."""

import math
from collections.abc import Sequence

from gpu_repro.probe.protocol.events import FileMade, FirstStepTaken, OutsideFileFound, OutsideFileRead
from gpu_repro.recording.run_folder import CLOCK_SLACK, Recording, events_in

File = FileMade | OutsideFileRead | OutsideFileFound


def first_step_time(recording: Recording) -> float:
    """Return when a run ended its first step, or infinity if we saw none."""
    events = recording.trainer.events if recording.has_steps else ()
    return max((event.clock for event in events if isinstance(event, FirstStepTaken)), default=math.inf)


def caches_made(recording: Recording) -> list[FileMade]:
    """Return what a run looked for, made before its first step, and did not write again.

    Without steps, a cache cannot be told from a result.
    """
    deadline = first_step_time(recording)
    return [made for made in recording.events(FileMade) if made.written <= deadline < math.inf]


def files_passed_on(first: Recording, runs: Sequence[Recording]) -> list[File]:
    """Return the files outside the project that `first` wrote and other runs read, and then those that they found."""
    began = min((process.started for process in first.processes), default=math.inf) - CLOCK_SLACK
    used: list[File] = [*events_in(runs, OutsideFileRead), *events_in(runs, OutsideFileFound)]
    return [file for file in used if began <= file.written <= began + first.seconds + CLOCK_SLACK]
