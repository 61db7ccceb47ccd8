"""Images for a project's requirements, system packages and Dockerfile. Real installers run in a real engine."""

import json
import shlex
import subprocess

import pytest

from gpu_repro.pipeline.replay import judge_again
from made_up_packages import write_package, write_wheel
from rig import IMAGE, commit_all

SECRET = "index_password_value"


def printed(done):
    """The scripts here only print, so their checks end in an error that quotes them."""
    return done.case["problems"][0]["log"]


def test_requirements_are_cached_and_the_source_is_never_stale(project, engine):
    write_package(project, ".", "model")
    write_package(project, "vendor", "ops")
    project.write("requirements.txt", "-r more.txt\n-e .")
    project.write("more.txt", "./vendor")
    project.write("train.py", "import model, ops; print(model.VALUE, ops.VALUE)")
    spec = f"script: train.py\nsecrets: [PASSWORD]\nenvironment: {{image: {IMAGE}, requirements: requirements.txt}}"
    env = engine.env | {"PASSWORD": SECRET}

    first = project.check(spec=spec, env=env)
    assert printed(first) == "first first"
    assert {"model==1.0", "ops==1.0"} <= set((first.out / "runs/case-1/packages.txt").read_text().split())
    image = first.case["environment"]["image_id"]
    assert SECRET not in engine.docker("inspect", image) + engine.docker("history", "--no-trunc", image)
    assert engine.docker("run", "--rm", "--entrypoint", "find", image, "/gpu-repro", "/tmp", "-type", "f") == ""
    assert engine.docker("run", "--rm", image, "--version").startswith("gpu-repro ")

    project.write("src/model.py", "VALUE = 'second'")
    second = project.check(spec=spec, env=env)
    assert printed(second) == "second first"
    assert second.case["environment"]["image_id"] == image and "installing" not in second.stderr

    # The printed line runs the same check in the same image.
    line = project.cli("image", env=env).stdout
    assert "--shm-size" in line and SECRET not in line and "PASSWORD" in shlex.split(line)
    project.write("src/model.py", "VALUE = 'third'")
    assert engine.run("sh", "-c", line).returncode == 2
    (case,) = json.loads((second.out / "report.json").read_text())["cases"]
    assert case["problems"][0]["log"] == "third first" and case["environment"]["image_id"] == image

    project.write("vendor/src/ops.py", "VALUE = 'second'")  # installed as a copy
    assert printed(project.check(spec=spec, env=env)) == "third second"


@pytest.mark.slow
def test_the_base_runs_its_own_code_and_its_own_installed_copies(project, engine):
    write_package(project, ".", "model")
    write_package(project, "vendor", "ops")
    project.write("requirements.txt", "-e .\n./vendor")
    project.write("train.py", "import model, ops; print(f'x={len(model.VALUE + ops.VALUE)}')")
    environment = f"environment: {{image: {IMAGE}, requirements: requirements.txt}}"
    project.write("gpu-repro.yml", f"script: train.py\nmetrics: {{x: {{pattern: 'x=(.+)'}}}}\n{environment}")
    commit_all(project.root)

    project.write("src/model.py", "VALUE = 'second'")
    base = project.cli("check", "--against", "HEAD", env=engine.env).case["base"]
    assert (base["agreement"], base["metrics"]["x"]["base"], base["metrics"]["x"]["head"]) == ("diverged", 10, 11)

    project.write("vendor/src/ops.py", "VALUE = 'second'")  # installed as a copy
    base = project.cli("check", "--against", "HEAD", env=engine.env).case["base"]
    assert (base["agreement"], base["metrics"]["x"]["base"], base["metrics"]["x"]["head"]) == ("diverged", 10, 12)


def commit_a_project_that_needs(project, requirement):
    for version in (1, 2):
        write_wheel(project, "schedule", f"{version}.0", f"RATE = {version}")
    project.write("requirements.txt", f"--no-index\n--find-links .\n{requirement}")
    project.write("train.py", "import schedule; print(f'x={schedule.RATE}')")
    environment = f"environment: {{image: {IMAGE}, requirements: requirements.txt}}"
    project.write("gpu-repro.yml", f"script: train.py\nmetrics: {{x: {{pattern: 'x=(.+)'}}}}\n{environment}")
    commit_all(project.root)


def test_a_change_that_only_bumps_a_package_moves_the_numbers(project, engine):
    commit_a_project_that_needs(project, "schedule==1.0")
    project.write("requirements.txt", "--no-index\n--find-links .\nschedule==2.0")
    done = project.cli("check", "--against", "HEAD", env=engine.env)
    base = done.case["base"]
    assert (base["agreement"], base["metrics"]["x"]["base"], base["metrics"]["x"]["head"]) == ("diverged", 1, 2)
    assert base["packages"] == {"schedule": ["1.0", "2.0"]} and not base.get("untested")
    assert "Changed packages: schedule 1.0 to 2.0." in " ".join(done.stdout.split())
    assert judge_again(done.out).cases[0].base.packages == {"schedule": ("1.0", "2.0")}


