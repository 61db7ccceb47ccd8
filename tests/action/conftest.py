import os
import subprocess
import threading
from pathlib import Path

import pytest

from fake_github import FakeGitHub
from helpers import ROOT
from rig import Engine, need, running_gitea, unavailable


@pytest.fixture(scope="session")
def engine(tmp_path_factory):
    """The private engine of tests/rig/with-engine, holding our image."""
    need("docker", "dockerd", "mmdebstrap")
    if "GPU_REPRO_RIG" not in os.environ:
        unavailable("needs the private Docker engine that `make test-action` starts when it runs as root")
    subprocess.run([ROOT / "tests/rig/build-image"], check=True)
    folder, cache = Path(os.environ["GPU_REPRO_RIG"]), tmp_path_factory.mktemp("cache")
    caches = {"HF_HUB_CACHE": str(cache / "hub"), "TORCH_HOME": str(cache / "torch")}
    return Engine(folder, {"DOCKER_HOST": f"unix://{folder}/docker.sock", **caches})


@pytest.fixture(scope="session")
def gitea():
    need("gitea")
    with running_gitea() as server:
        yield server


@pytest.fixture
def github():
    with FakeGitHub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
