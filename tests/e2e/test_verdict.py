"""Each rule of the verdict, judged on real runs. One script plants each kind of difference on request."""

import json

import pytest

from gpu_repro.compare.agreement import agreement_of
from gpu_repro.model.codes import Code
from gpu_repro.model.enums import DECIDING_MODES, Severity, Verdict
from gpu_repro.model.finding import Finding
from helpers import TRAINING, Project, judge, with_seed

SCRIPT = """
import json, sys, torch
plant = sys.argv[1]
torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
model.mask = torch.nn.Parameter(torch.full((2,), -float("inf")))
model.register_buffer("unset", torch.full((2,), float("nan")))
model.bias.data += 1e-7 * (plant == "start")
print("before: 1")
for step in range(1, 11):
    batch = torch.randn(8, 4) + 1e-6 * (plant == "batch" and step == 7)
    loss = model(batch).square().mean() + model.mask.exp().sum()
    loss.backward()
    model.weight.data -= 0.1 * model.weight.grad + 1e-6 * (plant.startswith("drift") and step == 3)
    model.bias.data /= 0 if plant == "blow-up" and step == 5 else 1
    if plant == "crash":
        sys.exit("the data is gone")
    if step == 4:
        print("score: 0.1")
print("score:", {"drift": 0.501, "score": 0.6, "drift-nan": "nan"}.get(plant, 0.5))
json.dump({"eval": {"f1": "0.75"}}, open(sys.argv[2] + "/results.json", "w"))
"""
PLANTS = ["none", "start", "batch", "drift", "drift-nan", "score", "blow-up", "crash"]
SPEC = """
script: train.py
args: "{plant} {out}"
matrix: {plant: %s}
metrics:
  score: {pattern: 'score: (\\S+)'}
  before: {pattern: 'before: (\\S+)'}
  f1: {file: "{out}/results.json", key: eval.f1}
  stale: {file: stale.json}
"""


class RunContext:
    def __init__(self, project, run):
        self._project, self._run, self._results = project, run, {}

    def runs(self, plants):
        for plant in set(plants) - set(self._results):
            self._results[plant] = self._run(case=PLANTS.index(plant))
        return [self._results[plant] for plant in plants]

    def judge(self, required, other=("none", "none"), spec="", metrics=(), findings=(), needs_gpu=False, seeds=None):
        """The case report for runs with these plants, under a spec that declares these metrics."""
        declared = ", ".join(f"{name}: {{file: x}}" for name in metrics)
        loaded = self._project.spec(f"script: train.py\nmetrics: {{{declared}}}\n{spec}")
        compared = {mode: self.runs(required if mode == loaded.require else other) for mode in DECIDING_MODES}
        if seeds:
            compared = {
                mode: [with_seed(r, seed) for r, seed in zip(self.runs(required), seeds, strict=True)]
                for mode in DECIDING_MODES
            }
        return judge(loaded, compared, findings, needs_gpu)


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("verdict") / "project")
    project.write("train.py", SCRIPT)
    project.write("stale.json", '{"stale": 1}')
    with project.runner(project.spec(SPEC % json.dumps(PLANTS))) as run:
        yield RunContext(project, run)


def strict(case):
    return case.modes["deterministic"]


def test_the_required_mode_decides(bench):
    assert bench.judge(["none", "none"], other=["none", "drift"]).verdict == "pass"
    assert bench.judge(["none", "drift"]).verdict == "fail"
    assert bench.judge(["none", "drift"], spec="require: as-written").verdict == "fail"
    assert bench.judge(["none", "none"], other=["none", "drift"], spec="require: as-written").verdict == "pass"


def test_one_run_in_three_is_enough_to_diverge(bench):
    assert strict(bench.judge(["none", "none", "drift"])).first_step == 3


def test_a_crash_is_an_error_in_the_required_mode_and_a_warning_in_the_other(bench):
    crashed = bench.judge(["none", "crash"])
    assert (crashed.verdict, crashed.problems[0].log.splitlines()[-1]) == ("error", "the data is gone")
    elsewhere = bench.judge(["none", "none"], other=["crash"])
    assert (elsewhere.verdict, [problem.severity for problem in elsewhere.problems]) == ("pass", ["warning"])


def test_across_cases_fail_outranks_error():
    assert Verdict.overall(["pass", "error", "fail"]) == "fail"
    assert Verdict.overall(["pass", "error"]) == Verdict.overall([]) == "error"


def test_never_using_the_gpu_is_an_error_when_one_is_asked_for(bench):
    case = bench.judge(["none", "none"], needs_gpu=True)
    assert (case.verdict, "never used a GPU" in case.problems[0].message) == ("error", True)


@pytest.mark.parametrize(
    ("plant", "tolerance", "agreement", "reason"),
    [
        ("drift", "0.01", "within-tolerance", None),
        ("drift", "{loss: {rel: 1e-3}, score: {abs: 0.002}}", "within-tolerance", None),
        ("drift", "{loss: {rel: 1e-3}, score: {abs: 0.0005}}", "diverged", "score differs by 0.001, which is beyond"),
        ("drift", "{loss: {rel: 1e-9}, score: 1}", "diverged", "loss differs"),
        ("drift", "{loss: 1}", "diverged", "score differs by 0.001, and it has no tolerance"),
        ("drift-nan", "100", "diverged", "score is not present and finite"),
        ("start", "100", "diverged", "the initial value of model.bias (step 0)"),
        ("batch", "100", "diverged", "the batch (step 7)"),
    ],
)
def test_what_a_tolerance_covers(bench, plant, tolerance, agreement, reason):
    mode = strict(bench.judge(["none", plant], spec=f"tolerance: {tolerance}", metrics=["score"]))
    assert mode.agreement == agreement
    assert mode.not_tolerated is None if reason is None else reason in mode.not_tolerated


