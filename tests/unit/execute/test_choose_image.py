"""Which Python and which CUDA set our image gets. NVML is faked."""

import platform
import re

import pytest

from fake_nvml import Card
from gpu_repro.cli import doctor
from gpu_repro.errors import UserError
from gpu_repro.execute.backends.container.choose_image import cuda_for, python_for
from gpu_repro.gpu.cuda_sets import CUDA_SETS
from gpu_repro.gpu.devices import all_gpus
from helpers import ROOT

H100, V100, P100 = Card(), Card("Tesla V100", (7, 0)), Card("Tesla P100", (6, 0))


@pytest.fixture(autouse=True)
def on_x86(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")


def environment_of(project, text="{}"):
    return project.spec(f"command: x\nenvironment: {text}").environments[0]


@pytest.mark.parametrize(
    ("version_file", "pyproject", "expected"),
    [
        ("", "", "3.11"),
        ("3.13.1\n", "", "3.13"),
        ("# ours\r\ncpython-3.10\r\n", "", "3.10"),
        ("3.13", 'requires-python = ">=3.12"', "3.13"),
        ("my-venv", 'requires-python = ">=3.12"', "3.12"),
        ("3.8", "", "3.11"),
        ("", 'requires-python = ">=3.9"', "3.11"),
        ("", "requires-python = '>= 3.12.4, != 3.12.*, <4'", "3.13"),
        ("", 'requires-python = ">=3.8,<3.11"', "3.10"),
        ("", 'requires-python = "~=3.14.0"', "3.14"),
        ("", 'requires-python = "==3.12.*"', "3.12"),
        ("", '[tool.poetry.dependencies]\npython = "^3.12"', "3.12"),
        ("", '[tool.poetry.dependencies]\npython = "~3.10 || ~3.13"', "3.13"),
    ],
)
def test_the_python_follows_the_projects_files(project, version_file, pyproject, expected):
    project.write(".python-version", version_file)
    project.write("vision/pyproject.toml", pyproject)
    assert python_for(environment_of(project), project.root / "vision", project.root) == expected


def test_a_pinned_python_outranks_the_files_and_must_be_one_that_we_have_wheels_for(project):
    project.write(".python-version", "3.13")
    assert python_for(environment_of(project, "{python: 3.10}"), project.root, project.root) == "3.10"
    with pytest.raises(UserError, match=r"(?s)cannot be built with Python 3\.9.*3\.10, 3\.11"):
        python_for(environment_of(project, "{python: 3.9}"), project.root, project.root)


@pytest.mark.parametrize(
    ("cards", "driver", "environment", "expected"),
    [
        ([H100], "580.65.06", "{}", "13.0"),
        ([H100], "550.54.15", "{}", "12.8"),
        ([H100, V100], "580.65.06", "{}", "12.8"),
        ([H100], "580.65.06", "{cuda: 12.8}", "12.8"),
        ([H100], "580.65.06", "{torch: 2.10}", "12.8"),
        ([], "470.82", "{}", "13.0"),
        ([P100], "580.65.06", "{requirements: own.txt}", "12.8"),
    ],
)
def test_the_cuda_set_suits_the_gpus_and_the_driver(project, nvml, cards, driver, environment, expected):
    nvml(cards, driver)
    project.write("own.txt", "torch==2.7.1+cu126")
    assert cuda_for(environment_of(project, environment), all_gpus()) == expected


@pytest.mark.parametrize(
    ("card", "driver", "environment", "words"),
    [
        (P100, "580.65.06", "{requirements: plain.txt}", "compute capability 7.0, and the Tesla P100 has 6.0"),
        (V100, "580.65.06", "{cuda: 13.0}", "Remove the pins"),
        (H100, "470.82", "{}", "needs driver 525, and this is 470.82"),
        (H100, "580.65.06", "{torch: 2.12}", "pins torch 2.12, and our image has 2.13.0"),
    ],
)
def test_what_cannot_run_is_refused(project, nvml, card, driver, environment, words):
    nvml([card], driver)
    project.write("plain.txt", "pandas")
    with pytest.raises(UserError, match=re.escape(words)):
        cuda_for(environment_of(project, environment), all_gpus())


def test_an_old_driver_on_arm_does_not_get_a_torch_without_cuda(project, nvml, monkeypatch):
    nvml([H100], "550.54.15")
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    with pytest.raises(UserError, match="no torch for aarch64"):
        cuda_for(environment_of(project), all_gpus())


def test_each_set_names_the_torch_of_its_lock_file():
    for one in CUDA_SETS:
        assert f"\ntorch=={one.torch} " in (ROOT / f"locks/cuda{one.cuda}.txt").read_text()


@pytest.mark.parametrize(
    ("card", "driver", "usable", "words"),
    [
        (H100, "580.65.06", True, "runs our CUDA 13.0 image"),
        (H100, "550.54.15", True, "runs our CUDA 12.8 image"),
        (V100, "580.65.06", True, "runs our CUDA 12.8 image"),
        (P100, "580.65.06", False, "the Tesla P100 has 6.0"),
        (H100, "470.82", False, "needs driver 525"),
        (Card(mig=True), "580.65.06", True, "0: NVIDIA H100 (split by MIG"),
    ],
)
def test_doctor_matches_the_machine_with_an_image(nvml, card, driver, usable, words):
    nvml([card], driver)
    gpu, found = doctor.nvidia_items()
    assert words in f"{gpu.text} {found.text}"
    engine = [doctor.Item(name, True, "") for name in ("engine", "NVIDIA runtime")]
    assert doctor.conclusion([gpu, found, *engine])[0] == usable
