"""Images for a project's requirements, system packages and Dockerfile. Real installers run in a real engine."""

import json
import shlex
import subprocess
import zipfile

import pytest

from rig import IMAGE, commit_all

SECRET = "index_password_value"
# A build backend of a few lines, so that no test waits for setuptools to download.
BACKEND = """
import os, pathlib, zipfile

def build(folder, files):
    name = pathlib.Path("NAME").read_text()
    info = f"{name}-1.0.dist-info"
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\\nName: {name}\\nVersion: 1.0\\n"
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    files[f"{info}/RECORD"] = ""
    with zipfile.ZipFile(f"{folder}/{name}-1.0-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
    return f"{name}-1.0-py3-none-any.whl"

def build_wheel(folder, *arguments, **options):
    return build(folder, {path.name: path.read_text() for path in pathlib.Path("src").iterdir()})

def build_editable(folder, *arguments, **options):
    return build(folder, {"editable.pth": os.path.abspath("src")})
"""


def write_package(project, folder, name, more=""):
    project.write(f"{folder}/NAME", name)
    project.write(f"{folder}/backend.py", BACKEND)
    project.write(f"{folder}/src/{name}.py", "VALUE = 'first'")
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    project.write(f"{folder}/pyproject.toml", f'{system}[project]\nname = "{name}"\nversion = "1.0"\n{more}')


def write_wheel(project, name, version):
    with zipfile.ZipFile(project.root / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        info = f"{name}-{version}.dist-info"
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", f"{info}/METADATA,,\n{info}/WHEEL,,\n{info}/RECORD,,\n")
    return wheel.filename.rpartition("/")[2]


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
def test_the_base_runs_its_own_code_in_the_image_of_the_change(project, engine):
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

    project.write("vendor/src/ops.py", "VALUE = 'second'")  # the image has only the new one
    base = project.cli("check", "--against", "HEAD", env=engine.env).case["base"]
    assert base["agreement"] == "inconclusive" and "installed copy of vendor/src/ops.py" in base["inconclusive"]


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
