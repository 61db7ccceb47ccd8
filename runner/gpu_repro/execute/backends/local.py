"""The local back end: runs are processes of this machine, in the Python environment that is active."""

import contextlib
import functools
import importlib.util
import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

from gpu_repro.errors import UserError
from gpu_repro.execute.backends.inspect_env import inspect_environment
from gpu_repro.execute.backends.interface import Backend, Launch, Target
from gpu_repro.execute.backends.our_image import INSIDE, STARTED_FROM
from gpu_repro.execute.backends.process_cleanup import MARKER, end_processes
from gpu_repro.execute.secrets import without_tokens
from gpu_repro.gpu.devices import cuda_numbers
from gpu_repro.gpu.selection import is_cdi
from gpu_repro.model.enums import Severity
from gpu_repro.model.finding import Problem
from gpu_repro.spec.environment import Environment

GRACE_SECONDS = 2  # GitHub allows a cancelled step about 7 in all
CACHE_ROOM = 64 << 20
HAS_FRAMEWORK = "import importlib.util as u, sys; sys.exit(not any(map(u.find_spec, ('torch', 'jax', 'tensorflow'))))"


class LocalBackend(Backend):
    """Uses the environment as it is, and installs nothing."""

    def target(self, environment: Environment) -> Target:
        """Return this machine as a target. Inside our image, also inspect what the image holds."""
        gpus, launcher = self.needs.gpus, LocalLauncher()
        if any(map(is_cdi, gpus or ())):
            raise UserError(
                "Only a container engine understands CDI names.", "Give --gpus numbers or UUIDs, such as 0,1."
            )
        image_id = os.environ.get(STARTED_FROM)
        problems: tuple[Problem, ...] = ()
        if image_id is None and environment.needs_build:
            message = "The local back end installs nothing, so the runs used the packages that were already there."
            advice = "Choose the `container` back end, which builds the spec's `environment`, or remove that section."
            problems = (Problem(message, advice, severity=Severity.WARNING),)
        if INSIDE not in os.environ:
            return Target(launcher, gpus, problems=problems)
        info = inspect_environment(launcher, self.needs.workspace.scratch, gpus)
        facts = {"image": os.environ[INSIDE]}
        if image_id:
            facts["image_id"] = image_id
        return Target(launcher, gpus, facts, info.packages, problems + info.driver_problems(self.needs.gpu_required))


class LocalLauncher:
    """The `Launcher` that starts commands as child processes."""

    def python(self) -> str:
        return _find_python()

    def cache(self) -> Path | None:
        """Return our folder in the user's cache, unless it cannot be written to or the disk is nearly full."""
        folder = Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache"), "gpu-repro").absolute()
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK) and shutil.disk_usage(folder).free > CACHE_ROOM:
                return folder.resolve()
        return None

    def start(self, launch: Launch) -> "_Process":
        """Start a command in a session of its own, with a marker by which its descendants can be found."""
        marker = f"{launch.log}:{uuid.uuid4().hex}"  # the path ties it to the scratch folder
        env = without_tokens(os.environ) | {"PWD": str(launch.cwd), MARKER: marker}
        if launch.gpus is not None:
            env["CUDA_VISIBLE_DEVICES"] = ",".join(cuda_numbers(launch.gpus))
        # CUDA numbers GPUs fastest first, and NVML by bus. One number must mean the GPU that we lock and monitor.
        env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
        env |= launch.env
        if launch.python_path is not None:
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(launch.python_path), env.get("PYTHONPATH")]))
        try:
            with launch.log.open("ab") as log:
                process = subprocess.Popen(
                    launch.argv,
                    cwd=launch.cwd,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        except (OSError, ValueError) as error:
            program = launch.argv[0]
            advice = "Check that it is on PATH, or activate the environment that has it."
            if program.endswith((".py", ".sh")):
                interpreter = "python" if program.endswith(".py") else "bash"
                advice = f"Name the interpreter too: {interpreter} {program}"
            raise UserError(f"Cannot start '{program}': {getattr(error, 'strerror', error)}.", advice) from None
        return _Process(process, marker)


@functools.cache
def _find_python() -> str:
    """Return the `python` on PATH, unless it has no framework and the Python that runs us has torch."""
    on_path = shutil.which("python") or shutil.which("python3")
    if on_path is None:
        return sys.executable
    if importlib.util.find_spec("torch") is None:
        return on_path
    done = subprocess.run([on_path, "-c", HAS_FRAMEWORK], input=b"", capture_output=True, check=False)
    return on_path if done.returncode == 0 else sys.executable


class _Process:
    """A command that is `Running` on this machine."""

    def __init__(self, process: subprocess.Popen[bytes], marker: str) -> None:
        self._process = process
        self._marker = marker

    def wait(self, seconds: float) -> int | None:
        try:
            return self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            return None

    def close(self) -> None:
        end_processes(lambda marker: marker == self._marker, [self._process.pid], GRACE_SECONDS)
        self._process.poll()
