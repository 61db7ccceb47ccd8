"""Build a Dockerfile: ours, or the project's. The `docker` program does it, because the SDK has no BuildKit."""

import collections
import hashlib
import os
import shutil
import subprocess
import tempfile
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path

from gpu_repro.errors import UserError
from gpu_repro.execute.backends.container.choose_image import base_image_for
from gpu_repro.execute.backends.container.engine import Engine, Image, say
from gpu_repro.execute.backends.container.proxies import proxy_variables
from gpu_repro.execute.backends.interface import PACKAGE
from gpu_repro.execute.secrets import without_tokens
from gpu_repro.execute.workspace.run_dirs import Workspace
from gpu_repro.execute.workspace.scratch import remove_tree

HERE = Path(__file__).parent
REPOSITORY = "gpu-repro"
BUILT_LABEL = "gpu-repro.built"  # for `docker image prune --filter`


def digest_of(root: Path, names: Iterable[str], *more: object) -> str:
    """Return a short hash of the named files under `root`, and of any further values, for use in a tag."""
    digest = hashlib.sha256(ascii(more).encode())
    for name in sorted(names):
        digest.update(ascii((name, (root / name).stat().st_size)).encode())
        with (root / name).open("rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    return digest.hexdigest()[:16]


def our_image(engine: Engine, scratch: Path, cuda: str, python: str) -> Image:
    """Return our image, and build it if it is missing.

    It is tagged by its sources, so that it is built once for each version of the tool.
    """
    context = Path(tempfile.mkdtemp(dir=scratch))
    shutil.copy(HERE / "Dockerfile", context)
    shutil.copytree(HERE / "locks", context / "locks")
    shutil.copytree(PACKAGE / "schemas", context / "schemas")
    left_out = shutil.ignore_patterns("__pycache__", "Dockerfile", "locks", "schemas")
    shutil.copytree(PACKAGE, context / "runner" / "gpu_repro", ignore=left_out)
    (context / "runner" / "gpu_repro" / "schemas").symlink_to("../../schemas")
    files = [str(path.relative_to(context)) for path in context.rglob("*") if path.is_file()]
    tag = f"{REPOSITORY}:cuda{cuda}-python{python}-{digest_of(context, files)}"
    if image := engine.find(tag):
        return image
    say(f"- building {tag}. The first time, this downloads about 3 GB.")
    base = ["--build-arg", f"BASE_IMAGE={name}"] if (name := base_image_for(python)) else []
    return _build(engine, tag, "our image", ["--build-arg", f"CUDA={cuda}", *base, str(context)])


def project_image(engine: Engine, workspace: Workspace, dockerfile: Path) -> Image:
    """Build the project's Dockerfile.

    It is built for every check: the engine's cache goes by content, so a COPY of the project is never stale.
    """
    run_dir = workspace.new_run_dir()  # without the data, and without the credentials under .git
    remove_tree(run_dir.project / ".git")
    say(f"- building {dockerfile.name}")
    temporary_tag = f"{REPOSITORY}:building-{uuid.uuid4().hex[:16]}"  # other jobs may be building on this engine
    built = _build(engine, temporary_tag, dockerfile.name, ["--file", str(dockerfile), str(run_dir.cwd)])
    remove_tree(run_dir.folder)
    tag = f"project-{built.id.partition(':')[2][:16]}"
    with engine.explaining_errors():
        engine.api.tag(built.id, REPOSITORY, tag)
        engine.api.remove_image(temporary_tag)
    return engine.get(f"{REPOSITORY}:{tag}")


def _build(engine: Engine, tag: str, what: str, arguments: Sequence[str]) -> Image:
    """Run `docker build` and return the image. `what` names it in the error if that fails."""
    if shutil.which("docker") is None:
        advice = "Install Docker's command line, or name a finished image under `environment.image`."
        raise UserError(f"Building {what} needs the `docker` program, which is not on PATH.", advice)
    network_name = engine.build_network
    network = ["--network", network_name] if network_name else []
    proxies = proxy_variables()
    network += [word for name in proxies for word in ("--build-arg", name)]  # by name, as a URL may hold a password
    tail: collections.deque[str] = collections.deque(maxlen=25)
    with subprocess.Popen(
        ["docker", "build", "--force-rm", "--label", BUILT_LABEL, "--tag", tag, *network, *arguments],
        # An attestation holds the time, and would give an unchanged image a new id.
        env=without_tokens(os.environ) | proxies | {"BUILDX_NO_DEFAULT_ATTESTATIONS": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as process:
        try:
            tail.extend(process.stdout or ())
        except BaseException:
            process.terminate()  # the engine gives up a build whose client has left
            raise
    if process.returncode or (image := engine.find(tag)) is None:
        advice = "`docker build` shows the whole log. A project's Dockerfile is built with `workdir` as its context."
        raise UserError(f"Building {what} failed. The log ends:\n{''.join(tail).rstrip()}", advice)
    return image
