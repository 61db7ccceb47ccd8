"""Turn each case's `environment` into an image, and make sure that runs can start in it."""

from gpu_repro.errors import UserError
from gpu_repro.execute.backends.container.build_image import our_image, project_image
from gpu_repro.execute.backends.container.engine import Engine, Image, NoGpu, say
from gpu_repro.execute.backends.container.install_environment import EnvironmentInstaller
from gpu_repro.execute.backends.container.launcher import ContainerLauncher
from gpu_repro.execute.backends.inspect_env import ImageInfo, inspect_environment
from gpu_repro.execute.backends.interface import Backend, Needs, Target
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

    def target(self, environment: Environment) -> Target:
        """Get or build the image, install the spec's packages on top, and check its torch and the driver."""
        image = self._base_image(environment)
        gpus, info = self._inspect_with_gpus(image)
        problems: tuple[Problem, ...] = ()
        if environment.requirements or environment.packages:
            old_torch = info.packages.get("torch")
            installer = EnvironmentInstaller(self.engine, self.needs.spec, self.needs.workspace)
            image = installer.derive(image, info.python, environment)
            info = self._inspect(image, gpus)
            new_torch = info.packages.get("torch")
            if old_torch not in (None, new_torch) and "torch" not in environment.pins:
                message = f"The requirements replaced the image's torch {old_torch} with {new_torch}."
                advice = "Say which one you mean with `environment.torch`."
                problems = (Problem(message, advice, severity=Severity.WARNING),)
        if self.needs.spec.is_script and self.needs.spec.setup is None:  # else the runs may bring a torch of their own
            has_other_framework = any(name.startswith(("jax", "tensorflow")) for name in info.packages)
            if "torch" in info.packages:
                info.require_torch(environment.pins.get("torch"))
            elif not (has_other_framework or self.needs.spec.metrics or self.needs.spec.outputs):
                raise UserError(
                    f"The Python of {image.name}, {info.python}, has no torch.",
                    "Choose an image that has it, or list it in a file under `environment.requirements`.",
                )
        facts = {"image": image.name, "image_id": image.id}
        if image.digest:
            facts["image_digest"] = image.digest
        launcher = ContainerLauncher(self.engine, image, self.needs.workspace, info.python)
        return Target(launcher, gpus, facts, info.packages, problems + info.driver_problems(self.needs.gpu_required))

    def _base_image(self, environment: Environment) -> Image:
        """Return the image to install on top of: from the spec's `dockerfile` or `image`, or else ours."""
        if environment.dockerfile is not None:
            return project_image(self.engine, self.needs.workspace, environment.dockerfile)
        if environment.image is not None:
            return self.engine.get(environment.image)
        return our_image(self.engine, self.needs.workspace.scratch, environment.pins.get("cuda", ""))

    def _inspect(self, image: Image, gpus: tuple[str, ...] | None) -> ImageInfo:
        launcher = ContainerLauncher(self.engine, image, self.needs.workspace)
        return inspect_environment(launcher, self.needs.workspace.scratch, gpus)

    def _inspect_with_gpus(self, image: Image) -> tuple[tuple[str, ...] | None, ImageInfo]:
        """Inspect the image with the GPUs, or without if the engine cannot provide them and the check can do without.

        Returns the GPUs that runs will get, and what was found.
        """
        try:
            return self.needs.gpus, self._inspect(image, self.needs.gpus)
        except NoGpu as error:
            if self.needs.gpu_required:
                raise
            say(f"- going on without a GPU. {error.cause}")
            return (), self._inspect(image, ())
