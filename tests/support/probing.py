"""Shorthand for the tests of the probe."""

import textwrap

import pytest

from gpu_repro.compare.divergence import compare

SEEDED = "import os, torch\nfrom torch import nn\ntorch.manual_seed(0)\nSEED = int(os.environ['GPU_REPRO_SEED'])\n"
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def script(body, device="cpu"):
    return f"{SEEDED}DEVICE = {device!r}\n{textwrap.dedent(body)}"


def sound(result):
    assert result.failure is None
    return result.trainers[0]


def first_difference(project, body, device="cpu"):
    """Between a run with SEED 1 and one with SEED 2, which the script uses to plant a difference."""
    project.write("train.py", script(body, device))
    with project.runner(project.spec()) as run:
        one, other = run(seed=1), run(seed=2)
    sound(one), sound(other)
    return compare(one, other).first


def printed(result, prefix):
    return [line.removeprefix(prefix).strip() for line in result.log_tail.splitlines() if line.startswith(prefix)]
