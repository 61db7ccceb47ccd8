"""The confirmed recipe, `exec`, the limit on the cost, and the price of each switch."""

import json
import sys

import pytest

from helpers import TRAINING

SLOW_WHEN_STRICT = TRAINING.replace("range(10)", "range(25)") + (
    "    import time; time.sleep(0.06 if torch.are_deterministic_algorithms_enabled() else 0.02)\n"
)
REPORTING = """
import os, sys, torch
torch.use_deterministic_algorithms(False)
torch.backends.cudnn.benchmark = True
watched = "_gpu_repro_probe.steps.observer" in sys.modules
strict = torch.are_deterministic_algorithms_enabled()
print(strict, torch.backends.cudnn.benchmark, os.environ["PYTHONHASHSEED"], watched)
print(torch.utils.deterministic.fill_uninitialized_memory, os.environ.get("CUBLAS_WORKSPACE_CONFIG"))
print(torch.zeros(2).put_(torch.tensor([0, 0]), torch.tensor([1.0, 2.0])).tolist())
sys.exit(7)
"""


def execute(project, *options):
    project.write("real.py", REPORTING)
    return project.cli("exec", *options, "--", sys.executable, "real.py")


@pytest.mark.slow
def test_a_cost_over_the_limit_fails_and_the_switch_that_causes_it_is_named(project):
    checked = project.check(SLOW_WHEN_STRICT, "script: train.py\nbenchmark: {max_cost: 50%, switches: true}")
    assert checked.exit_code == 1
    assert [finding["severity"] for finding in checked.findings("cost-exceeded")] == ["error"]
    assert 2 < checked.case["modes"]["deterministic"]["cost"]["ratio"] < 3.2
    strict, fill = checked.case["switches"]
    assert (strict["switch"], strict["cost"]["low"] > 1.5) == ("strict algorithms", True)
    assert fill["cost"] is None or fill["cost"]["ratio"] < 1.3
    assert any(op["op"].startswith("aten::") and len(op["ms"]) == 2 for op in checked.case["op_times"])
    assert not (checked.out / "recipe.json").exists()


def test_a_pass_writes_the_recipe_that_exec_then_enforces(project):
    checked = project.check(SLOW_WHEN_STRICT, "script: train.py\nbenchmark: {max_cost: 300%}")
    assert (checked.exit_code, checked.findings()) == (0, [])
    assert checked.case["recipe"]["lines"] == ["torch.use_deterministic_algorithms(True)"]
    done = execute(project)
    assert done.stdout.splitlines() == ["True False 0 False", "True :4096:8"]
    assert "does not have a deterministic implementation" in done.stderr


def test_exec_without_a_recipe_enforces_everything_and_installs_our_kernels(project):
    done = execute(project)
    assert (done.exit_code, done.stdout.splitlines()[-1]) == (7, "[2.0, 0.0]")
    assert "no check has confirmed" in done.stderr


def test_exec_enforces_a_lean_recipe_and_lets_an_allowed_op_through(project):
    flags = {"strict": True, "cudnn.benchmark": False, "fill_uninitialized_memory": False}
    recipe = {"version": 1, "flags": flags, "variables": {"PYTHONHASHSEED": "3"}, "allowed_ops": ["aten::put_"]}
    recipe["replacements"] = True  # which cover that op too
    project.write("gpu-repro.recipe.json", "\ufeff" + json.dumps(recipe))
    done = execute(project)
    assert (done.exit_code, done.stdout.splitlines()[:2]) == (7, ["True False 3 False", "False None"]), done.stderr


def test_a_pipe_under_exec_ends_as_it_does_in_a_shell(project):
    done = project.cli("exec", "--", "bash", "-c", "yes | head -1; echo ${PIPESTATUS[0]}")
    assert done.stdout.split() == ["y", "141"]


@pytest.mark.parametrize(
    ("line", "warns"),
    [("PYTHONPATH=. python3 -V", True), ("python -W ignore -uIs -V", True), ("python -V -E", False),
     ('PYTHONPATH=".:${PYTHONPATH}" python -V', False), ("# PYTHONPATH=.", False), ("env -i true", True)],
)  # fmt: skip
def test_exec_warns_of_a_launcher_that_hides_it(project, line, warns):
    project.write("run.sh", line)
    assert ("flags may not be enforced" in project.cli("exec", "--", "sh", "run.sh").stderr) == warns


@pytest.mark.parametrize(
    ("text", "cause"),
    [("{", "not valid JSON"), ('{"version": 2}', "newer gpu-repro"), ('{"version": 1, "flags": {}}', "'variables'")],
)
def test_a_bad_recipe_starts_nothing(project, text, cause):
    done = execute(project, "--recipe", project.write("recipe.json", text))
    assert (done.exit_code, done.stdout) == (2, "")
    assert cause in done.stderr


@pytest.mark.slow
def test_a_refused_op_that_we_cover_gets_our_kernel_as_a_confirmed_fix(project):
    script = TRAINING + "    torch.zeros(2).put_(torch.tensor([0, 0]), loss.detach().repeat(2))\n"
    (finding,) = project.check(script).findings()
    assert (finding["op"], finding["fix"]["lines"], finding["fix"]["confirmed_by"]) == (
        "aten::put_",
        ["replacements: true"],
        2,
    )
    checked = project.check(script, "script: train.py\nreplacements: true")
    assert (checked.exit_code, checked.case["replacements"]) == (0, ["aten::put_"])
    assert json.loads((checked.out / "recipe.json").read_text())["replacements"] is True
