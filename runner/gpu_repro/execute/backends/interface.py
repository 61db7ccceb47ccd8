"""What a back end must do: start a command, say when it has ended, and leave nothing behind."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

PACKAGE = Path(__file__).parents[2]
# The code that runs in the user's process.
PROBE, NOTEBOOK, REPLACEMENTS = (PACKAGE / name for name in ("probe", "notebook", "replacements"))
PROJECT_MOUNT = "/gpu-repro/project"  # in a container, editable installs find the project here


@dataclass(frozen=True)
class Launch:
    argv: tuple[str, ...]
    cwd: Path
    env: Mapping[str, str]  # on top of the back end's own environment
    python_path: Path | None  # goes in front of whatever PYTHONPATH turns out to be
    log: Path  # stdout and stderr go straight here: the probe reads its size
    gpus: tuple[str, ...] | None  # None: all that there are
    project: Path | None = None  # the run's copy of the project


class Running(Protocol):
    def wait(self, seconds: float) -> int | None:
        """The exit code, or None if it is still running after that time."""

    def close(self) -> None:
        """End the command and all that it started."""


class Launcher(Protocol):
    def python(self) -> str:
        """The interpreter for a spec's `script`."""

    def cache(self) -> Path | None:
        """Where runs may keep bytecode and compiled kernels for each other."""

    def start(self, launch: Launch) -> Running: ...