def test_a_tolerance_needs_a_metric_from_after_an_update(project):
    script = """
        import os, torch
        torch.manual_seed(0)
        model = torch.nn.Linear(2, 2)
        print("x 1")
        model(torch.ones(2))
        model.bias.data += os.getpid()
    """
    project.write("train.py", script)
    early = project.spec("script: train.py\ntolerance: 1\nmetrics: {x: {pattern: 'x (.)'}}")
    with project.runner(early) as run:
        runs = [run(), run()]
    for spec in (early, project.spec("script: train.py\ntolerance: 1")):
        assert agreement_of(spec, runs).not_tolerated == "no metric was taken after an update"


def test_a_metric_that_differs_by_itself_is_a_divergence(bench):
    mode = strict(bench.judge(["none", "score"], metrics=["score"]))
    assert (mode.agreement, mode.first_difference) == ("diverged", "the metric score")
    assert mode.metrics["score"].max_delta == pytest.approx(0.1)


def test_metrics_carry_their_step_and_an_early_one_is_flagged(bench):
    case = bench.judge(["none", "none"], metrics=["score", "f1", "before"])
    found = {name: (metric.step, metric.seed_mean) for name, metric in strict(case).metrics.items() if name != "loss"}
    assert found == {"score": (10, 0.5), "f1": (10, 0.75), "before": (0, 1)}
    assert [(finding.code, finding.message.split()[0]) for finding in case.findings] == [("early-metric", "before")]


def test_a_metric_counts_only_if_this_run_wrote_it(bench):
    case = bench.judge(["none", "none"], metrics=["stale"])
    assert (case.verdict, "was there before the run" in case.problems[0].message) == ("error", True)


def test_equal_breakdowns_fail_but_masks_and_buffers_may_be_infinite(bench):
    assert bench.judge(["none", "none"]).findings == ()
    case = bench.judge(["blow-up", "blow-up"])
    assert (case.verdict, strict(case).agreement) == ("fail", "bitwise")
    assert case.findings[0].message == "model.bias is NaN or infinite at step 5"


def test_allow_softens_a_finding_and_never_changes_agreement(bench):
    finding, allow = Finding(Code.UNSEEDED_RNG, Severity.ERROR, ""), "allow: [{finding: unseeded-rng, reason: known}]"
    assert bench.judge(["none", "none"], findings=[finding]).verdict == "fail"
    assert bench.judge(["none", "none"], findings=[finding], spec=allow).verdict == "pass"
    case = bench.judge(["none", "batch"], findings=[finding], spec=allow)
    assert (case.verdict, strict(case).agreement, case.findings[0].severity) == ("fail", "diverged", "note")


def test_two_seeds_that_give_one_run_fail(bench):
    case = bench.judge(["none"] * 4, seeds=[1, 1, 2, 2])
    assert (case.verdict, [(f.code, f.line) for f in case.findings]) == ("fail", [("seed-ignored", 3)])
    assert bench.judge(["none", "none", "start", "start"], seeds=[1, 1, 2, 2]).verdict == "pass"


def test_agreement_is_the_worst_over_the_seeds(bench):
    assert strict(bench.judge(["start", "start", "none", "batch"], seeds=[1, 1, 2, 2])).first_step == 7


def test_a_pass_says_how_much_was_compared_and_pays_for_no_follow_up(project):
    checked = project.check(TRAINING.replace("range(10)", "range(10**9)"), "script: train.py\nsteps: 12\ndevice: cpu")
    assert (checked.exit_code, checked.case["steps_compared"], checked.case["stopped_early"]) == (0, 12, True)
    assert [run["purpose"] for run in checked.case["runs"]] == ["run 1", "run 1", "run 2", "run 2"]
    for text in (checked.stdout, (checked.out / "report.md").read_text()):
        assert "1 seed x 2 runs x 12 backward passes (we stopped the script there), CPU, torch" in text
    assert {path.name for path in project.root.iterdir()} == {"train.py", "gpu-repro.yml", ".gpu-repro"}


def test_a_metric_lost_to_the_step_limit_says_so(project):
    project.write("train.py", TRAINING + "print('f1 0.5')")
    spec = project.spec("script: train.py\nsteps: 3\nmetrics: {f1: {pattern: 'f1 (.*)'}}")
    with project.runner(spec) as run:
        recording = run()
    assert "We stopped the script after 3 steps" in agreement_of(spec, [recording, recording]).problems[0].message


def test_nothing_observed_is_never_a_pass(project):
    checked = project.check(TRAINING, "command: python -c pass")
    assert (checked.exit_code, checked.report["verdict"]) == (2, "error")
    assert "took no step that we could see" in checked.stdout


def test_runs_never_share_a_second_of_the_clock(project):
    with project.runner(project.spec("command: date +%s")) as run:
        assert len({run().log_tail for _ in range(3)}) == 3
