"""Split an output file into parts with a digest each, so that runs can be compared after their files are gone."""

from dataclasses import dataclass, field
from pathlib import Path

from gpu_repro.errors import Unreadable
from gpu_repro.probe.checkpoints.errors import CannotRead, explaining_errors
from gpu_repro.probe.checkpoints.formats import split_file
from gpu_repro.probe.checkpoints.masks import Masks
from gpu_repro.probe.checkpoints.parts import Part
from gpu_repro.recording import ONE_AT_A_TIME
from gpu_repro.recording.artifacts.keyed_files import parts_by_key


@dataclass(frozen=True)
class OutputFile:
    """One file that a run wrote."""

    name: str
    parts: tuple[Part, ...]
    path: str = ""  # as a save names it: from the project's root, where `name` starts from the working folder
    clock: float = field(default=0, compare=False)  # when it was last written
    result_lines: str = ""  # of an undeclared text file: those with a number that is labelled like a result


@dataclass(frozen=True)
class Output:
    """The files that one entry of the spec's `outputs` stands for, or why there are none."""

    files: tuple[OutputFile, ...] = ()
    missing: str = ""


def read_parts(path: Path, run_folder: Path, by_key: bool = True) -> tuple[Part, ...]:
    """Return the parts of an output file, or raise Unreadable. `run_folder` is masked wherever the file names it.

    Without `by_key`, JSON and tables are one part, which is much faster.
    """
    masks = Masks(str(run_folder))
    try:
        with ONE_AT_A_TIME, explaining_errors(), path.open("rb") as file:
            return (parts_by_key(path, masks) if by_key else ()) or split_file(file, str(path), masks)
    except CannotRead as error:
        raise Unreadable(str(error)) from None
