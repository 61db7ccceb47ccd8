"""Every tracer gives the untraced results on PyTorch's own op samples, and on many architectures."""

import importlib.util
import json
import os
import subprocess
import sys

import pytest

from helpers import ROOT
from probing import DEVICES

SHARDS = 4
# Each of these once broke a tracer.
HARD_OPS = ("floor_divide", "isin", "pinverse", "linalg.lu_solve", "take", "nn.functional.batch_norm")


def sweep(*words):
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT / "tests/support"), str(ROOT / "runner")])}
    done = subprocess.run([sys.executable, "-m", "sweep", *words], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    print(done.stdout)
    result = json.loads(done.stdout)
    assert result["faults"] == []
    return result


def needs(*packages):
    missing = [name for name in packages if importlib.util.find_spec(name) is None]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")


@needs("expecttest")
@pytest.mark.parametrize("device", DEVICES)
def test_a_sample_of_the_ops(device):
    result = sweep("ops", "--device", device, "--most", "4", "--sample", "40", "--only", *HARD_OPS)
    assert min(result["compared"].values()) > 300
    assert not set(HARD_OPS) & set(result["changed by any dispatch mode"])


@pytest.mark.parametrize("device", DEVICES)
def test_a_sample_of_the_architectures(device):
    result = sweep("models", "--device", device, "--only", "mixtral", "bert")
    assert (result["raise untraced too"], set(result["compared"].values())) == (0, {2})


@needs("expecttest")
@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shard", range(1, SHARDS + 1))
def test_all_ops(device, shard):
    result = sweep("ops", "--device", device, "--shard", f"{shard}/{SHARDS}")
    assert min(result["compared"].values()) > 0.8 * result["cases"] > 3000


@needs("torchvision", "timm")
@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shard", range(1, SHARDS + 1))
def test_all_architectures(device, shard):
    result = sweep("models", "--device", device, "--shard", f"{shard}/{SHARDS}")
    assert result["raise untraced too"] == result["refused"]
    assert result["vary untraced too"] == []
    assert result["compared"]["replay by the interceptor"] == result["cases"] == 9
