"""Turn each case's `environment` into an image, and make sure that runs can start in it."""

import copy
from collections.abc import Sequence
from dataclasses import replace

from gpu_repro.errors import UserError
from gpu_repro.execute.backends.container.build_image import BUILT_LABEL, our_image, project_image
from gpu_repro.execute.backends.container.choose_image import cuda_for, python_for
from gpu_repro.execute.backends.container.engine import Engine, Image, NoGpu, say
from gpu_repro.execute.backends.container.install_environment import EnvironmentInstaller
from gpu_repro.execute.backends.container.launcher import ContainerLauncher
from gpu_repro.execute.backends.inspect_env import ImageInfo, inspect_environment
from gpu_repro.execute.backends.interface import Backend, Needs, Target
from gpu_repro.execute.workspace.run_dirs import Workspace
from gpu_repro.gpu.devices import Gpu, gpus_named
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Problem
from gpu_repro.spec.environment import Environment


class ContainerBackend(Backend):
    """The container back end. All images are built and tried before the first run."""

    def __init__(self, needs: Needs) -> None:
        super().__init__(needs)
        self.engine = Engine(needs.out)
        self.engine.remove_containers()

    def close(self) -> None:
        self.engine.close()

    def for_project(self, workspace: Workspace) -> Backend:
        other = copy.copy(self)
        other.needs = replace(self.needs, workspace=workspace)
        return other

    @property
    def _uses_image_python(self) -> bool:
        """Whether runs are sure to. A `command` or a `setup` may bring a Python and a torch of its own."""
        return self.needs.spec.is_script and self.needs.spec.setup is None

    def target(self, environment: Environment) -> Target:
        """Get or build the image, install the spec's packages on top, and check its torch and the driver."""
        image, gpus, info = self._inspected_base_image(environment)
        info.require_python(environment.pins.get("python"))
        problems: tuple[Problem, ...] = ()
        if environment.requirements or environment.packages:
            old_torch = info.packages.get("torch")
            installer = EnvironmentInstaller(self.engine, self.needs.spec, self.needs.workspace)
            image = installer.derive(image, info, environment)
            info = self._inspect(image, gpus)
            new_torch = info.packages.get("torch")
            if old_torch not in (None, new_torch) and "torch" not in environment.pins:
                message = f"The requirements replaced the image's torch {old_torch} with {new_torch}."
                advice = "Say which one you mean with `environment.torch`."
                problems = (Problem(message, advice, severity=Severity.WARNING),)
        if self._uses_image_python:
            has_other_framework = any(name.startswith(("jax", "tensorflow")) for name in info.packages)
            if "torch" in info.packages:
                info.require_torch(environment.pins.get("torch"))
            elif not (has_other_framework or self.needs.spec.metrics or self.needs.spec.outputs):
                raise UserError(
                    f"The Python of {image.name}, {info.python}, has no torch.",
                    "Choose an image that has it, or list it in a file under `environment.requirements`.",
                )
        facts = {"image": image.name, "image_id": image.id}
        if image.digest and BUILT_LABEL not in image.labels:  # what we built cannot be pulled
            facts["image_digest"] = image.digest
        launcher = ContainerLauncher(self.engine, image, self.needs.workspace, info.python)
        problems += info.driver_problems(self.needs.gpu_required)
        return Target(launcher, gpus, facts, info.packages, problems, info.python_name, info.copied_from_project)

    def _base_image(self, environment: Environment, gpus: tuple[str, ...] | None) -> Image:
        """Return the image to install on top of: from the spec's `dockerfile` or `image`, or else ours."""
        workspace = self.needs.workspace
        if environment.dockerfile is not None:
            return project_image(self.engine, workspace, environment.dockerfile)
        if environment.image is not None:
            return self.engine.get(environment.image)
        root = workspace.source_of("").resolve()
        python = python_for(environment, root / self.needs.spec.workdir.relative_to(workspace.root), root)
        cuda = cuda_for(environment, gpus_named(gpus), self._uses_image_python)
        return our_image(self.engine, workspace.scratch, cuda, python)

    def _inspect(self, image: Image, gpus: tuple[str, ...] | None) -> ImageInfo:
        launcher = ContainerLauncher(self.engine, image, self.needs.workspace)
        return inspect_environment(launcher, self.needs.workspace.scratch, gpus)

    def _inspected_base_image(self, environment: Environment) -> tuple[Image, tuple[str, ...] | None, ImageInfo]:
        """Inspect the image with the GPUs, or without if it cannot have them and the check can do without.

        Returns the image, the GPUs that runs will get, and what was found.
        """
        gpus, image = self.needs.gpus, None
        try:
            if gpus != ():
                self.engine.require_gpu_support()
                _require_whole(gpus_named(gpus))
            image = self._base_image(environment, gpus)
            return image, gpus, self._inspect(image, gpus)
        except NoGpu as error:
            if self.needs.gpu_required:
                raise
            say(f"- going on without a GPU. {error.cause} {error.advice}")
            image = image or self._base_image(environment, ())
            return image, (), self._inspect(image, ())


def _require_whole(gpus: Sequence[Gpu]) -> None:
    """Raise NoGpu for a GPU that MIG has split. A container that is given all of it can use none of it."""
    if split := next((gpu for gpu in gpus if gpu.has_mig), None):
        advice = "Name an instance with --gpus MIG-UUID. `nvidia-smi -L` lists them."
        raise NoGpu(f"GPU {split.index} ({split.name}) is split into MIG instances.", advice)
