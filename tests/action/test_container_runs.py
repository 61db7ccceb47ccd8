"""The container back end and our image, on a real engine."""

import json
import os
import signal
import subprocess
import sys
import textwrap

import pytest

from busy_engine import BusyEngine
from helpers import TRAINING
from rig import IMAGE, NOBODY, commit_all, wait_for

IN_IMAGE = f"script: train.py\nenvironment: {{image: {IMAGE}}}\n"
HANG = "import signal, time\nsignal.signal(signal.SIGTERM, signal.SIG_IGN)\nprint('up')\ntime.sleep(200)"
ENDING = """
import getpass, os
print("score", loss.item())
print(getpass.getuser(), os.getuid())
open("model.pt", "w")
open(os.path.expanduser("~/settings"), "w")
"""
# Stands in for the driver's library, of which only this call is made before the runs.
OLD_DRIVER = "int cuDriverGetVersion(int *version) { *version = 12040; return 0; }"


def check(project, engine, *words, **env):
    done = project.cli("check", *words, env=engine.env | env)
    assert engine.containers_of(done.out) == []
    return done


def launch_check(project, env):
    return subprocess.Popen(
        [sys.executable, "-m", "gpu_repro", "check"],
        cwd=project.root,
        env=os.environ | env | {"TMPDIR": str(project.root.parent)},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )


def start_check(project, engine):
    """Returns the check's process, and the container in which its script has printed something."""
    process = launch_check(project, engine.env)
    wait_for(lambda: any(log.read_text() for log in project.root.parent.glob("gpu-repro-*/2/log.txt")))
    return process, engine.containers_of(project.root / ".gpu-repro")[0]


def test_a_non_root_user_gets_one_verdict_from_docker_run_and_from_the_host(project, engine):
    project.write("train.py", TRAINING + ENDING)
    project.write("gpu-repro.yml", "script: train.py\nmetrics: {score: {pattern: 'score (.+)'}}")
    for path in (project.root, *project.root.iterdir()):
        os.chown(path, 4321, 4321)
    engine.docker("run", "--rm", "--user", "4321:4321", "--volume", f"{project.root}:/work", IMAGE, "check")
    assert {path.name for path in project.root.iterdir()} == {"train.py", "gpu-repro.yml", ".gpu-repro"}
    assert {path.stat().st_uid for path in project.root.rglob("*")} == {4321}
    inside = json.loads((project.root / ".gpu-repro/report.json").read_text())

    project.write("gpu-repro.yml", IN_IMAGE + "metrics: {score: {pattern: 'score (.+)'}}")
    # The capability lets this user reach the engine and our Python. Its containers get none.
    user = "setpriv --reuid=4321 --regid=4321 --clear-groups --inh-caps=+dac_override --ambient-caps=+dac_override"
    engine.run(*user.split(), sys.executable, "-B", "-m", "gpu_repro", "check", "--out=host", cwd=project.root)
    assert {path.stat().st_uid for path in project.root.rglob("*")} == {4321}
    assert all("user 4321" in log.read_text() for log in project.root.rglob("log.txt"))
    outside = json.loads((project.root / "host/report.json").read_text())
    assert outside["cases"][0]["environment"]["image"] == IMAGE
    assert inside["verdict"] == outside["verdict"] == "pass"
    scores = [report["cases"][0]["modes"]["deterministic"]["metrics"]["score"] for report in (inside, outside)]
    assert scores[0] == scores[1] and scores[0]["step"] == 10


def test_a_plain_docker_run_writes_as_the_projects_owner(project, engine):
    project.write("train.py", "raise SystemExit(1)")
    os.chown(project.root, NOBODY, NOBODY)
    done = engine.run(
        "docker", "run", "--rm", "-v", f"{project.root}:/work", IMAGE, "check", "--", "python", "train.py"
    )
    assert done.returncode == 2 and "crashed with exit code 1" in done.stdout
    assert {path.stat().st_uid for path in (project.root / ".gpu-repro").rglob("*")} == {NOBODY}


