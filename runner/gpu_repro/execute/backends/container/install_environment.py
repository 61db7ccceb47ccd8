"""Add a project's system packages and requirements to an image.

They are installed in a container that is then committed. Unlike a Dockerfile's COPY, this leaves
neither the project nor a secret in any layer. An editable install points at PROJECT_MOUNT, where
each run finds its own copy.
"""

import json
import os
import re
import shlex
from pathlib import Path
from typing import Any

from docker.types import Mount

from gpu_repro.errors import UserError
from gpu_repro.execute.backends.container import requirements
from gpu_repro.execute.backends.container.build_image import BUILT_LABEL, REPOSITORY, digest_of
from gpu_repro.execute.backends.container.engine import OWNER_LABEL, Engine, Image, say
from gpu_repro.execute.backends.container.launcher import INTO_LOG, read_only
from gpu_repro.execute.backends.container.proxies import proxy_variables
from gpu_repro.execute.backends.inspect_env import HelperJob, ImageInfo
from gpu_repro.execute.backends.interface import PROJECT_MOUNT
from gpu_repro.execute.secrets import forwarded
from gpu_repro.execute.workspace.project_copy import git_objects
from gpu_repro.execute.workspace.run_dirs import Workspace
from gpu_repro.execute.workspace.scratch import remove_tree
from gpu_repro.spec.environment import Environment
from gpu_repro.spec.model import Spec

COPIED_LABEL = "gpu-repro.copied"
HOME = os.path.dirname(requirements.TOOLS)
VARIABLES = {
    "HOME": HOME,
    "DEBIAN_FRONTEND": "noninteractive",
    "PIP_BREAK_SYSTEM_PACKAGES": "1",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_NO_CACHE_DIR": "1",
    "PIP_ROOT_USER_ACTION": "ignore",
}
# Advice for an install that failed, by a pattern in the end of its log. The first that matches is given.
HINTS = {
    r"The user requested \(constraint\)": "The requirements conflict with a constraint: `environment.torch`, a -c "
    "line, or the image's PIP_CONSTRAINT. NVIDIA's images set that; clear it with ENV in an `environment.dockerfile`.",
    r"ProxyError|Temporary failure (in name resolution|resolving)|dns error": "The installer could not reach its "
    "index. Behind a proxy, set HTTPS_PROXY and HTTP_PROXY.",
    r"(?i)requires? a different python|Python requirement|Requires-Python": "The requirements may need another Python "
    "than {python}. `environment.python` chooses that of our image.",
    "": "System libraries go under `environment.packages`, and a private index's token under `secrets`.",
}


