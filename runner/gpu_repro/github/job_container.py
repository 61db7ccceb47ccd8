"""What is different when the job itself runs in a container: there is no engine, and the checkout is another user's."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

CONTAINER_FILES = ("/.dockerenv", "/run/.containerenv")
DEFAULT_SOCKET = "/var/run/docker.sock"


def cannot_start_containers(env: Mapping[str, str]) -> bool:
    """Whether we are in a container from which no other can be started.

    An engine that is set up and does not answer is left to be an error, as the runs would otherwise change their
    environment from one job to the next.
    """
    if env.get("DOCKER_HOST"):
        return False
    if env.get("GPU_REPRO_JOB_CONTAINER"):  # the runner lends it a socket, but that engine knows our files elsewhere
        return True
    is_inside = "KUBERNETES_SERVICE_HOST" in env or any(map(os.path.exists, CONTAINER_FILES))
    return is_inside and not os.path.exists(DEFAULT_SOCKET) and not _has_docker_context(env)


def _has_docker_context(env: Mapping[str, str]) -> bool:
    config = Path(env.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"), "config.json")
    try:
        context = env.get("DOCKER_CONTEXT") or json.loads(config.read_bytes())["currentContext"]
    except (OSError, ValueError, LookupError, TypeError):
        return False
    return context not in ("", "default")


@contextlib.contextmanager
def trusting_checkout(folders: Iterable[Path]) -> Iterator[None]:
    """Let git use the job's own repositories around these folders during the block, although another user owns them.

    Before 2.38, git reads `safe.directory` only from a file. The user's own file is included, and not changed.
    """
    env = os.environ
    workspace = Path(env.get("GITHUB_WORKSPACE") or ".").resolve()
    around = {place for folder in map(Path.resolve, folders) for place in (folder, *folder.parents)} | {workspace}
    roots = [root for root in around if root.is_relative_to(workspace) and os.path.exists(root / ".git")]
    foreign = [root for root in roots if {root.stat().st_uid, (root / ".git").stat().st_uid} != {os.geteuid()}]
    if not foreign:
        yield
        return
    shared = os.path.join(env.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git/config")
    theirs = [env["GIT_CONFIG_GLOBAL"]] if "GIT_CONFIG_GLOBAL" in env else [shared, os.path.expanduser("~/.gitconfig")]
    lines = ["[include]", *(f"path = {_quoted(os.path.abspath(path))}" for path in theirs if os.path.isfile(path))]
    lines += ["[safe]", *(f"directory = {_quoted(str(root))}" for root in foreign)]
    with tempfile.NamedTemporaryFile(prefix="gitconfig-", dir=env.get("RUNNER_TEMP")) as file:
        file.write(os.fsencode("\n".join([*lines, ""])))
        file.flush()
        env["GIT_CONFIG_GLOBAL"] = file.name
        yield


def _quoted(text: str) -> str:
    return '"{}"'.format(text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n"))
