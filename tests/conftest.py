import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

import fake_nvml
from gpu_repro.gpu.devices import all_gpus
from helpers import Project

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("quick")

# Runs find `python` on PATH, and it must be the one that has torch.
os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
STARTUP = str(Path(__file__).parent / "support" / "startup")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), STARTUP]))


@functools.cache
def has_gpu():
    if not any(Path("/dev").glob("nvidia*")) and not Path("/dev/dxg").exists():
        return False
    return subprocess.run([sys.executable, "-c", "import torch; exit(not torch.cuda.is_available())"]).returncode == 0


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs a CUDA GPU")
    if item.get_closest_marker("slow") and not os.environ.get("GPU_REPRO_SLOW_TESTS"):
        pytest.skip("set GPU_REPRO_SLOW_TESTS=1 to run it")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture
def nvml(monkeypatch):
    """A function that gives this process made-up GPUs: `nvml([Card()], driver="580.65.06")`."""
    yield functools.partial(fake_nvml.install, monkeypatch)
    all_gpus.cache_clear()