def test_the_image_refuses_a_spec_that_wants_another_environment(project, engine):
    project.write("train.py", "")
    project.write("gpu-repro.yml", "script: train.py\nenvironment: {packages: [ffmpeg]}")
    done = engine.run("docker", "run", "--rm", "-v", f"{project.root}:/work", IMAGE, "check")
    assert done.returncode == 2 and "not built for the spec's `environment`" in done.stdout


def test_what_a_run_finds_in_its_container(project, engine, tmp_path):
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/text").write_text("outside")
    project.write("Dockerfile", f"FROM {IMAGE}\nENV PYTHONPATH=/the/images/own")
    script = """
        import json, os, shutil, subprocess, sysconfig
        open(os.environ["HF_HUB_CACHE"] + "/weights", "w")
        subprocess.run(["gcc", "-shared", "-o", "a.so", "-I", sysconfig.get_path("include"), "a.c"], check=True)
        print(json.dumps({
            "env": dict(os.environ),
            "data": open("../corpus/text").read(),
            "shm": shutil.disk_usage("/dev/shm").total,
            "commit": subprocess.check_output(["git", "log", "--format=%H"], text=True).strip(),
            "probe_writable": os.access(os.environ["PYTHONPATH"].split(":")[0], os.W_OK),
        }))
    """
    project.write("train.py", script)
    project.write("a.c", "#include <Python.h>")  # as Triton builds its launcher
    project.write("gpu-repro.yml", "script: train.py\ndata: [../corpus]\nenvironment: {dockerfile: Dockerfile}")
    commit = commit_all(project.root)
    done = check(project, engine, ONLY_ON_THE_HOST="1")
    seen = json.loads(next(done.out.glob("runs/case-1/*as-written*/log.txt")).read_text())
    assert (seen["data"], seen["commit"], seen["probe_writable"]) == ("outside", commit, False)
    assert seen["shm"] > 1 << 30
    assert seen["env"]["PYTHONPATH"].endswith("/probe/boot:/the/images/own")
    assert not {"ONLY_ON_THE_HOST", "CUBLAS_WORKSPACE_CONFIG", "PYTHONHASHSEED", "NCCL_ALGO"} & seen["env"].keys()
    assert os.path.exists(engine.env["HF_HUB_CACHE"] + "/weights")


def test_containers_overlap_and_a_seed_from_the_process_id_does_not_pass(project, engine):
    script = "import os, tempfile\ntempfile.TemporaryFile()\nos.open(os.environ['TMPDIR'], os.O_TMPFILE | os.O_RDWR)"
    project.write("train.py", f"{script}\nprint('score', os.getpid())")
    project.write("gpu-repro.yml", IN_IMAGE + "budget: 0\nmetrics: {score: {pattern: 'score (.+)'}}")
    done = check(project, engine)
    assert (done.report["verdict"], "one run at a time" in done.stderr) == ("fail", False)


def test_a_timeout_leaves_no_container(project, engine):
    project.write("train.py", "import time; time.sleep(200)")
    project.write("gpu-repro.yml", IN_IMAGE + "timeout: 0.3")
    assert "timed out" in check(project, engine).stdout


def test_a_cancelled_check_leaves_nothing_and_a_killed_one_is_cleared_by_the_next(project, engine):
    project.write("train.py", HANG)
    project.write("gpu-repro.yml", IN_IMAGE)
    process, _ = start_check(project, engine)
    process.send_signal(signal.SIGINT)
    assert "interrupted" in process.communicate(timeout=7.5)[0]  # what GitHub allows
    assert engine.containers_of(project.root / ".gpu-repro") == []
    assert not list(project.root.parent.glob("gpu-repro-*"))

    process, container = start_check(project, engine)
    process.kill()
    process.communicate()
    assert container in engine.containers_of(project.root / ".gpu-repro")
    assert "no NVIDIA runtime" in check(project, engine, "--gpus", "all").stdout


