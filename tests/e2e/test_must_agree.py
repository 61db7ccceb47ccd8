"""Cases that differ only in settings which must not matter."""

import pytest

from gpu_repro.errors import UserError
from gpu_repro.model.report import Shard
from gpu_repro.pipeline.replay import judge_again
from gpu_repro.plan import shards
from gpu_repro.report.json_file import read_report
from gpu_repro.spec.load import Overrides

SCRIPT = """
import json, sys, torch
setting = int(sys.argv[1])
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(0.2), torch.nn.Linear(8, 1))
held_out = torch.randn(8, 4)
for step in range(1, 11):
    loss = model(torch.randn(8, 4)).square().mean()
    loss.backward()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter -= 0.1 * parameter.grad
    model.zero_grad()
    if step % setting == 0:
        with torch.no_grad():
            score = model.eval()(held_out).mean().item()
        model.train()
        print(json.dumps({"step": step, "eval_loss": score}), file=open("metrics.jsonl", "a"))
torch.save({"model": model.state_dict(), "every": setting}, "last.pt")
"""
SPEC = "script: train.py\nargs: '{every}'\nmatrix: {every: [3, 4]}\nmust_agree: every\n"


def test_how_often_a_script_evaluates_logs_and_saves_its_settings_does_not_count(project):
    checked = project.check(SCRIPT, SPEC)
    assert checked.exit_code == 0, checked.stdout
    second = checked.report["cases"][1]
    assert (second["agrees_with"], second["findings"]) == ("every=3", [])
    assert any("last.pt" in item["what"] for item in second["not_compared"])


@pytest.mark.slow
def test_a_saved_tensor_that_training_never_reads_counts(project):
    script = SCRIPT.replace('"every": setting', '"average": [model[0].weight.detach() / setting]')
    checked = project.check(script, f"{SPEC}budget: 0")
    (finding,) = checked.report["cases"][1]["findings"]
    assert checked.exit_code == 1 and "last.pt (average.0)" in finding["message"]
    assert "rounding" not in checked.stdout


WORKERS = """
import random, sys, torch
torch.manual_seed(0), random.seed(0)
class Noisy(torch.utils.data.TensorDataset):
    def __getitem__(self, index):
        sample = self.tensors[0][index]
        sample = sample + random.random()
        return sample
model = torch.nn.Linear(4, 1)
for batch in torch.utils.data.DataLoader(Noisy(torch.randn(24, 4)), 8, num_workers=int(sys.argv[1])):
    model(batch).square().mean().backward()
"""


@pytest.mark.slow
def test_of_the_lines_that_move_to_a_worker_the_one_that_draws_is_named(project):
    checked = project.check(WORKERS, SPEC.replace("[3, 4]", "[0, 1]"))
    (finding,) = checked.report["cases"][1]["findings"]
    assert (checked.exit_code, finding["line"]) == (1, project.line_of("random.random()"))


@pytest.mark.slow
def test_an_evaluation_that_draws_from_the_generator_of_training_is_found(project):
    checked = project.check(SCRIPT.replace("model.eval()(held_out)", "model(held_out)"), SPEC)
    (finding,) = checked.report["cases"][1]["findings"]
    assert (checked.exit_code, finding["code"], finding["severity"]) == (1, "cases-differ", "error")
    assert "at step 4" in finding["message"]
    assert 0 <= project.line_of("score = ") - finding["line"] <= 1
    assert judge_again(checked.out).cases == read_report(checked.out).cases


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "tolerance", "severity", "size"),
    [("3e-7", "", "error", "the size of rounding"), ("0.1", "tolerance: 10", "note", "too large for rounding")],
)
def test_the_size_of_the_gap_is_given_and_the_tolerance_applies(project, change, tolerance, severity, size):
    script = SCRIPT.replace(".square().mean()", f".square().mean() * (1 + {change} * setting)")
    checked = project.check(script, f"{SPEC}budget: 0\n{tolerance}")
    (finding,) = checked.report["cases"][1]["findings"]
    assert (finding["severity"], checked.exit_code) == (severity, int(severity == "error"))
    assert size in finding["evidence"][0]


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("matrix: {workers: [1, 2]}\nmust_agree: [worker]", "Did you mean 'workers'"),
        ("must_agree: [workers]", "is not a key of the matrix"),
        ("matrix: {workers: [1]}\nmust_agree: [workers]", "no two cases differ"),
        ("matrix: {include: [{a: 1, b: 1}, {a: 2, b: 2}]}\nmust_agree: [a]", "no two cases differ"),
    ],
)
def test_a_key_that_would_compare_nothing_is_an_error(project, lines, words):
    with pytest.raises(UserError, match=words):
        project.spec(f"command: 'true'\n{lines}")


def test_shards_keep_cases_that_must_agree_together(project):
    spec = project.spec("command: 'true'\nmatrix: {size: [1, 2, 3], workers: [0, 2]}\nmust_agree: [workers]")
    planned = [shards.planned(Shard(index, 2), spec, Overrides(), None) for index in (1, 2)]
    assert [list(shards.case_numbers(shard)) for shard in planned] == [[1, 2, 5, 6], [3, 4]]
    assert len(shards.job_matrix([spec], 8)["shard"]) == 3
    with pytest.raises(UserError, match="3 groups of cases"):
        shards.planned(Shard(1, 4), spec, Overrides(), None)
