"""The verdict is printed and stored when the compared runs end. What goes wrong later only cuts the explanation."""

import json
import shutil
import signal

import pytest

from faults import TOGETHER, Check, spec_of
from gpu_repro.checks.interface import CaseContext
from gpu_repro.errors import UserError
from gpu_repro.pipeline.replay import judge_again
from gpu_repro.pipeline.run_check import Options, run_check
from gpu_repro.report.json_file import read_report
from helpers import TRAINING

# Its runs differ, and every run of the diagnosis hangs.
HANGS_WHEN_DIAGNOSED = """
import json, os, random, time
if json.load(open(os.environ["GPU_REPRO_PROBE"]))["instruments"]["trace_python"]:
    time.sleep(600)
print(f"x={random.randrange(10**9)}")
"""


def unfinished(case):
    return [problem["message"] for problem in case["problems"] if "unfinished" in problem["message"]]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_verdict_is_stored_at_once_and_outlasts_a_cancellation(project, tmp_path, number):
    project.write("train.py", HANGS_WHEN_DIAGNOSED)
    project.write("gpu-repro.yml", spec_of(TOGETHER))
    check = Check(project, tmp_path)
    assert any("runs differ; finding the cause" in line for line in check.process.stderr)
    assert read_report(check.out).verdict == "fail" and (check.out / "junit.xml").exists()
    check.process.send_signal(number)
    stdout, _ = check.process.communicate(timeout=30)
    assert (check.process.returncode, stdout.split()[0]) == (1, "FAIL")
    report = json.loads((check.out / "report.json").read_text())
    assert unfinished(report["cases"][0]) == ["The explanation is unfinished: the check was interrupted."]
    assert report["problems"] == []


@pytest.mark.parametrize(("in_spec", "options"), [({"budget": "2s"}, ()), ({}, ("--budget", "0"))])
def test_a_spent_budget_leaves_the_verdict_and_a_folder_that_can_be_judged_again(project, in_spec, options):
    project.write("train.py", HANGS_WHEN_DIAGNOSED)
    project.write("gpu-repro.yml", spec_of(TOGETHER, **in_spec))
    checked = project.cli("check", *options)
    assert (checked.exit_code, len(checked.case["runs"]), checked.case["findings"]) == (1, 4, [])
    assert unfinished(checked.case) == ["The explanation is unfinished: the `budget` for follow-up runs is spent."]
    assert 'Next to run: "' in checked.stdout
    assert judge_again(checked.out) == read_report(checked.out)


def test_a_pass_that_needs_no_further_run_is_whole_without_a_budget(project):
    checked = project.check("print('x=1')", spec_of(TOGETHER, budget=0))
    assert (checked.exit_code, checked.case["problems"]) == (0, [])


def test_a_bug_in_the_diagnosis_leaves_the_verdict(project, tmp_path, monkeypatch):
    def execute(self, runs):
        return 1 / 0 if self.may_run else self.execute(runs)

    monkeypatch.setattr("gpu_repro.checks.interface.CaseContext.follow_up", execute)
    project.write("train.py", HANGS_WHEN_DIAGNOSED)
    report = run_check(project.spec(spec_of(TOGETHER)), Options(tmp_path / "out", None, "gpu-repro check"))
    (problem,) = report.cases[0].problems
    assert (report.verdict, problem.severity, "ZeroDivisionError" in problem.log) == ("fail", "warning", True)


def test_a_limit_on_the_cost_that_was_never_checked_does_not_pass(project, tmp_path, monkeypatch):
    original = CaseContext.execute
    monkeypatch.setattr(CaseContext, "execute", lambda self, runs: 1 / 0 if self.may_run else original(self, runs))
    project.write("train.py", TRAINING.replace("range(10)", "range(20)"))
    spec = project.spec("script: train.py\nbenchmark: {max_cost: 50%}")
    report = run_check(spec, Options(tmp_path / "out", None, "gpu-repro check"))
    assert (report.verdict, "`benchmark.max_cost` could not" in report.cases[0].problems[0].message) == ("error", True)


def test_a_stored_check_that_lacks_a_follow_up_run_is_refused(project):
    checked = project.check("import random\nprint(f'x={random.randrange(10**9)}')", spec_of(TOGETHER))
    shutil.rmtree(checked.out / checked.case["runs"][4]["folder"])
    with pytest.raises(UserError, match="has no stored run"):
        judge_again(checked.out)


def test_a_budget_that_is_no_duration_is_refused(project):
    checked = project.cli("check", "--budget", "soon", "--", "python", "train.py")
    assert (checked.exit_code, "such as 5m" in checked.stderr) == (2, True)
