"""A run folder is a whole recording: judged again with the project gone, a check gives the same report."""

import json
import shutil

import pytest

from gpu_repro.errors import UserError
from gpu_repro.pipeline.replay import judge_again
from gpu_repro.report.json_file import to_json
from gpu_repro.util.git import git
from helpers import TRAINING, Project

SCRIPT = f"""
import json, random, sys
seed, noise, out = sys.argv[1:]
{TRAINING.replace("manual_seed(0)", "manual_seed(int(seed))").replace("0.1 *", "RATE *")}
score = loss.item() + (random.random() if noise == "random" else 0)
print("score", score)
json.dump({{"eval_f1": loss.item(), "eval_auc": float("nan")}}, open(out + "/results.json", "w"))
torch.save(model.state_dict(), out + "/model.pt")
"""
SPEC = """
script: train.py
args: "{seed} {noise} {out}"
matrix: {noise: [none, random]}
metrics: {score: {pattern: 'score (.+)', curve: true}}
outputs: ["{out}/model.pt"]
benchmark: {warmup: 1}
secrets: [TOKEN]
"""


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Only the runs/ of a matrix with a pass, a diagnosis and a base commit; and its report.json."""
    project = Project(tmp_path_factory.mktemp("replay") / "project")
    project.write("train.py", "RATE = 0.1" + SCRIPT)
    project.write("gpu-repro.yml", SPEC + "name: check-hunter2")
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=t", "-c", "user.email=t@example.invalid", "commit", "-m", "base"],
    ):
        assert git(project.root, *words) is not None
    project.write("train.py", "RATE = 0.2" + SCRIPT)
    checked = project.cli("check", "--against", "HEAD", env={"TOKEN": "hunter2"})
    report, out = checked.report, project.root.parent / "elsewhere"
    shutil.copytree(checked.out / "runs", out / "runs")
    shutil.rmtree(project.root)
    return out, report


@pytest.fixture
def copy(stored, tmp_path):
    return shutil.copytree(stored[0], tmp_path / "out")


def test_the_run_folders_alone_give_the_same_report(stored):
    out, report = stored
    passed, failed = report["cases"]
    assert (passed["base"]["agreement"], failed["findings"][0]["code"]) == ("diverged", "unseeded-rng")
    assert "random.random()" in failed["findings"][0]["source"]
    assert json.loads(to_json(judge_again(out))) == report


def test_no_manifest_holds_a_secret(stored):
    manifests = [path.read_text() for path in stored[0].rglob("run.json")]
    assert manifests and all("check-***" in text and "hunter2" not in text for text in manifests)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text.replace('"version": 1', '"version": 2', 1), "has version 2"),
        (lambda text: text[: len(text) // 2], "is damaged"),
        (lambda text: text.replace('"mode": "deterministic"', '"mode": 3'), "is damaged"),
        (lambda text: "[]", "is damaged"),
    ],
)
def test_a_manifest_that_we_cannot_read_is_an_error(copy, damage, cause):
    path = next(copy.glob("runs/case-1/001-*/run.json"))
    path.write_text(damage(path.read_text()))
    with pytest.raises(UserError, match=cause):
        judge_again(copy)


def test_a_missing_run_is_an_error_and_not_a_pass_of_the_others(copy):
    shutil.rmtree(next(copy.glob("runs/case-2/002-*")))
    with pytest.raises(UserError, match="no stored run for: as-written, seed 1, run 1"):
        judge_again(copy)


def test_data_that_changed_during_the_check_is_stored_too(project):
    project.write("data/rows.txt", "1")
    script = "open('data/rows.txt', 'a').write('1')\nprint('x=1')"
    checked = project.check(script, "script: train.py\ndata: [data]\nmetrics: {x: {pattern: 'x=(.)'}}")
    assert "changed during the check" in checked.case["problems"][0]["message"]
    assert json.loads(to_json(judge_again(checked.out))) == checked.report
