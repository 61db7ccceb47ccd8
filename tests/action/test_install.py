"""action/install.sh on runners whose Python or pip is set up for something else."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from helpers import ROOT


@pytest.fixture
def install(tmp_path):
    """Runs a copy of the script whose lock file holds one empty package, with only the tools that it needs on PATH."""
    for name in ("root/action", "root/locks", "bin", "wheels"):
        (tmp_path / name).mkdir(parents=True)
    shutil.copy(ROOT / "action/install.sh", tmp_path / "root/action")
    (tmp_path / "root/locks/tool.txt").write_text("msgspec==2.0\n")
    with zipfile.ZipFile(tmp_path / "wheels/msgspec-2.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("msgspec.py", "")
        wheel.writestr("msgspec-2.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: msgspec\nVersion: 2.0\n")
        wheel.writestr("msgspec-2.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("msgspec-2.0.dist-info/RECORD", "")
    for tool in ("bash", "cat", "chmod", "dirname", "flock", "mkdir", "mktemp", "sha256sum", "touch", "uname"):
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))
    (tmp_path / "bin/python3").symlink_to(shutil.which("false"))  # as one that is too old answers

    def run(**variables):
        env = {"PATH": f"{tmp_path}/bin", "RUNNER_TEMP": tmp_path, "GITHUB_OUTPUT": tmp_path / "outputs", **variables}
        return subprocess.run(["bash", tmp_path / "root/action/install.sh"], env=env, capture_output=True, text=True)

    return run


def test_a_runner_without_a_new_enough_python_is_told_so(install):
    done = install()
    assert done.returncode == 2 and done.stdout.startswith("::error title=gpu-repro::gpu-repro needs Python 3.10")


@pytest.mark.slow
def test_a_newer_python_is_found_and_only_pips_index_settings_count(install, tmp_path):
    (tmp_path / "bin/python3.12").symlink_to(os.path.realpath(sys.executable))
    (pins := tmp_path / "constraint.txt").write_text("msgspec==1.0\n")
    settings = f"[global]\nno-index = true\nfind-links = {tmp_path}/wheels\nconstraint = {pins}\nuser = true\n"
    (tmp_path / "pip.conf").write_text(settings)
    done = install(PIP_CONFIG_FILE=tmp_path / "pip.conf", PIP_CONSTRAINT=pins, PIP_TARGET=tmp_path / "elsewhere")
    assert done.returncode == 0, done.stdout + done.stderr
    assert list(tmp_path.glob("gpu-repro/*/lib/*/site-packages/msgspec.py"))
    assert (tmp_path / "outputs").read_text().startswith("step=")
