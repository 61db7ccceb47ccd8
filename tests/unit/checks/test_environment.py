import platform
import re
from importlib.metadata import version
from types import SimpleNamespace

import pytest

from gpu_repro.checks.environment import pin_problems
from gpu_repro.errors import UserError
from gpu_repro.execute.backends.container.docker_run_line import gpu_flags
from gpu_repro.execute.backends.container.host_resources import device_names
from gpu_repro.execute.backends.container.launcher import device_requests
from gpu_repro.gpu.driver import driver_too_old
from gpu_repro.gpu.selection import choose_gpus
from gpu_repro.spec.environment import satisfies
from helpers import ROOT, TRAINING

ON_GPU = {"device": "NVIDIA H100", "torch": "2.13.0+cu130", "cuda": "13.0", "cudnn": "9.20.0"}


def test_runs_that_agree_on_the_wrong_torch_do_not_pass(project):
    done = project.check(TRAINING, "script: train.py\nenvironment: {torch: 2.1}")
    assert done.exit_code == 2 and done.agreement("deterministic") == "bitwise"
    assert f"The spec pins torch 2.1, and the runs loaded {version('torch')}" in done.stdout


def test_a_pin_on_python_holds_without_torch_too(project):
    spec = "script: train.py\nmetrics: {x: {pattern: 'x (.)'}}\nenvironment: {python: 3.9}"
    done = project.check("print('x 1')", spec)
    assert done.exit_code == 2 and f"pins Python 3.9, and the runs loaded {platform.python_version()}" in done.stdout


def test_the_report_has_the_threads_the_cpu_and_the_libraries_that_were_imported(project):
    done = project.check(f"import yaml{TRAINING}torch.set_num_threads(3)")
    environment, libraries = done.case["environment"], done.case["libraries"]
    assert (environment["threads"], bool(environment["cpu"])) == ("3", True)
    assert (libraries["PyYAML"], libraries["torch"]) == (version("PyYAML"), version("torch"))
    assert "pytest" not in libraries
    assert f"PyYAML {version('PyYAML')}" in (done.out / "report.html").read_text()


@pytest.mark.parametrize(
    ("loaded", "pin", "expected"),
    [
        ("9.20.0", "9.20", True),
        ("9.20.0", "9.2", False),
        ("9.20.0", "9.20.0.48", True),
        ("2.13.0+cu130", "2.13.0", True),
        ("2.13.0+cpu", "2.13.0+cu130", False),
        ("2.13.0a0+git12", "2.13.0", False),
    ],
)
def test_a_pin_covers_the_parts_that_it_names(loaded, pin, expected):
    assert satisfies(loaded, pin) == expected


@pytest.mark.parametrize(
    ("loaded", "expected"),
    [
        ([ON_GPU], []),
        ([ON_GPU, ON_GPU | {"cudnn": "9.10.2"}], [("error", "The spec pins cuDNN 9.20, and the runs loaded 9.10.2.")]),
        ([{"device": "CPU"}], [("error", "The spec pins cuDNN 9.20, and the runs used no GPU.")]),
        ([{"device": "NVIDIA H100"}], [("warning", "The spec pins cuDNN 9.20, which the runs never loaded.")]),
    ],
)
def test_every_rank_is_checked_against_the_pins(project, loaded, expected):
    pins = project.spec("command: x\nenvironment: {cudnn: 9.20}").environments[0].pins
    recording = SimpleNamespace(trainers=[SimpleNamespace(versions=versions) for versions in loaded])
    assert [(problem.severity, problem.message) for problem in pin_problems(pins, [recording])] == expected


def test_the_local_back_end_says_what_it_could_not_provide(project):
    project.write("train.py", "print('UserWarning: CUDA initialization: The NVIDIA driver on your system is too old')")
    project.write("gpu-repro.yml", "script: train.py\nenvironment: {packages: [ffmpeg]}")
    done = project.cli("check", "--backend=local", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "driver is too old for this torch" in done.stdout and "installs nothing" in done.stdout
    imported = set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE))
    assert "yaml" in imported and not {"docker", "torch"} & imported


def test_a_driver_runs_later_releases_of_its_major_version():
    assert driver_too_old("12.8", "12.0") is None and driver_too_old("12.8", "13.0") is None
    assert "too old for the image" in driver_too_old("13.0", "12.9").message


@pytest.mark.parametrize(
    ("environment", "words"),
    [
        ("{imge: a}", "Did you mean 'image'?"),
        ("{image: 'a b'}", "is not an image name"),
        ("{image: 'a:{seed}'}", "cannot use {seed}"),
        ("{image: 'a:{tag}'}", "{tag} is not a placeholder"),
        ("{image: a, dockerfile: gpu-repro.yml}", "cannot be given together"),
        ("{requirements: absent.txt}", "there is no file"),
        ("{packages: [--force]}", "is not an apt package"),
        ("{torch: '>=2'}", "is not a version"),
    ],
)
def test_a_bad_environment_is_refused_with_its_line(project, environment, words):
    with pytest.raises(UserError, match=rf"(?s)gpu-repro.yml:2: environment.*{re.escape(words)}"):
        project.spec(f"command: x\nenvironment: {environment}")


@pytest.mark.parametrize(
    ("asked", "podman", "driver", "devices", "flags"),
    [
        ("all", False, "", ["0", "1"], ["--gpus", '"device=0,1"']),
        ("3,5,6", False, "", ["3", "5"], ["--gpus", '"device=3,5"']),
        ("a.com/gpu=all", False, "cdi", ["a.com/gpu=0", "a.com/gpu=1"], None),
        ("2,3", True, "cdi", ["nvidia.com/gpu=2", "nvidia.com/gpu=3"], None),
    ],
)
def test_the_choice_of_gpus(project, monkeypatch, asked, podman, driver, devices, flags):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    gpus = device_names(choose_gpus(project.spec("command: x\ngpus_per_run: 2"), asked), podman)
    (request,) = device_requests(gpus)
    assert (request.driver, request.device_ids) == (driver, devices)
    assert gpu_flags(gpus) == (flags or ["--device", devices[0], "--device", devices[1]])


@pytest.mark.parametrize(("cuda", "torch"), [("13.0", "2.13.0"), ("12.8", "2.10.0")])
def test_each_lock_file_pins_the_cuda_that_it_is_named_for(cuda, torch):
    text = (ROOT / f"locks/cuda{cuda}.txt").read_text()
    lines = re.findall(r"^([\w-]+?)(?:-cu1\d)?==(\S+).* \\\n +--hash=", text, re.MULTILINE)
    pinned = dict(lines)
    assert len(lines) == text.count("\n") - text.count("\n ") - text.count("#")  # every line has a hash
    assert pinned["torch"] == torch and satisfies(pinned["nvidia-cuda-runtime"], cuda)
    assert {"torchvision", "triton", "nvidia-cudnn", "nvidia-cublas", "nvidia-nccl"} <= pinned.keys()
