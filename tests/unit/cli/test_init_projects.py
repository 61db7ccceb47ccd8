"""`init` in a repository's second project, and with a command."""

import pytest
import yaml

from gpu_repro.cli.init.extend_workflow import spec_input, with_spec_input
from gpu_repro.cli.init.write_files import WORKFLOW, init_project
from gpu_repro.errors import UserError
from gpu_repro.spec.load import Overrides, load_spec
from helpers import Project
from rig import commit_all

STEP = "jobs:\n  check:\n    steps:\n      - uses: team/gpu-repro@v1 # ours\n"


def test_each_project_joins_the_check_under_its_own_name(project):
    commit_all(project.root)
    folders = [project.write(f"{name}/train.py", "").parent for name in (".", "old/vision", "new/vision")]
    for folder in folders:
        list(init_project(folder))
    workflow = (project.root / WORKFLOW).read_text()
    assert spec_input(workflow) == ["gpu-repro.yml", "old/vision/gpu-repro.yml", "new/vision/gpu-repro.yml"]
    assert [load_spec(folder, Overrides()).name for folder in folders] == ["training", "vision", "new-vision"]
    assert "already checks this spec" in Project(folders[1]).cli("init").stdout
    assert (project.root / WORKFLOW).read_text() == workflow and "# for the comment" in workflow


@pytest.mark.parametrize(
    ("value", "words"), [("'**/gpu-repro.yml'", "already checks"), ("${{ matrix.spec }}", "add text/gpu-repro.yml on")]
)
def test_a_pattern_or_an_expression_is_left_alone(project, value, words):
    commit_all(project.root)
    text = f"{STEP}        with:\n          spec: {value}\n"
    workflow = project.write(WORKFLOW, text)
    assert words in " ".join(init_project(project.write("text/train.py", "").parent)) and workflow.read_text() == text


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "inputs",
    [
        "",
        "        with:\n          gpus: '0'\n",
        "        with: {gpus: '0'}\n",
        "        with: {spec: a.yml, gpus: '0'}\n",
        "        with:\n          spec: a.yml # ours\n          gpus: '0'\n",
        "        with:\n          spec: |\n            a.yml\n\n          gpus: '0'\n",
    ],
)
def test_the_rest_of_a_workflow_stays_however_it_is_laid_out(inputs, newline):
    text = f"{STEP}{inputs}      - run: last\n".replace("\n", newline)
    edited, expected = with_spec_input(text, ["a.yml", "b: c.yml"]), yaml.safe_load(text)
    found = yaml.safe_load(edited)
    assert found["jobs"]["check"]["steps"][0]["with"].pop("spec").strip() == "a.yml\nb: c.yml"
    expected["jobs"]["check"]["steps"][0].setdefault("with", {}).pop("spec", None)
    assert found == expected and edited.count("# ours") == text.count("# ours")
    assert "\n" not in edited.replace(newline, "")


@pytest.mark.parametrize(
    "command",
    [["python", "-m", "app", "seed={seed}"], ["sh", "-c", "a && b 'c' #: d"], ["A=1", "$HOME", "", "1.0", "x\ny"]],
)
def test_the_command_is_written_as_it_was_checked(project, command):
    assert project.cli("init", "--", *command).exit_code == 0
    assert load_spec(project.root, Overrides()).command == load_spec(None, Overrides(tuple(command))).command


def test_a_command_is_refused_if_it_is_invalid_or_there_is_a_spec(project):
    with pytest.raises(UserError, match="Did you mean 'seed'"):
        list(init_project(project.root, ["train", "{sead}"]))
    spec = project.write("gpu-repro.yml", "mine")
    with pytest.raises(UserError, match="the command was not written"):
        list(init_project(project.root, ["train"]))
    assert spec.read_text() == "mine"
