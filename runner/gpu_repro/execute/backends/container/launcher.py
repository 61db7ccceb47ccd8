"""Start runs as containers. The scratch folder, the data and the probe keep their paths inside."""

import itertools
import os
from pathlib import Path

from docker.types import DeviceRequest, Mount

from gpu_repro.execute.backends.container.engine import Container, Engine, Image
from gpu_repro.execute.backends.container.host_resources import device_names, resources_for
from gpu_repro.execute.backends.container.proxies import is_on_loopback, proxy_variables
from gpu_repro.execute.backends.interface import NOTEBOOK, PROBE, PROJECT_MOUNT, REPLACEMENTS, Launch
from gpu_repro.execute.workspace.project_copy import git_objects
from gpu_repro.execute.workspace.run_dirs import Workspace
from gpu_repro.gpu.selection import is_cdi

TEMP_MOUNT = "/gpu-repro/tmp"  # short, because socket paths under TMPDIR have a limit
# The probe reads the log's size to tie a printed metric to its step, so no pipe may lie in between.
INTO_LOG = 'exec >>"$0" 2>&1; exec "$@"'
# Process ids start afresh in each container. Some are used up first, or a seed taken from one would pass.
WITH_OTHER_PID = 'i=0; while [ $i -lt {} ]; do (:); i=$((i + 1)); done; trap : TERM; "$@"; exit $?'
MOST_SKIPPED_PIDS = 199


class ContainerLauncher:
    """The `Launcher` that starts each command in a new container of one image."""

    def __init__(self, engine: Engine, image: Image, workspace: Workspace, python: str = "python") -> None:
        self._engine = engine
        self._image = image
        self._workspace = workspace
        self._python = python
        self._skipped_pids = itertools.cycle(range(MOST_SKIPPED_PIDS))

    def python(self) -> str:
        return self._python

    def cache(self) -> Path:
        """One check's code must not leave bytecode for the next, nor one image for another with the same paths."""
        return self._workspace.scratch / f"cache-{self._image.id[-12:]}"

    def start(self, launch: Launch) -> Container:
        """Start a container with the command, its GPUs, and mounts for the run's files and for our code."""
        scratch = self._workspace.scratch
        shared = [path for path in self._workspace.shared_paths() if not path.is_relative_to(scratch)]
        resources = resources_for(self._engine, self._image, [scratch, *shared])
        mounts = dict(resources.mounts)
        (scratch / "home").mkdir(exist_ok=True)
        proxies = proxy_variables()
        env = {
            **({} if is_on_loopback(proxies) else proxies),
            "HOME": str(scratch / "home"),
            "USER": "user",
            "TINI_KILL_PROCESS_GROUP": "1",
            **resources.env,
            **launch.env,
        }
        if launch.project is not None:
            mounts[PROJECT_MOUNT] = str(launch.project)
        if Path(env.get("TMPDIR", "")).is_relative_to(scratch):
            mounts[TEMP_MOUNT], env["TMPDIR"] = env["TMPDIR"], TEMP_MOUNT
        if launch.python_path is not None:
            existing = (self._image.env | env).get("PYTHONPATH")
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(launch.python_path), existing]))
        if launch.gpus == ():  # also where nvidia is the default runtime
            env |= {"NVIDIA_VISIBLE_DEVICES": "void", "CUDA_VISIBLE_DEVICES": ""}
        code = (PROBE, NOTEBOOK, REPLACEMENTS, *git_objects(self._workspace.root))
        host = {
            "mounts": [
                *(Mount(target, source, type="bind") for target, source in mounts.items()),
                *read_only([path for path in code if str(path) not in mounts]),
            ],
            "device_requests": device_requests(device_names(launch.gpus, self._engine.is_podman)),
            "shm_size": resources.shared_memory,
            "group_add": list(resources.groups),
            "init": True,
        }
        with_other_pid = WITH_OTHER_PID.format(next(self._skipped_pids))
        return self._engine.start(
            self._image,
            launch.log,
            host,
            entrypoint=["sh", "-c", INTO_LOG, str(launch.log), "sh", "-c", with_other_pid, "sh"],
            command=list(launch.argv),
            working_dir=str(launch.cwd),
            environment=env,
            user=resources.user,
            healthcheck={"test": ["NONE"]},
        )


def read_only(paths: list[Path]) -> list[Mount]:
    return [Mount(str(path), str(path), type="bind", read_only=True) for path in paths]


def device_requests(gpus: tuple[str, ...] | None) -> list[DeviceRequest]:
    """Return the SDK's requests for these GPUs. None means all."""
    if gpus is None:
        return [DeviceRequest(count=-1, capabilities=[["gpu"]])]
    if any(map(is_cdi, gpus)):
        return [DeviceRequest(driver="cdi", device_ids=list(gpus))]
    return [DeviceRequest(device_ids=list(gpus), capabilities=[["gpu"]])] if gpus else []
