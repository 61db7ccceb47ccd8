"""What a back end must do: prepare a place for runs, start a command there, and leave nothing behind."""

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from gpu_repro.execute.workspace.run_dirs import Workspace
from gpu_repro.gpu.devices import Gpu, gpus_named
from gpu_repro.model.finding import Problem
from gpu_repro.recording.manifest import Machine
from gpu_repro.spec.environment import Environment
from gpu_repro.spec.model import Spec

PACKAGE = Path(__file__).parents[2]
# The code that runs in the user's process, which must be readable wherever that is.
PROBE, NOTEBOOK, REPLACEMENTS = (PACKAGE / name for name in ("probe", "notebook", "replacements"))
PROJECT_MOUNT = "/gpu-repro/project"  # in a container, editable installs find the project here


@dataclass(frozen=True)
class Launch:
    """A command to start."""

    argv: tuple[str, ...]
    cwd: Path
    env: Mapping[str, str]  # on top of the back end's own environment
    python_path: Path | None  # goes in front of whatever PYTHONPATH turns out to be
    log: Path  # stdout and stderr go straight here: the probe reads its size
    gpus: tuple[str, ...] | None  # None: all that there are
    project: Path | None = None  # the run's copy of the project
    port: str = ""  # a free one, for its ranks to meet at


class Running(Protocol):
    """A command that has been started."""

    def wait(self, seconds: float) -> int | None:
        """Return the exit code, or None if it is still running after that time."""

    def close(self) -> None:
        """End the command and all that it started."""


class Launcher(Protocol):
    """Starts commands in one environment. They must see the check's scratch folder under the same path as we do."""

    def python(self) -> str:
        """Return the interpreter for a spec's `script`."""

    def cache(self) -> Path | None:
        """Return the folder in which runs may keep bytecode and compiled kernels for each other."""

    def start(self, launch: Launch) -> Running: ...


@dataclass(frozen=True)
class Target:
    """A place that is ready for the runs of a case: this machine's Python, or one image."""

    launcher: Launcher
    gpus: tuple[str, ...] | None
    facts: Mapping[str, str] = field(default_factory=dict)  # for the report's `environment`
    packages: Mapping[str, str] = field(default_factory=dict)
    problems: tuple[Problem, ...] = ()
    python_version: str = ""  # if `packages` are known
    copied: tuple[str, ...] = ()  # the project's folders and files of which it has an installed copy
    on_this_machine: bool = True  # if not, we cannot lock or monitor its GPUs, nor let its runs overlap

    @property
    def host_gpus(self) -> list[Gpu]:
        """Its GPUs, as NVML shows them here."""
        return gpus_named(self.gpus) if self.on_this_machine else []

    @property
    def machine(self) -> Machine:
        return Machine(tuple(gpu.uuid for gpu in self.host_gpus), self.facts, self.problems)


@dataclass(frozen=True)
class Needs:
    """What a check asks of its back end."""

    spec: Spec
    workspace: Workspace
    gpus: tuple[str, ...] | None  # None: all that there are
    gpu_required: bool
    out: Path  # only one check holds it at a time, so it can label what the back end starts


class Backend(abc.ABC):
    """Turns a spec's `environment` into a place to run."""

    def __init__(self, needs: Needs) -> None:
        self.needs = needs

    @abc.abstractmethod
    def target(self, environment: Environment) -> Target:
        """Prepare an environment, building it if need be. Raises UserError if runs cannot start in it."""

    def for_project(self, workspace: Workspace) -> "Backend | None":
        """Return a back end that builds environments from another version of the project, or None if it builds none.

        That one is closed with this one.
        """
        return None

    def close(self) -> None:  # noqa: B027
        """Release whatever is left when the check ends, however it ends."""

    def targets(self, environments: Sequence[Environment]) -> list[Target]:
        """Return a target for each environment. Equal environments share one."""
        distinct = {repr(environment): environment for environment in environments}
        made = {key: self.target(environment) for key, environment in distinct.items()}
        return [made[repr(environment)] for environment in environments]
