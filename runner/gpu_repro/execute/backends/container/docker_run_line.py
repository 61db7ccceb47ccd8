"""The `docker run` line that `gpu-repro image` prints."""

import os
import shlex
from pathlib import Path

from gpu_repro.execute.backends.container.engine import Engine, Image
from gpu_repro.execute.backends.container.host_resources import device_names, resources_for
from gpu_repro.execute.backends.interface import PROJECT_MOUNT
from gpu_repro.execute.backends.our_image import INSIDE, STARTED_FROM
from gpu_repro.execute.workspace.run_dirs import Workspace
from gpu_repro.gpu.selection import is_cdi
from gpu_repro.spec.model import Spec


def has_tool(image: Image) -> bool:
    """Whether gpu-repro is installed in the image, as it is in ours and in those derived from it."""
    return INSIDE in image.env


def run_line(engine: Engine, image: Image, spec: Spec, workspace: Workspace, gpus: tuple[str, ...] | None) -> str:
    """Return a `docker run` line that runs the check, or that opens a shell if the image lacks gpu-repro."""
    root = workspace.root
    paths = [root, *workspace.shared_paths()]
    resources = resources_for(engine, image, paths)
    mounts = {
        to: path for to, path in resources.mounts.items() if Path(to) == root or not Path(to).is_relative_to(root)
    }
    words = ["docker", "run", "--rm", "--init", *gpu_flags(device_names(gpus, engine.is_podman))]
    words += ["--user", resources.user]
    for option in engine.security_options:
        words += ["--security-opt", option]
    for group in resources.groups:
        words += ["--group-add", group]
    words += ["--shm-size", f"{resources.shared_memory >> 20}m"]
    for target, source in (mounts | {PROJECT_MOUNT: str(root)}).items():
        words += ["--mount", ",".join(map(_csv_field, ["type=bind", f"source={source}", f"target={target}"]))]
    env = dict(resources.env)
    if has_tool(image):
        env[STARTED_FROM] = image.id
    else:
        env |= {"HOME": "/tmp", "USER": "user"}
    for entry in (*(f"{name}={value}" for name, value in env.items()), *spec.secrets):  # secrets by name only
        words += ["--env", entry]
    if not has_tool(image):
        return shlex.join([*words, "--workdir", str(spec.workdir), "-it", "--entrypoint", "sh", image.name])
    folder = Path.cwd() if Path.cwd().is_relative_to(root) else root
    path = os.path.relpath(spec.path.resolve(), folder) if spec.path else "."
    # Inside, the GPUs are numbered from 0, and the script must still use one.
    required = [] if gpus == () else ["--gpus", "all"]
    return shlex.join(
        [*words, "--workdir", str(folder), "--entrypoint", "gpu-repro", image.name, "check", path, *required]
    )


def gpu_flags(gpus: tuple[str, ...] | None) -> list[str]:
    """Return the options of `docker run` that give a container these GPUs. None means all."""
    if gpus is None:
        return ["--gpus", "all"]
    if any(map(is_cdi, gpus)):
        return [word for name in gpus for word in ("--device", name)]
    return ["--gpus", _csv_field(f"device={','.join(gpus)}")] if gpus else []


def _csv_field(text: str) -> str:
    """Quote a value for an option that Docker reads as a line of CSV."""
    return '"' + text.replace('"', '""') + '"' if "," in text or '"' in text else text
