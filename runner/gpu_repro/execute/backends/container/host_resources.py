"""What a container needs from the host. A check and the printed `docker run` line share it."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from gpu_repro.errors import UserError
from gpu_repro.execute.backends.container.engine import Engine, Image
from gpu_repro.gpu.selection import is_cdi

CACHES = "/gpu-repro/cache"


@dataclass(frozen=True)
class HostResources:
    """The user, shared memory, mounts and variables with which a container starts."""

    user: str
    groups: tuple[str, ...]
    shared_memory: int
    mounts: Mapping[str, str]  # the host's path, by the container's
    env: Mapping[str, str]


def resources_for(engine: Engine, image: Image, shared: Iterable[Path]) -> HostResources:
    """Choose a container's resources, so that it acts as our user and sees `shared` and the download caches."""
    mounts = {str(place): str(path.resolve()) for path in shared if path.exists() for place in (path, path.resolve())}
    env = {}
    for variable, folder in _download_caches(image).items():
        try:
            folder.mkdir(parents=True, exist_ok=True)  # else the engine would, as root
        except OSError as error:
            raise UserError(f"Cannot create {folder}: {error.strerror}.", f"Point {variable} elsewhere.") from None
        env[variable] = f"{CACHES}/{variable.lower()}"
        mounts[env[variable]] = str(folder.resolve())
    groups = () if engine.user == "0:0" else tuple(str(group) for group in os.getgroups() if group != os.getgid())
    # Half the memory, as on a host. Docker's 64 MB starves DataLoader workers, and unused space is free.
    return HostResources(engine.user, groups, engine.info["MemTotal"] // 2, mounts, env)


def _download_caches(image: Image) -> dict[str, Path]:
    """Return the host's caches of models by their variables, but for those that the image sets itself.

    Of Hugging Face's folder only the downloads are shared, as its token lies beside them.
    """

    def folder(variable: str, default: Path) -> Path:
        return Path(os.environ.get(variable) or default).expanduser()

    cache = folder("XDG_CACHE_HOME", Path("~/.cache"))
    caches = {}
    if not {"HF_HOME", "HF_HUB_CACHE"} & image.env.keys():
        caches["HF_HUB_CACHE"] = folder("HF_HUB_CACHE", folder("HF_HOME", cache / "huggingface") / "hub")
    if "TORCH_HOME" not in image.env:
        caches["TORCH_HOME"] = folder("TORCH_HOME", cache / "torch")
    return caches


def device_names(gpus: tuple[str, ...] | None, is_podman: bool) -> tuple[str, ...] | None:
    """Return the names by which to ask the engine for these GPUs.

    Podman silently ignores an ordinary request for GPUs, so it gets CDI names.
    """
    if not is_podman:
        return gpus
    names = ("all",) if gpus is None else gpus
    return tuple(name if is_cdi(name) else f"nvidia.com/gpu={name}" for name in names)