@pytest.mark.slow
def test_the_bases_environment_is_the_one_in_its_own_spec(project, engine):
    commit_a_project_that_needs(project, "schedule==1.0")
    project.write("new.txt", "--no-index\n--find-links .\nschedule==2.0")
    spec = (project.root / "gpu-repro.yml").read_text().replace("requirements.txt", "new.txt")
    project.write("gpu-repro.yml", f"{spec}\nsetup: python -c \"import schedule; print('setup', schedule.RATE)\"")
    done = project.cli("check", "--against", "HEAD", env=engine.env)
    assert (done.case["base"]["agreement"], done.case["base"]["packages"]) == ("diverged", {"schedule": ["1.0", "2.0"]})
    assert (done.out / "runs/setup-base/log.txt").read_text() == "setup 1\n"


@pytest.mark.slow
def test_a_base_whose_environment_does_not_build_runs_in_todays_and_that_is_said(project, engine):
    commit_a_project_that_needs(project, "schedule==3.0")
    project.write("requirements.txt", "--no-index\n--find-links .\nschedule==2.0")
    done = project.cli("check", "--against", "HEAD", env=engine.env)
    assert done.case["base"]["agreement"] == "bitwise" and "its own could not be built" in done.case["base"]["untested"]
    assert "schedule==3.0" in done.case["base"]["untested"]


@pytest.mark.slow
@pytest.mark.parametrize("fits", [False, True])
def test_the_images_torchvision_goes_if_the_projects_torch_breaks_it(project, engine, fits):
    vision = write_wheel(project, "torchvision", "0.28.0", f"import torch; assert {fits} or torch.Tensor")
    project.write("Dockerfile", f"FROM {IMAGE}\nCOPY {vision} /\nRUN pip install --no-index /{vision}")
    project.write("requirements.txt", f"./{write_wheel(project, 'torch', '2.16.0')}")
    project.write("train.py", "import importlib.util as u; print(u.find_spec('torchvision') is not None)")
    spec = "script: train.py\nenvironment: {dockerfile: Dockerfile, requirements: requirements.txt}"
    assert printed(project.check(spec=spec, env=engine.env)) == str(fits)


@pytest.mark.slow
def test_requirements_that_need_another_python_say_which_key_chooses_it(project, engine):
    project.write("requirements.txt", f"./{write_wheel(project, 'arrays', '1.0', python='>=3.12')}")
    spec = f"command: 'true'\nenvironment: {{image: {IMAGE}, requirements: requirements.txt}}"
    (problem,) = project.check(spec=spec, env=engine.env).report["problems"]
    assert "another Python than 3.11" in problem["advice"] and "`environment.python`" in problem["advice"]


@pytest.mark.slow
def test_a_lock_with_a_torch_of_its_own_is_never_silent(project, engine):
    source = f'[tool.uv.sources]\ntorch = {{path = "{write_wheel(project, "torch", "2.4.0")}"}}'
    write_package(project, ".", "model", f'requires-python = ">=3.10"\ndependencies = ["torch"]\n{source}')
    subprocess.run(["uv", "lock", "--offline", "--quiet"], cwd=project.root, check=True)
    project.write("train.py", "import model; print(model.VALUE)")
    spec = f"script: train.py\nenvironment:\n  image: {IMAGE}\n  requirements: pyproject.toml\n"

    done = project.check(spec=spec, env=engine.env)
    assert printed(done) == "first"
    assert "The requirements replaced the image's torch 2.13.0" in done.stdout and "with 2.4.0" in done.stdout

    done = project.check(spec=spec + "  torch: 2.13.0", env=engine.env)
    assert done.exit_code == 2 and "pins torch 2.13.0, and its `environment` gives torch 2.4.0" in done.stdout


@pytest.mark.slow
def test_system_packages(project, engine):
    done = project.check(spec=f"command: hello\nenvironment: {{image: {IMAGE}, packages: [hello]}}", env=engine.env)
    assert printed(done) == "Hello, world!"


def test_a_failed_install_shows_its_log_without_the_secret(project, engine):
    project.write("requirements.txt", "./absent-${PASSWORD}")
    spec = f"command: 'true'\nsecrets: [PASSWORD]\nenvironment: {{image: {IMAGE}, requirements: requirements.txt}}"
    env = engine.env | {"PASSWORD": SECRET}
    for done in (project.check(spec=spec, env=env), project.cli("image", env=env)):
        assert done.exit_code == 2 and "./absent-***" in done.stdout + done.stderr
        assert SECRET not in done.stdout + done.stderr + (done.out / "report.json").read_text()
    assert engine.containers_of(done.out) == []


@pytest.mark.slow
def test_each_case_gets_its_own_dockerfile_and_a_copy_in_it_is_current(project, engine):
    for name in "ab":
        project.write(f"{name}.Dockerfile", f'FROM {IMAGE}\nCOPY {name}.txt /value\nENTRYPOINT ["false"]')
        project.write(f"{name}.txt", name)
    spec = "command: cat /value\nmatrix: {name: [a, b]}\nenvironment: {dockerfile: '{name}.Dockerfile'}"
    before = project.check(spec=spec, env=engine.env).report["cases"]
    project.write("b.txt", "changed")
    after = project.check(spec=spec, env=engine.env).report["cases"]
    assert [case["problems"][0]["log"] for case in before + after] == ["a", "b", "a", "changed"]
    assert before[0]["environment"] == after[0]["environment"]
