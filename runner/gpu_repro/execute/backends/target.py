"""Where the runs of each case take place: on this machine, or in which image."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from gpu_repro.errors import UserError
from gpu_repro.execute.backends.inspect_env import survey
from gpu_repro.execute.backends.interface import Launcher
from gpu_repro.execute.backends.local import LocalLauncher
from gpu_repro.execute.workspace.run_dirs import Workspace
from gpu_repro.gpu.selection import is_cdi
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Problem
from gpu_repro.spec.environment import Environment
from gpu_repro.spec.model import Spec

LOCAL, CONTAINER = BACKENDS = ("local", "container")
INSIDE = "GPU_REPRO_INSIDE"  # our image sets it to its own name
STARTED_FROM = "GPU_REPRO_IMAGE"  # the line from `gpu-repro image` sets it to the image's id


@dataclass(frozen=True)
class Target:
    backend: Launcher
    gpus: tuple[str, ...] | None
    facts: Mapping[str, str] = field(default_factory=dict)  # for the report's `environment`
    packages: Mapping[str, str] = field(default_factory=dict)
    problems: tuple[Problem, ...] = ()


def for_each_case(spec: Spec, make: Callable[[Environment], Target]) -> list[Target]:
    """Cases with one environment share one venue."""
    distinct = {repr(environment): environment for environment in spec.environments}
    made = {key: make(environment) for key, environment in distinct.items()}
    return [made[repr(environment)] for environment in spec.environments]


def choose_backend(spec: Spec, asked: str | None) -> str:
    if asked is not None:
        return asked
    if INSIDE in os.environ:
        _require_right_image(spec)
        return LOCAL
    return CONTAINER if any(e.image or e.needs_build for e in spec.environments) else LOCAL


def _require_right_image(spec: Spec) -> None:
    """A check in another environment than the spec's would answer another question."""
    if len({(e.image, e.dockerfile, e.requirements, e.packages) for e in spec.environments}) > 1:
        raise UserError("The cases need different images, and this is one container.", "Run the check on the host.")
    wanted = spec.environments[0]
    other = wanted.image and _repository(wanted.image) != _repository(os.environ[INSIDE])
    if STARTED_FROM not in os.environ and (other or wanted.needs_build):
        raise UserError(
            "This image was not built for the spec's `environment`.",
            "On the host, `gpu-repro image` builds the one that is, and prints its `docker run` line. "
            "To check in this image anyway, pass --backend local.",
        )


def _repository(image: str) -> str:
    folder, _, name = image.partition("@")[0].rpartition("/")
    return f"{folder}/{name.partition(':')[0]}"


def local_venue(
    environment: Environment, workspace: Workspace, gpus: tuple[str, ...] | None, needs_gpu: bool
) -> Target:
    if any(map(is_cdi, gpus or ())):
        raise UserError("Only a container engine understands CDI names.", "Give --gpus numbers or UUIDs, such as 0,1.")
    backend = LocalLauncher()
    image = os.environ.get(STARTED_FROM)
    problems: tuple[Problem, ...] = ()
    if image is None and environment.needs_build:
        message = "The local back end installs nothing, so the runs used the packages that were already there."
        problems = (
            Problem(message, "Pass --backend container to build the spec's `environment`.", severity=Severity.WARNING),
        )
    if INSIDE not in os.environ:
        return Target(backend, gpus, problems=problems)
    found = survey(backend, workspace.scratch, gpus)
    facts = {"image": os.environ[INSIDE]} | ({"image_id": image} if image else {})
    return Target(backend, gpus, facts, found.packages, problems + found.driver_problems(needs_gpu))
