"""A client for Docker or Podman: its images and containers, and advice for its errors."""

import contextlib
import os
import re
import signal
import socket
import sys
import threading
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import docker
import requests
from docker.errors import APIError, DockerException, NotFound

from gpu_repro.errors import UserError
from gpu_repro.execute.backends.container.proxies import is_on_loopback, proxy_variables
from gpu_repro.execute.backends.local import GRACE_SECONDS
from gpu_repro.util.signals import uninterrupted
from gpu_repro.util.text import one_line, printable, shorten

OWNER_LABEL = "gpu-repro.owner"
OLDEST_PODMAN = (5, 4)  # that passes on a request for CDI devices
TIMEOUT_SECONDS = 120
COMMIT_SECONDS = 3600  # a layer that holds torch takes minutes
OUT_OF_MEMORY = "gpu-repro: the container ran out of memory"
FAILURES = (DockerException, requests.RequestException)
NO_RUNTIME = ("could not select device driver", "unresolvable cdi devices", "failed to discover gpu vendor")


class NoGpu(UserError):
    """The engine cannot give a container the GPUs that it asked for."""


@dataclass(frozen=True)
class Image:
    """An image that the engine has."""

    name: str
    id: str
    digest: str | None  # Docker's containerd store gives one even to an image that no registry has
    config: dict[str, Any]

    @property
    def env(self) -> dict[str, str]:
        return {name: value for name, _, value in (entry.partition("=") for entry in self.config.get("Env") or ())}

    @property
    def labels(self) -> dict[str, str]:
        return self.config.get("Labels") or {}


def say(text: str) -> None:
    """Print a line of progress."""
    print(printable(text), file=sys.stderr, flush=True)


def _reason(error: Exception) -> str:
    """Return the engine's own explanation of an error, as one short line."""
    return one_line(shorten(str(getattr(error, "explanation", None) or error), 400)).rstrip(".")


class Engine:
    """A connection to the container engine. Its methods raise UserError when the engine fails."""

    def __init__(self, out: Path) -> None:
        """Connect. Containers are labelled with the output folder `out`, which only one check holds at a time."""
        self._owner = f"{socket.gethostname()}:{out.resolve()}"
        try:
            self.api = docker.from_env(timeout=TIMEOUT_SECONDS).api
            self.info = self.api.info()
            parts = self.api.version().get("Components") or ()
        except FAILURES as error:
            if "Permission denied" in str(error):
                advice = "Add this user to the `docker` group, or choose the local back end."
                raise UserError("This user may not use the container engine.", advice) from None
            raise UserError(
                f"No container engine answers at {os.environ.get('DOCKER_HOST') or 'the default socket'}.",
                "Install and start Docker, or use this machine's Python: --backend local, or `backend: local` "
                "in the Action.",
            ) from None
        self._podman: str | None = next((part["Version"] for part in parts if "podman" in part["Name"].lower()), None)
        if self._has("userns") and not self._has("rootless"):
            raise UserError(
                "The container engine remaps user ids (userns-remap), so its containers cannot use the runs' files.",
                "Use a rootless engine or one without that setting, or choose the local back end.",
            )

    def _has(self, security_option: str) -> bool:
        return any(f"name={security_option}" in option for option in self.info.get("SecurityOptions") or ())

    @property
    def is_podman(self) -> bool:
        return self._podman is not None

    @property
    def security_options(self) -> list[str]:
        """SELinux would refuse our mounts, and relabelling them would change the user's files."""
        return ["label=disable"] if self._has("selinux") else []

    def require_gpu_support(self) -> None:
        """Raise NoGpu if the engine would take a request for GPUs, and start the container without them."""
        if self._podman and tuple(map(int, re.findall(r"\d+", self._podman)[:2])) < OLDEST_PODMAN:
            raise NoGpu(
                f"Podman {self._podman} ignores the requests for GPUs that come through its API.",
                f"Update it to {'.'.join(map(str, OLDEST_PODMAN))} or newer, use Docker, or choose the local back end.",
            )

    @property
    def user(self) -> str:
        """The `uid:gid` under which a container writes files that belong to us. In a rootless engine that is root."""
        return "0:0" if self._has("rootless") else f"{os.getuid()}:{os.getgid()}"

    @property
    def build_network(self) -> str | None:
        """The network for builds, or None for the default.

        Downloads need the host's if the engine has no bridge, or if the proxy is on this machine.
        """
        with self.explaining_errors():
            names = {network["Name"] for network in self.api.networks()}
        return None if names & {"bridge", "podman"} and not is_on_loopback(proxy_variables()) else "host"

    @contextlib.contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Turn the engine's errors during the block into a UserError with advice."""
        try:
            yield
        except FAILURES as error:
            raise _explain(_reason(error)) from None

    def find(self, name: str) -> Image | None:
        """Return the image of that name, if the engine has it."""
        with self.explaining_errors():
            try:
                found = self.api.inspect_image(name)  # type: ignore[no-untyped-call]
            except NotFound:
                return None
        digests = found.get("RepoDigests")
        return Image(name, found["Id"], digests[0] if digests else None, found.get("Config") or {})

    def get(self, name: str) -> Image:
        """Return an image, and pull it only if it is missing, so that a tag does not move between two checks."""
        if image := self.find(name):
            return image
        say(f"- pulling {name}")
        try:
            events = self.api.pull(name, stream=True, decode=True)
            reason = next((event["error"] for event in events if "error" in event), "the pull gave no image")
        except APIError as error:
            reason = _reason(error)
        if image := self.find(name):
            return image
        raise UserError(
            f"There is no image {name} here, and it cannot be pulled: {reason}.",
            "Check the name under `environment.image`. A private registry needs `docker login` first.",
        )

    def start(self, image: Image, log: Path, host: dict[str, Any], **options: Any) -> "Container":
        """Create and start a container.

        `host` and `options` go to the SDK's `create_host_config` and `create_container`.
        """
        container = Container(self, log)
        try:
            # The engine carries out a request that we walk away from, maybe after our removal has found nothing.
            with uninterrupted(), self.explaining_errors():
                self.api.create_container(
                    image.id,
                    name=container.name,
                    labels={OWNER_LABEL: self._owner},
                    host_config=self.api.create_host_config(**host, security_opt=self.security_options),
                    **options,
                )
                self.api.start(container.name)
            container.watch()
        except BaseException:  # a refused GPU shows only at the start, and leaves the container behind
            container.remove()
            raise
        return container

    def commit(self, container: "Container", name: str, config: dict[str, Any]) -> Image:
        """Save a container's file system as an image of that name."""
        repository, _, tag = name.partition(":")
        with self.explaining_errors():
            docker.from_env(timeout=COMMIT_SECONDS).api.commit(container.name, repository, tag, conf=config)
        return self.get(name)

    def remove_containers(self) -> None:
        """Remove all containers with our label, also those that a killed check left."""
        with self.explaining_errors():
            for left in self.api.containers(all=True, filters={"label": f"{OWNER_LABEL}={self._owner}"}):
                with contextlib.suppress(NotFound):
                    self.api.remove_container(left["Id"], v=True, force=True)

    def close(self) -> None:
        """Remove any container that is left.

        An interrupt may fall between a container's start and the code that would remove it.
        """
        with uninterrupted(), contextlib.suppress(UserError):
            self.remove_containers()