class EnvironmentInstaller:
    """Derives images that have a spec's `environment` installed."""

    def __init__(self, engine: Engine, spec: Spec, workspace: Workspace) -> None:
        self._engine = engine
        self._spec = spec
        self._workspace = workspace
        self._root = workspace.source_of("").resolve()  # for the base commit, a copy of the project

    def derive(self, base: Image, before: ImageInfo, environment: Environment) -> Image:
        """Return `base` with the environment installed, reusing an earlier image if its inputs are unchanged.

        `before` is what `base` holds.
        """
        lines = self._install_lines(before, environment)
        root, files = self._root, self._workspace.files()
        if environment.requirements is None:
            key = digest_of(root, (), base.id, lines)
        else:
            inputs = requirements.inputs(root, files, environment.requirements)
            key = digest_of(root, inputs, base.id, lines, requirements.top_packages(files))
        name = f"{REPOSITORY}:env-{key}"
        if cached := self._engine.find(name):
            digest, *copied = json.loads(cached.labels[COPIED_LABEL])
            if digest == self._digest_of_copied(copied):
                return cached
        say(f"- installing the spec's environment on top of {base.name}")
        return self._install(base, before, lines, environment, name)

    def _digest_of_copied(self, copied: list[str]) -> str:
        """Hash the sources of requirements such as ./vendor/ops. They are installed as copies, which can go stale."""
        files = [name for name in self._workspace.files() if any(Path(name).is_relative_to(c) for c in copied)]
        return digest_of(self._root, files)

    def _install_lines(self, before: ImageInfo, environment: Environment) -> list[str]:
        """Return the shell lines that install the system packages, and then the requirements."""
        lines = []
        if environment.packages:
            lines += [
                "apt-get update",
                f"apt-get install --yes --no-install-recommends {shlex.join(environment.packages)}",
                "rm -rf /var/lib/apt/lists/*",
            ]
        if environment.requirements is not None:
            file = self._path_in_container(requirements.effective(environment.requirements))
            workdir = PROJECT_MOUNT / self._spec.workdir.relative_to(self._workspace.root)
            lines.append(f"cd {shlex.quote(str(workdir))}")
            lines += requirements.install_lines(before.python, file, environment.pins.get("torch"))
            lines += ["cd /", *requirements.leftover_lines(before.python, before.packages)]
        return lines

    def _path_in_container(self, path: Path) -> str:
        """Return where a path of the project lies in the container."""
        if not path.is_relative_to(self._root):
            raise UserError(f"{path} lies outside the project, {self._workspace.root}.", "Move it inside.")
        return str(PROJECT_MOUNT / path.relative_to(self._root))

    def _install(self, base: Image, before: ImageInfo, lines: list[str], environment: Environment, name: str) -> Image:
        """Run the lines in a container of `base`, and commit it as the image `name`."""
        job, run_dir = HelperJob(self._workspace.scratch), self._workspace.new_run_dir()
        # In a file, because a container's own variables would be committed with it.
        variables = proxy_variables() | forwarded(self._spec.secrets) | VARIABLES
        script = [
            *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
            "umask 022",
            f"mkdir -p {HOME} {PROJECT_MOUNT}",
            f"cp -R {shlex.quote(str(run_dir.project))}/. {PROJECT_MOUNT}",
            *lines,
            "cd /",
            shlex.join(job.inspect_command),
            f"rm -rf {HOME} {PROJECT_MOUNT}",
        ]
        (job.folder / "install.sh").write_text("\n".join(script) + "\n", errors="surrogateescape")
        mounts = read_only([run_dir.project, *git_objects(self._workspace.root)])
        mounts.append(Mount(str(job.folder), str(job.folder), type="bind"))
        argv = ["sh", "-c", INTO_LOG, str(job.log), "sh", "-e", str(job.folder / "install.sh")]
        # A commit can put back an entry point, but cannot take one away.
        what_to_run = {"entrypoint": argv} if base.config.get("Entrypoint") else {"command": argv}
        container = self._engine.start(
            base,
            job.log,
            {"mounts": mounts, "network_mode": self._engine.build_network, "init": True},
            **what_to_run,
            user="0:0",
            use_config_proxy=False,
        )
        try:
            while (exit_code := container.wait(1)) is None:
                pass
            if exit_code:
                tail = job.log_tail()
                advice = next(hint for pattern, hint in HINTS.items() if re.search(pattern, tail))
                cause = f"Installing the spec's `environment` failed. The log ends:\n{tail}"
                raise UserError(cause, advice.format(python=before.python_name))
            info = job.image_info()
            info.require_torch(environment.pins.get("torch"))
            return self._engine.commit(container, name, self._image_config(base, info))
        finally:
            container.close()
            remove_tree(run_dir.folder)
            remove_tree(job.folder)

    def _image_config(self, base: Image, info: ImageInfo) -> dict[str, Any]:
        """Return the base's own settings again, with the labels that tell whether the new image is still current."""
        copied = list(info.copied_from_project)
        labels = {BUILT_LABEL: "", OWNER_LABEL: "", COPIED_LABEL: json.dumps([self._digest_of_copied(copied), *copied])}
        return {
            "Labels": labels,
            "Entrypoint": base.config.get("Entrypoint"),
            "Cmd": base.config.get("Cmd") or ([] if base.config.get("Entrypoint") else ["sh"]),
            "User": base.config.get("User"),
        }