@pytest.mark.parametrize(("request_line", "count"), [("POST .*/create", 5), ("DELETE ", 1)], ids=["create", "remove"])
def test_a_check_that_is_cancelled_while_the_engine_is_busy_leaves_no_container(project, engine, request_line, count):
    """The fifth container is a run's, beside others that are slow to end."""
    project.write("train.py", HANG)
    project.write("gpu-repro.yml", IN_IMAGE)
    with BusyEngine(engine, project.root.parent / "s", request_line, count) as busy:
        process = launch_check(project, busy.env)
        assert busy.reached.wait(60)
        process.send_signal(signal.SIGINT)
        assert "interrupted" in process.communicate(timeout=30)[0]
        left = engine.containers_of(project.root / ".gpu-repro")
        assert busy.done.wait(30)
    assert left == engine.containers_of(project.root / ".gpu-repro") == []


def test_running_out_of_memory_is_named(project, engine):
    script = """
        import os, time
        if "PYTHONHASHSEED" in os.environ:
            raise SystemExit(1)
        print("up")
        while not os.path.exists("/tmp/go"):
            time.sleep(0.05)
        b"x" * (1 << 30)
    """
    project.write("train.py", textwrap.dedent(script))
    project.write(
        "gpu-repro.yml", IN_IMAGE.replace("script:", "command: env python") + "require: as-written"
    )  # one at a time
    process, container = start_check(project, engine)
    engine.docker("update", "--memory=100m", "--memory-swap=100m", container)
    engine.run("docker", "exec", container, "touch", "/tmp/go")
    assert "The container ran out of memory" in process.communicate(timeout=60)[0]


def test_no_engine(project, tmp_path):
    project.write("train.py", "")
    project.write("gpu-repro.yml", IN_IMAGE)
    done = project.cli("check", env={"DOCKER_HOST": f"unix://{tmp_path}/none.sock"})
    assert done.exit_code == 2 and "No container engine answers" in done.report["problems"][0]["message"]


def test_no_such_image(project, engine, github):
    project.write("train.py", "")
    name = f"{github.url.removeprefix('http://')}/absent:1"  # any loopback server that answers 404 will do
    project.write("gpu-repro.yml", f"script: train.py\nenvironment: {{image: '{name}'}}")
    done = check(project, engine)
    assert done.exit_code == 2 and f"There is no image {name}" in done.stdout


def test_an_image_with_another_torch_is_refused_before_any_run(project, engine):
    done = project.check("", f"script: train.py\nenvironment: {{image: {IMAGE}, torch: 2.10}}", env=engine.env)
    assert "pins torch 2.10, and its `environment` gives torch 2.13.0" in done.stdout and not done.report["cases"]


def test_an_image_without_python(project, engine):
    project.write("train.py", "")
    project.write("gpu-repro.yml", "script: train.py\nenvironment: {image: 'debian:bookworm-slim'}")
    assert "no Python 3.10 or newer" in check(project, engine).stdout


@pytest.mark.parametrize("gpus", ["1", "nvidia.com/gpu=all"])
def test_a_gpu_that_the_engine_cannot_give_is_an_error(project, engine, gpus):
    project.write("train.py", "")
    project.write("gpu-repro.yml", IN_IMAGE)
    done = check(project, engine, "--gpus", gpus)
    assert done.exit_code == 2 and "no NVIDIA runtime" in done.stdout
    assert ("cdi" in done.stdout.lower()) == ("=" in gpus)


def test_a_driver_too_old_for_the_image(project, engine):
    project.write("train.py", "")
    project.write("driver.c", OLD_DRIVER)
    dockerfile = f"""
        FROM {IMAGE}
        COPY driver.c /
        RUN gcc -shared -o /usr/lib/libcuda.so.1 /driver.c \\
         && sed -i "s/^cuda.*/cuda: Optional[str] = '13.0'/" /opt/venv/lib/*/site-packages/torch/version.py
    """
    project.write("Dockerfile", dockerfile)
    image = engine.docker("build", "--quiet", str(project.root))
    done = engine.run(
        *f"docker run --rm -v {project.root}:/work {image} check --gpus all -- python train.py".split(" ")
    )
    assert done.returncode == 2
    assert "The NVIDIA driver is too old for the image: it supports CUDA 12.4" in done.stdout
    assert "CUDA 13.0, which needs driver 580" in done.stdout