def _explain(reason: str) -> UserError:
    """Turn an error message of the engine into a cause and advice."""
    if any(text in reason.lower() for text in NO_RUNTIME):
        advice = "Install the NVIDIA Container Toolkit and restart the engine."
        if "unresolvable CDI" in reason:  # we ask by UUID, and a CDI file may know the GPUs only by number
            advice += " If you have it, give --gpus a name from `nvidia-ctk cdi list`."
        cause = f"The container engine has no NVIDIA runtime for these GPUs: {reason}."
        return NoGpu(cause, f"{advice} To check on the CPU, set `device: cpu`.")
    if "unsatisfied condition: cuda" in reason:
        return NoGpu(f"The NVIDIA driver is too old for the image: {reason}.", "Update it, or use an older image.")
    if "nvidia-container" in reason and ("cgroup" in reason or "bpf_prog" in reason):
        advice = "A rootless engine needs `no-cgroups = true` in the NVIDIA Container Toolkit's config.toml."
        return NoGpu(f"The NVIDIA runtime may not give the GPUs to a container: {reason}.", advice)
    if "nvidia-container" in reason:
        return NoGpu(f"The NVIDIA runtime cannot provide the GPUs: {reason}.", "Compare --gpus with `nvidia-smi -L`.")
    if "bind source path does not exist" in reason:
        return UserError(
            f"The container engine does not see this machine's files: {reason}.",
            "If this runs in a container itself, mount that path at the same place as on the engine's host.",
        )
    return UserError(f"The container engine failed: {reason}.", "`gpu-repro doctor` shows its state.")


class Container:
    """A command that is `Running` in a container."""

    def __init__(self, engine: Engine, log: Path) -> None:
        self.name = f"gpu-repro-{uuid.uuid4().hex[:12]}"  # known before it exists, so that it can always be removed
        self._engine = engine
        self._log = log
        self._ended = threading.Event()

    def watch(self) -> None:
        """Start a thread that notices when the container ends."""

        def block() -> None:
            with contextlib.suppress(*FAILURES):  # `wait` asks again, and reports it
                self._engine.api.wait(self.name, timeout=None)
            self._ended.set()

        threading.Thread(target=block, daemon=True).start()

    def wait(self, seconds: float) -> int | None:
        """Return the exit code, or None if the container is still running after that time."""
        if not self._ended.wait(seconds):
            return None
        with self._engine.explaining_errors():
            state = self._engine.api.inspect_container(self.name)["State"]
        if state["Running"]:  # the connection dropped
            self._ended.clear()
            self.watch()
            return None
        code: int = state["ExitCode"]
        if code and state.get("OOMKilled"):
            with self._log.open("a") as log:
                log.write(f"\n{OUT_OF_MEMORY}\n")
        signal_number = code - 128
        return -signal_number if signal_number in set(signal.Signals) else code  # as a local process reports a signal

    def close(self) -> None:
        """Stop the container, with a grace period, and remove it."""
        with contextlib.suppress(*FAILURES):
            if not self._ended.is_set():
                self._engine.api.stop(self.name, timeout=GRACE_SECONDS)
        self.remove()

    def remove(self) -> None:
        with uninterrupted(), contextlib.suppress(*FAILURES):
            self._engine.api.remove_container(self.name, v=True, force=True)
