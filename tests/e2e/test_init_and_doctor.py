import re

import yaml

from gpu_repro.spec.load import Overrides, load_spec
from helpers import ROOT, Project
from rig import commit_all

WORKFLOW = ".github/workflows/gpu-repro.yml"


def test_init_finds_the_script_its_seed_and_the_requirements(project):
    project.write("my tools/train: it.py", "parser.add_argument('--seed')\nif __name__ == '__main__': loss.backward()")
    project.write("model.py", "loss.backward()")
    project.write("env/pyvenv.cfg", "")
    project.write("env/train.py", "if __name__ == '__main__': loss.backward()")
    project.write("requirements.txt", "numpy")
    assert project.cli("init").exit_code == 0
    spec = load_spec(project.root, Overrides())
    assert spec.command.words == ("my tools/train: it.py", "--seed", "{seed}")
    assert spec.environments[0].requirements == project.root / "requirements.txt"
    assert (project.root / WORKFLOW).read_text() == (ROOT / "examples/workflows/gpu-repro.yml").read_text()


def test_the_commented_lines_are_valid_once_uncommented(project):
    project.write("train.py", "")
    project.write("requirements.txt", "")
    project.cli("init")
    text = re.sub(r"(?m)^( *)# ( *\w+:)", r"\1\2", (project.root / "gpu-repro.yml").read_text())
    spec = project.spec(text)
    assert spec.seeds == (1, 2, 3) and spec.metrics and spec.data and spec.environments[0].pins


def test_init_overwrites_nothing(project):
    files = [project.write(name, "mine") for name in ("gpu-repro.yaml", WORKFLOW)]
    assert project.cli("init").stdout.count("Kept") == 2
    assert [path.read_text() for path in files] == ["mine", "mine"] and not (project.root / "gpu-repro.yml").exists()


def test_init_in_a_subfolder_writes_the_workflow_at_the_top(project):
    commit_all(project.root)
    assert "No training script was found" in Project(project.root / "vision").cli("init").stdout
    steps = yaml.safe_load((project.root / WORKFLOW).read_text())["jobs"]["check"]["steps"]
    assert steps[-1]["with"] == {"spec": "vision/gpu-repro.yml"}


def test_doctor_says_what_is_lacking(project, tmp_path):
    project.write("torch.py", "raise ImportError")
    done = project.cli("doctor", env={"DOCKER_HOST": f"unix://{tmp_path}/none.sock"})
    assert done.exit_code == 2 and "Not ready" in done.stdout
    assert {"engine", "NVIDIA", "torch"} <= set(re.findall(r"^lacks +(\w+)", done.stdout, re.MULTILINE))
