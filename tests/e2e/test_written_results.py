"""Verdicts that rest on what a script writes: beside PyTorch's steps, and without any."""

import json
from dataclasses import replace
from unittest.mock import ANY

import pytest

import helpers
from gpu_repro.compare.agreement import agreement_of
from gpu_repro.model.enums import DECIDING_MODES
from gpu_repro.model.report import NotCompared
from helpers import TRAINING

WRITES = """
import json, os, random, sys, time
plant, out = sys.argv[1:]
os.mkdir(folder := f"{out}/{time.time_ns()}")
losses = {"middle": [0.9, 0.6, 0.31234], "short": [0.9, 0.31234], "nan": [0.9, float("nan")]}
with open(f"{folder}/metrics.jsonl", "w") as file:
    for step, loss in enumerate(losses.get(plant, [0.9, 0.5, 0.31234])):
        print(json.dumps({"step": step, "val_loss": loss, "step_time": random.random(), "run": folder}), file=file)
json.dump({"eval_f1": 0.501 if plant == "f1" else 0.5, "eval_runtime": random.random(), "peak_mem": os.getpid(),
           "zeit": 1 + (plant == "unknown")}, open(f"{out}/all_results.json", "w"))
open(f"{folder}/predictions.txt", "w").write("dog" if plant == "file" else "cat")
"""
PLANTS = ["none", "f1", "middle", "short", "nan", "unknown", "file"]
OUTPUTS = "outputs: '{out}/*/predictions.txt'"


@pytest.fixture
def judge(project):
    def judge(plants, spec="", before="", seeds=None, needs_gpu=False):
        project.write("train.py", before + WRITES)
        loaded = project.spec(f"script: train.py\nargs: '{{p}} {{out}}'\nmatrix: {{p: {json.dumps(PLANTS)}}}\n{spec}")
        with project.runner(loaded) as run:
            done = {plant: run(case=PLANTS.index(plant)) for plant in dict.fromkeys(["none", *plants])}
        cases = {}
        for plant in plants:
            pair = [done["nan" if plant == "nan" else "none"], done[plant]]
            runs = [
                replace(recording, run=replace(recording.run, seed=seed)) for seed in seeds or [1] for recording in pair
            ]
            cases[plant] = helpers.judge(loaded, dict.fromkeys(DECIDING_MODES, runs), needs_gpu=needs_gpu)
        return cases

    return judge


def outcomes(cases):
    return {plant: (case.verdict, case.modes["deterministic"].first_difference) for plant, case in cases.items()}


@pytest.mark.slow
def test_beside_steps_a_found_number_counts_unless_it_is_a_timing(judge):
    cases = judge(["f1", "short", "unknown"], before=TRAINING)
    assert outcomes(cases) == {
        "f1": ("fail", "the metric eval_f1"),
        "short": ("pass", None),
        "unknown": ("fail", "the metric zeit"),
    }
    assert "eval_runtime in all_results.json" in [item.what for item in cases["short"].not_compared]
    assert set(cases["f1"].modes["as-written"].metrics) == {"loss", "eval_f1", "val_loss"}


def test_a_tolerance_judges_an_undeclared_metric_that_is_the_first_thing_to_differ(judge):
    case = judge(["f1"], "tolerance: 1e-6", before=TRAINING)["f1"]
    mode = case.modes["deterministic"]
    assert (case.verdict, mode.not_tolerated) == ("fail", "eval_f1 differs by 0.001, which is beyond its tolerance")
    assert mode.metrics["eval_f1"].max_delta == pytest.approx(0.001)


def test_a_metric_that_moves_with_tolerated_training_is_listed(judge):
    training = "import sys" + TRAINING.replace("0.1 *", "(0.1001 if sys.argv[1] == 'f1' else 0.1) *")
    case = judge(["f1"], "tolerance: {loss: 0.1}", before=training)["f1"]
    assert (case.verdict, case.modes["deterministic"].agreement) == ("pass", "within-tolerance")
    assert NotCompared("eval_f1 in all_results.json", "the tolerance does not name it") in case.not_compared


def test_without_steps_found_metrics_decide(judge):
    cases = judge(["none", "unknown", "f1", "middle", "short", "nan"])
    assert outcomes(cases) == {
        "none": ("pass", None),
        "unknown": ("fail", "the metric zeit"),
        "f1": ("fail", "the metric eval_f1"),
        "middle": ("fail", "the metric val_loss"),
        "short": ("fail", ANY),
        "nan": ("fail", None),
    }
    assert [finding.message for finding in cases["nan"].findings] == ["the metric val_loss is NaN or infinite"]
    passed, failed = cases["none"], cases["f1"]
    assert (passed.steps_compared, passed.step_unit, passed.findings) == (0, None, ())
    assert passed.summary.endswith("Only metrics and files were compared.")
    assert (failed.modes["deterministic"].first_step, "step" in failed.summary) == (None, False)


