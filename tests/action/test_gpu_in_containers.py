"""A real GPU in containers. GPU_REPRO_TEST_IMAGE names an image with this machine's torch, on the engine in use."""

import json
import os
import subprocess
import sys

import docker
import pytest

from gpu_repro.execute.backends.container.host_resources import device_names
from gpu_repro.execute.backends.container.launcher import device_requests
from helpers import ROOT, TRAINING

IMAGE = os.environ.get("GPU_REPRO_TEST_IMAGE")
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not IMAGE, reason="set GPU_REPRO_TEST_IMAGE to run it")]

ON_GPU = TRAINING.replace("import torch", "import torch\ntorch.set_default_device('cuda')")
CALL_STEP = "import sys; from gpu_repro.cli.action import main; sys.exit(main())"


def pins():
    import torch

    cudnn = torch.backends.cudnn.version()
    versions = (torch.__version__.partition("+")[0], torch.version.cuda, f"{cudnn // 10000}.{cudnn // 100 % 100}")
    return dict(zip(("torch", "cuda", "cudnn"), versions, strict=True))


def write_spec(project, **environment):
    project.write("train.py", ON_GPU)
    project.write("gpu-repro.yml", json.dumps({"script": "train.py", "environment": environment}))


def assert_passed_on_a_gpu(out, github):
    report = json.loads((out / "report.json").read_text())
    assert report["cases"][0]["modes"]["lean"]["agreement"] == "bitwise"  # only a GPU has lean mode
    (comment,) = github.comments
    assert "PASS" in comment["body"] and pins()["torch"] in comment["body"]


def test_the_actions_steps_check_pins_with_the_container_back_end(project, github, tmp_path):
    write_spec(project, image=IMAGE, **pins())
    env = os.environ | github.env | {"GPU_REPRO_OUT": str(tmp_path / "out"), "GPU_REPRO_BACKEND": "container"}
    for step in ("start", "check", "publish"):
        subprocess.run([sys.executable, "-c", CALL_STEP, step], cwd=project.root, env=env, check=True)
    assert_passed_on_a_gpu(tmp_path / "out", github)


def test_another_cudnn_than_the_pinned_one_is_an_error(project):
    write_spec(project, image=IMAGE, cudnn="8.9")
    checked = project.cli("check")
    assert checked.exit_code == 2 and "8.9" in checked.stdout + checked.stderr
    assert pins()["cudnn"] in checked.stdout + checked.stderr


def test_the_actions_steps_run_inside_a_container_as_a_user_without_a_name(project, github):
    write_spec(project, **pins())
    project.root.chmod(0o777)
    client = docker.from_env()
    is_podman = "Podman" in str(client.version())
    code = list(map(os.path.abspath, [ROOT / "runner", *filter(None, os.getenv("PYTHONPATH", "").split(os.pathsep))]))
    volumes = {path: {"bind": path, "mode": "ro"} for path in (*code, str(ROOT / "schemas"))}
    container = client.containers.run(
        IMAGE,
        ["-ec", 'for step in start check publish; do python -c "$0" $step; done', CALL_STEP],
        entrypoint="sh",
        user="1234:1234",
        working_dir="/work",
        volumes=volumes | {str(project.root): {"bind": "/work"}},
        environment=github.env | {"PYTHONPATH": os.pathsep.join(code), "GPU_REPRO_OUT": "/work/.gpu-repro"},
        device_requests=device_requests(device_names(None, is_podman)),
        network_mode="host",
        detach=True,
    )
    try:
        assert container.wait()["StatusCode"] == 0, container.logs().decode()
    finally:
        container.remove(force=True)
    assert (project.root / ".gpu-repro/report.json").stat().st_uid == 1234
    assert_passed_on_a_gpu(project.root / ".gpu-repro", github)
