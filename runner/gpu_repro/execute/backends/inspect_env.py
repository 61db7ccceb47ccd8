"""Learn what an image holds and what its driver can run, before any training starts in it."""

import json
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpu_repro.errors import UserError
from gpu_repro.execute.backends.interface import Launch, Launcher
from gpu_repro.gpu.driver import driver_too_old
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Problem
from gpu_repro.spec.environment import satisfies

SECONDS = 120
FIND_PYTHON = 'exec "$(command -v python || command -v python3 || echo python)" "$@"'


@dataclass(frozen=True)
class ImageInfo:
    python: str
    python_version: Sequence[int]
    packages: Mapping[str, str]
    copied: Sequence[str]  # local files and folders of which an installed copy exists
    torch_cuda: str | None
    driver_cuda: str | None

    def require_torch(self, pin: str | None) -> None:
        torch = self.packages.get("torch")
        # A wheel's name may lack the +cu130 that torch reports. The runs are held to the whole pin.
        if pin and torch and not satisfies(torch, pin.partition("+")[0]):
            raise UserError(
                f"The spec pins torch {pin}, and its `environment` gives torch {torch}.",
                "Make `environment.torch` agree with the image, or with the requirements if they name torch.",
            )

    def driver_problems(self, needs_gpu: bool) -> tuple[Problem, ...]:
        problem = driver_too_old(self.torch_cuda, self.driver_cuda)
        if problem and needs_gpu:
            raise UserError(problem.message, problem.advice)
        return (replace(problem, severity=Severity.WARNING),) if problem else ()


class HelperJob:
    """A folder for one small job in a container. We create its files, so that none belongs to root."""

    def __init__(self, scratch: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=scratch, prefix="errand-"))
        self.log, self._answer = self.folder / "log.txt", self.folder / "survey.json"
        self.log.touch()
        self._answer.touch()
        program = shutil.copy(Path(__file__).with_name("inspect_script.py"), self.folder)
        self.survey_command = ("sh", "-c", FIND_PYTHON, "sh", str(program), str(self._answer))

    def log_tail(self) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-25:])

    def survey(self) -> ImageInfo:
        try:
            found = ImageInfo(**json.loads(self._answer.read_bytes()))
        except ValueError:
            found = None
        if found is None or tuple(found.python_version) < (3, 10):
            raise UserError(
                f"The image has no Python 3.10 or newer that this user can run.\n{self.log_tail()}".strip(),
                "Put `python` on the image's PATH with ENV, outside /root. The image's ENTRYPOINT is not run.",
            )
        return found


def survey(backend: Launcher, scratch: Path, gpus: tuple[str, ...] | None) -> ImageInfo:
    job = HelperJob(scratch)
    running = backend.start(Launch(job.survey_command, job.folder, {}, None, job.log, gpus))
    try:
        running.wait(SECONDS)
    finally:
        running.close()
    return job.survey()
