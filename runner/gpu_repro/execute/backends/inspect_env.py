"""Learn what an image holds and what its driver can run, before any training starts in it."""

import json
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpu_repro.errors import UserError
from gpu_repro.execute.backends.interface import PROJECT_MOUNT, Launch, Launcher
from gpu_repro.gpu.driver import driver_too_old
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Problem
from gpu_repro.spec.environment import satisfies

TIMEOUT_SECONDS = 120
FIND_PYTHON = 'exec "$(command -v python || command -v python3 || echo python)" "$@"'


@dataclass(frozen=True)
class ImageInfo:
    """What inspect_in_image.py found in an image."""

    python: str
    python_version: Sequence[int]
    packages: Mapping[str, str]
    copied: Sequence[str]  # local files and folders of which an installed copy exists
    torch_cuda: str | None  # the CUDA version that torch was built for
    driver_cuda: str | None  # the newest that the driver supports

    @property
    def python_name(self) -> str:
        return ".".join(map(str, self.python_version))

    @property
    def copied_from_project(self) -> tuple[str, ...]:
        """Those of `copied` that are part of the project, relative to it."""
        paths = (os.path.relpath(path, PROJECT_MOUNT) for path in self.copied)
        return tuple(path for path in paths if not path.startswith(".."))

    def require_python(self, pin: str | None) -> None:
        """Raise UserError if the image has another Python than the version that the spec pins."""
        if pin and not satisfies(self.python_name, pin):
            raise UserError(
                f"The spec pins Python {pin}, and the image has Python {self.python_name}.",
                "`environment.python` chooses the Python of our image only. Change the pin, or the image.",
            )

    def require_torch(self, pin: str | None) -> None:
        """Raise UserError if the image has another torch than the version that the spec pins."""
        torch = self.packages.get("torch")
        # A wheel's name may lack the +cu130 that torch reports. The runs are checked against the whole pin.
        if pin and torch and not satisfies(torch, pin.partition("+")[0]):
            raise UserError(
                f"The spec pins torch {pin}, and its `environment` gives torch {torch}.",
                "Make `environment.torch` agree with the image, or with the requirements if they name torch.",
            )

    def driver_problems(self, needs_gpu: bool) -> tuple[Problem, ...]:
        """Return a warning if the driver is too old for the image's torch.

        With `needs_gpu`, raise UserError instead.
        """
        problem = driver_too_old(self.torch_cuda, self.driver_cuda)
        if problem is None:
            return ()
        if needs_gpu:
            raise UserError(problem.message, problem.advice)
        return (replace(problem, severity=Severity.WARNING),)


class HelperJob:
    """A folder for one small job in a container. We create its files, so that none belongs to root."""

    def __init__(self, scratch: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=scratch, prefix="helper-"))
        self.log, self._info_file = self.folder / "log.txt", self.folder / "image_info.json"
        self.log.touch()
        self._info_file.touch()
        program = shutil.copy(Path(__file__).with_name("inspect_in_image.py"), self.folder)
        self.inspect_command = ("sh", "-c", FIND_PYTHON, "sh", str(program), str(self._info_file))

    def log_tail(self) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-25:])

    def image_info(self) -> ImageInfo:
        """Read what `inspect_command` wrote. Raises UserError if the image has no Python that we can use."""
        try:
            info = ImageInfo(**json.loads(self._info_file.read_bytes()))
        except ValueError:
            info = None
        if info is None or tuple(info.python_version) < (3, 10):
            raise UserError(
                f"The image has no Python 3.10 or newer that this user can run.\n{self.log_tail()}".strip(),
                "Put `python` on the image's PATH with ENV, outside /root. The image's ENTRYPOINT is not run.",
            )
        return info


def inspect_environment(launcher: Launcher, scratch: Path, gpus: tuple[str, ...] | None) -> ImageInfo:
    """Run inspect_in_image.py where runs will start, and return what it found."""
    job = HelperJob(scratch)
    running = launcher.start(Launch(job.inspect_command, job.folder, {}, None, job.log, gpus))
    try:
        running.wait(TIMEOUT_SECONDS)
    finally:
        running.close()
    return job.image_info()