def test_a_tolerance_covers_metrics_and_never_a_file_or_a_shorter_curve(judge):
    spec = f"tolerance: {{eval_f1: 0.01, val_loss: 0.01}}\nmetrics: {{val_loss: {{curve: true}}}}\n{OUTPUTS}"
    cases = judge(["f1", "middle", "short", "file"], spec)
    modes = {plant: case.modes["deterministic"] for plant, case in cases.items()}
    assert (cases["f1"].verdict, modes["f1"].agreement) == ("pass", "within-tolerance")
    assert [cases[plant].verdict for plant in ("middle", "short", "file")] == ["fail"] * 3
    assert modes["file"].not_tolerated.startswith("no tolerance excuses a difference in the file {out}/")
    assert [name.rpartition("/")[2] for name in cases["f1"].files_compared] == ["predictions.txt"]


def test_what_is_declared_and_never_written_is_an_error(judge):
    case = judge(["none"], "metrics: {bleu: }\noutputs: [train.py, model.pt]", seeds=[1, 2])["none"]
    messages = [problem.message for problem in case.problems]
    assert (case.verdict, case.files_compared) == ("error", ())
    assert "val_loss" in messages[0] and "eval_f1" in messages[0]
    assert "was there before the run" in messages[1] and "the run wrote no model.pt" in messages[2]


def test_without_steps_an_ignored_seed_fails_and_the_step_limit_warns(judge):
    case = judge(["none"], "steps: 2", seeds=[1, 2])["none"]
    assert (case.verdict, [finding.code for finding in case.findings]) == ("fail", ["seed-ignored"])
    assert [(p.severity, p.message[:21]) for p in case.problems] == [("warning", "`steps` had no effect")]


def test_a_gpu_that_we_cannot_see_is_not_taken_on_trust(judge):
    assert judge(["none"], needs_gpu=True)["none"].verdict == "error"


@pytest.mark.parametrize(
    ("script", "command", "advice"),
    [
        ("print('loss 1')", "python train.py", "Declare that under `metrics` or `outputs`"),
        ("open('results.json', 'w').write('{\"epoch\": 3}')", "python train.py", "It wrote these numbers: epoch."),
        ("open('results.json', 'w').write('{\"loss\": 3}')", "python -I train.py", "the probe was not loaded"),
        ("open('results.json', 'w').write('{\"loss\": 3}')\n1 / 0", "python train.py || true", "The whole log"),
        ("import torch\nopen('results.json', 'w').write('{\"loss\": 3}')", "python train.py", "It imported torch"),
    ],
)
def test_no_evidence_is_an_error(project, script, command, advice):
    recording = project.run(script, f"command: {command}")
    agreement = agreement_of(project.spec(f"command: {command}"), [recording, recording])
    assert (agreement.level, advice in agreement.problems[0].advice) == ("error", True)


def test_without_steps_an_unseeded_rng_is_still_found_and_its_fix_tried(project):
    script = "import random\nrandom.Random().random()\nprint('loss', random.random())"
    checked = project.check(script, "script: train.py\nmetrics: {loss: {pattern: 'loss (.*)'}}")
    found = [(f["code"], f["severity"], f["line"], f["fix"]["confirmed_by"]) for f in checked.findings()]
    assert (checked.exit_code, found) == (1, [("unseeded-rng", "error", 3, 2)])
    assert "step None" not in checked.stdout


def test_without_steps_a_time_in_an_output_file_is_found(project):
    checked = project.check(
        "import time\nopen('w.txt', 'w').write(str(time.time()))", "script: train.py\noutputs: w.txt"
    )
    (finding,) = checked.findings()
    assert (checked.exit_code, finding["code"], finding["severity"]) == (1, "clock-dependent", "error")
    assert finding["line"] == 2


def test_a_column_of_an_output_file_counts_unless_it_is_a_timing(project):
    script = """
        import os, time
        row = {"step_time": time.time(), "predicted_power": os.getpid() * int(os.environ["N"])}
        open("test_results.csv", "w").write(f"id,{','.join(row)}\\n1,{','.join(map(str, row.values()))}")
    """
    checked = project.check(script, "script: train.py\noutputs: test_results.csv\nenv: {N: '{n}'}\nmatrix: {n: [0, 1]}")
    constant, varying = checked.report["cases"]
    assert (constant["verdict"], varying["verdict"]) == ("pass", "fail")
    assert constant["not_compared"] == [{"what": "step_time in test_results.csv", "why": "a timing"}]
    assert varying["modes"]["deterministic"]["first_difference"] == "the metric predicted_power"
