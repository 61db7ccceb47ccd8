"""What a user installs: a wheel, or the repository by its URL."""

import json
import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from gpu_repro import __version__
from helpers import ROOT, TRAINING

PACKAGE = ROOT / "runner" / "gpu_repro"
REFUSED_OP = "torch.zeros(3).put_(torch.tensor([1, 1]), torch.ones(2))\n"


def run(*words, **options):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}  # it may name the checkout
    done = subprocess.run(list(map(str, words)), env=env, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def build(source, target, folder):
    run(sys.executable, "-m", "hatchling", "build", "--target", target, "--directory", folder / target, cwd=source)
    (built,) = (folder / target).iterdir()
    return built


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build(ROOT, "wheel", tmp_path_factory.mktemp("dist"))


def test_the_wheel_holds_every_file_of_the_package_and_the_licence(wheel):
    wanted = {
        str(path.relative_to(PACKAGE.parent)): path.read_bytes()
        for folder, _, names in os.walk(PACKAGE, followlinks=True)  # the schemas and the lock files are links
        for path in (Path(folder, name) for name in names)
        if path.parent.name != "__pycache__"
    }
    packed, about = contents(wheel), f"gpu_repro-{__version__}.dist-info"
    assert "gpu_repro/schemas/spec.schema.json" in wanted
    assert {name for name in packed if not name.startswith(about)} == set(wanted)
    assert [name for name in wanted if packed[name] != wanted[name]] == []
    assert packed[f"{about}/licenses/LICENSE"] == (ROOT / "LICENSE").read_bytes()
    assert b"License-Expression: Apache-2.0" in packed[f"{about}/METADATA"]


def test_the_source_archive_builds_the_same_wheel(wheel, tmp_path):
    with tarfile.open(build(ROOT, "sdist", tmp_path)) as archive:
        archive.extractall(tmp_path, filter="data")
    assert contents(build(tmp_path / f"gpu_repro-{__version__}", "wheel", tmp_path)) == contents(wheel)


def check_with(venv, project, script, spec):
    """The script runs in the tests' environment, whose `python` is on PATH. The tool's has no torch."""
    found = "import gpu_repro, importlib.util; print(gpu_repro.__file__, importlib.util.find_spec('torch'))"
    file, torch = run(venv / "bin" / "python", "-c", found, cwd=project.root).rsplit(" ", 1)
    assert Path(file).is_relative_to(venv) and torch == "None"

    project.write("train.py", script)
    project.write("gpu-repro.yml", spec)
    tool, out = venv / "bin" / "gpu-repro", project.root / ".gpu-repro"
    run(tool, "check", cwd=project.root)
    report = json.loads((out / "report.json").read_text())
    assert (report["verdict"], report["cases"][0]["steps_compared"]) == ("pass", 10)
    assert "<style>" in (out / "report.html").read_text()
    randomized = run(
        tool, "exec", "--", "python", "-c", "import sys; print(sys.flags.hash_randomization)", cwd=project.root
    )
    assert randomized == "0"
    return report["cases"][0]


def test_the_installed_wheel_checks_a_script_in_another_environment(wheel, project, tmp_path):
    venv = tmp_path / "tool"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(sys.executable, "-m", "uv", "pip", "install", "--python", venv / "bin" / "python", wheel, cwd=tmp_path)
    check_with(venv, project, TRAINING, "script: train.py")


@pytest.mark.slow
def test_pip_installs_the_last_commit_from_a_git_url(project, tmp_path):
    venv = tmp_path / "tool"
    run(sys.executable, "-m", "venv", venv)
    run(venv / "bin" / "pip", "install", f"git+{ROOT.as_uri()}", cwd=tmp_path)
    case = check_with(venv, project, TRAINING + REFUSED_OP, "script: train.py\nreplacements: true")
    assert case["replacements"] == ["aten::put_"]
