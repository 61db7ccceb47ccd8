"""From each case's `environment` to an image that was seen to start."""

from gpu_repro.errors import UserError
from gpu_repro.execute.backends.container.build_image import our_image, project_image
from gpu_repro.execute.backends.container.engine import Engine, Image, NoGpu, say
from gpu_repro.execute.backends.container.install_environment import EnvironmentInstaller
from gpu_repro.execute.backends.container.launcher import ContainerLauncher
from gpu_repro.execute.backends.inspect_env import ImageInfo, survey
from gpu_repro.execute.backends.interface import Backend, Needs, Target
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Problem
from gpu_repro.spec.environment import Environment


class ContainerBackend(Backend):
    """The container back end. All images are built and tried before the first run."""

    def __init__(self, needs: Needs) -> None:
        super().__init__(needs)
        self.engine = Engine(needs.out)
        self.engine.sweep()

    def close(self) -> None:
        self.engine.close()

    def target(self, environment: Environment) -> Target:
        image = self._base(environment)
        gpus, found = self._survey_with_gpus(image)
        problems: tuple[Problem, ...] = ()
        if environment.requirements or environment.packages:
            had = found.packages.get("torch")
            image = EnvironmentInstaller(self.engine, self.needs.spec, self.needs.workspace).derive(
                image, found.python, environment
            )
            found = self._survey(image, gpus)
            if had not in (None, has := found.packages.get("torch")) and "torch" not in environment.pins:
                message = f"The requirements replaced the image's torch {had} with {has}."
                advice = "Say which one you mean with `environment.torch`."
                problems = (Problem(message, advice, severity=Severity.WARNING),)
        if self.needs.spec.is_script and self.needs.spec.setup is None:  # else the runs may bring a torch of their own
            others = any(name.startswith(("jax", "tensorflow")) for name in found.packages)
            if "torch" in found.packages:
                found.require_torch(environment.pins.get("torch"))
            elif not (others or self.needs.spec.metrics or self.needs.spec.outputs):
                raise UserError(
                    f"The Python of {image.name}, {found.python}, has no torch.",
                    "Choose an image that has it, or list it in a file under `environment.requirements`.",
                )
        facts = {"image": image.name, "image_id": image.id} | ({"image_digest": image.digest} if image.digest else {})
        backend = ContainerLauncher(self.engine, image, self.needs.workspace, found.python)
        return Target(backend, gpus, facts, found.packages, problems + found.driver_problems(self.needs.gpu_required))

    def _base(self, environment: Environment) -> Image:
        if environment.dockerfile is not None:
            return project_image(self.engine, self.needs.workspace, environment.dockerfile)
        if environment.image is not None:
            return self.engine.get(environment.image)
        return our_image(self.engine, self.needs.workspace.scratch, environment.pins.get("cuda", ""))

    def _survey(self, image: Image, gpus: tuple[str, ...] | None) -> ImageInfo:
        return survey(ContainerLauncher(self.engine, image, self.needs.workspace), self.needs.workspace.scratch, gpus)

    def _survey_with_gpus(self, image: Image) -> tuple[tuple[str, ...] | None, ImageInfo]:
        try:
            return self.needs.gpus, self._survey(image, self.needs.gpus)
        except NoGpu as error:
            if self.needs.gpu_required:
                raise
            say(f"- going on without a GPU. {error.cause}")
            return (), self._survey(image, ())
