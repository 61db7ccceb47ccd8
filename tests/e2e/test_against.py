"""`--against`, on real git repositories."""

import os
import subprocess
import sys
from unittest.mock import ANY

import pytest

from gpu_repro.compare.divergence import compare
from gpu_repro.compare.policy import Policy
from gpu_repro.execute.backends.interface import Needs
from gpu_repro.execute.backends.local import LocalBackend
from gpu_repro.execute.base_commit import prepare_base
from gpu_repro.plan.runs import cases_of
from gpu_repro.util.progress import Progress
from helpers import Project

BEFORE = """
import time, torch
torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
for step in range(25):
    model(torch.randn(8, 4)).square().mean().backward()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter -= 0.1 * parameter.grad
    model.zero_grad()
    time.sleep(0.02)
"""
# Other names, a module around the model, a constant kept as a buffer, and the batch made inside it.
REFACTORED = BEFORE.replace("model", "net").replace("net(torch.randn(8, 4))", "net()")
REFACTORED = REFACTORED.replace("net = torch.nn.Linear(4, 1)", "from parts import Net\nnet = Net()")
PARTS = """
import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.head = torch.nn.Linear(4, 1)
        self.register_buffer("scale", torch.ones(1))
    def forward(self):
        return self.head(torch.randn(8, 4)) * self.scale
"""
PRINTING = "script: train.py\nmetrics: {x: {pattern: 'x=(\\d+)'}}\n"


def git(project, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", *identity, *words], cwd=project.root, text=True).strip()


def commit(project, **files):
    for name, text in files.items():
        project.write(name, text)
    git(project, "init", "-q"), git(project, "add", "."), git(project, "commit", "-qm", "a change")


def against(project, spec="script: train.py", ref="HEAD", env=None):
    project.write("gpu-repro.yml", spec)
    return project.cli("check", "--against", ref, env=env)


def test_a_refactor_is_bit_identical_and_its_slower_step_is_measured(project):
    commit(project, **{"train.py": BEFORE})
    commit(project, **{"train.py": REFACTORED.replace("0.02", "0.04"), "parts.py": PARTS})
    index = (project.root / ".git/index").read_bytes()
    checked = against(project, "script: train.py\nagainst: {require: bitwise, max_cost: 20%}", "HEAD~1")
    base = checked.case["base"]
    assert (base["agreement"], base["commit"]) == ("bitwise", git(project, "rev-parse", "HEAD~1"))
    assert 1.5 < base["cost"]["ratio"] < 2.1
    assert [finding["code"] for finding in checked.findings()] == ["base-slower"]
    assert (project.root / ".git/index").read_bytes() == index
    assert git(project, "status", "--short") == "?? gpu-repro.yml"


def test_a_changed_learning_rate_differs_from_step_1_and_only_informs(project):
    commit(project, **{"train.py": BEFORE.replace("25", "3")})
    project.write("train.py", BEFORE.replace("25", "3").replace("0.1 *", "0.2 *"))
    checked = against(project)
    base = checked.case["base"]
    assert (checked.exit_code, base["agreement"], base["first_step"]) == (0, "diverged", 1)
    assert base["first_difference"] == "the weight model.weight and 1 more"
    assert base["metrics"]["loss"]["base"] != base["metrics"]["loss"]["head"]


SCORED = """
import json, multiprocessing, time, torch
def train(seed):
    torch.manual_seed(seed)
    model, data = torch.nn.Linear(4, 1), torch.randn(8, 4)
    for step in range(3):
        model(data).square().mean().backward()
        model.weight.data -= 0.1 * model.weight.grad
    return model, data
model, data = train(0)
torch.save({"average": 0.5 * model.weight.data}, "ema.pt")
with torch.no_grad():
    scores = [model(data + 0)]
json.dump({"eval_f1": 0.25, "width": 4, "eval_runtime": time.time()}, open("results.json", "w"))
"""
POOLED = SCORED.partition("model, data = train")[0] + "multiprocessing.Pool(2).map(train, [1, 2, 3])"


@pytest.fixture
def answer(tmp_path):
    """Compares two versions of a script. One real run of each stands for its repeats."""

    def answer(before, *changes):
        spec = "script: train.py\ntolerance: {loss: 1e-9}"  # under which no undeclared metric counts between repeats
        base, answers = Project(tmp_path / "base/project").run(before, spec), []
        for number, (old, new) in enumerate(changes):
            head = Project(tmp_path / f"{number}/project").run(before.replace(old, new), spec)
            found = compare(base, head, policy=Policy(sides_differ=True))
            listed = [item.what for item in found.not_compared if item.why != "a timing"]
            answers.append([found.first.describe()] if found.first else listed)
        return answers

    return answer


@pytest.mark.slow
def test_what_a_script_makes_of_equal_weights_is_compared_too(answer):
    assert answer(SCORED, ("0.5 *", "0.9 *"), ("data + 0", "data + 1"), ("0.25", "0.75")) == [
        ["the file ema.pt (average)"],
        ["the output of Linear after the last step"],
        ["the metric eval_f1"],
    ]


@pytest.mark.slow
def test_what_a_harmless_change_can_move_is_named_and_does_not_count(answer):
    changes = {
        ("data + 0", "data[:4]), model(data[4:]"): ["the output of Linear"],
        ('"width": 4', '"depth": 4'): ["width in results.json", "depth in results.json"],
        ("torch.save(", "("): ["ema.pt"],
        ("import json", "1\nimport json"): [],
    }
    assert answer(SCORED, *changes) == list(changes.values())


@pytest.mark.slow
def test_a_result_that_the_tolerance_does_not_name_is_named_when_it_moves(project):
    commit(project, **{"train.py": SCORED})
    project.write("train.py", SCORED.replace("0.1 *", "0.1001 *").replace("0.25", "0.75"))
    base = against(project, "script: train.py\ntolerance: {loss: 0.1}").case["base"]
    assert (base["agreement"], base["uncounted"]) == ("within-tolerance", "eval_f1 in results.json")


@pytest.mark.slow
def test_a_pools_work_is_compared_as_a_whole(answer):
    assert answer(POOLED, ("0.1 *", "0.2 *"), ("Pool(2)", "Pool(1)"), ("2, 3]", "2]")) == [
        ["the loss"],
        [],
        [ANY],  # whichever worker had the task that is gone
    ]


@pytest.mark.parametrize("way", ["open", "cd"])
def test_a_base_that_reads_the_change_from_the_checkout_is_inconclusive(project, way):
    script = f"print(open('{project.root}/config.txt').read())" if way == "open" else "print('x=1')"
    commit(project, **{"train.py": script, "config.txt": "x=1", "run.sh": f"cd {project.root}; python train.py"})
    changed = project.write("config.txt", "x=2") if way == "open" else project.write("train.py", "print('x=2')")
    base = against(project, PRINTING.replace("script: train.py", "command: sh run.sh")).case["base"]
    assert base["agreement"] == "inconclusive" and f"the changed {changed.name} from" in base["inconclusive"]


def test_a_new_file_that_git_does_not_know_and_the_base_reads_is_not_tested(project):
    script = """
        open('own.txt', 'w'), open('log.txt', 'a')
        for name in ('old', 'own', 'made', 'new'):
            open(f'{name}.txt')
        print('x=1')
    """
    commit(project, **{"train.py": script, ".gitignore": "*.txt"})
    for name in ("new", "old", "own", "made", "unread", "log"):
        project.write(f"{name}.txt", "")
    os.utime(project.root / "old.txt", (0, 0))
    checked = against(project, PRINTING + "setup: touch made.txt")
    assert checked.case["base"]["agreement"] == "bitwise"
    assert "Not tested: any part of the change in new.txt (not in git" in checked.stdout


@pytest.mark.slow
def test_a_cache_outside_the_project_that_the_change_filled_is_not_tested(project, tmp_path):
    cache = tmp_path / "cache"
    script = f"import os\nos.path.exists('{cache}') or open('{cache}', 'w').write('x=1')\nprint(open('{cache}').read())"
    commit(project, **{"train.py": script})
    project.write("train.py", script.replace("x=1", "x=2"))
    assert f"{cache} (outside the project" in against(project, PRINTING).case["base"]["untested"]


FINDER = """
import importlib.util, sys
class Finder:
    def find_spec(name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {init!r}) if name == "mylib" else None
sys.meta_path.append(Finder)
"""


@pytest.mark.parametrize("install", ["path entry", "finder", "copy"])
def test_an_installed_project_never_makes_both_sides_run_the_new_code(project, tmp_path, install):
    commit(project, **{"train.py": "import mylib\nprint(f'x={mylib.X}')", "src/mylib/__init__.py": "X = 1"})
    init = project.write("src/mylib/__init__.py", "X = 22")
    site = tmp_path / "site-packages"
    (site / "mylib" if install == "copy" else site).mkdir(parents=True)
    name, text = {
        "path entry": ("sitecustomize.py", ""),
        "finder": ("sitecustomize.py", FINDER.format(init=str(init))),
        "copy": ("mylib/__init__.py", "X = 22"),
    }[install]
    (site / name).write_text(text)
    path = project.root / "src" if install == "path entry" else site
    checked = against(project, PRINTING + "against: {require: bitwise}", env={"PYTHONPATH": str(path)})
    base = checked.case["base"]
    if install == "copy":
        assert (checked.exit_code, base["agreement"]) == (2, "inconclusive")
        assert "installed copy of src/mylib/__init__.py" in base["inconclusive"]
    else:
        assert (checked.exit_code, base["metrics"]["x"]["base"], base["metrics"]["x"]["head"]) == (1, 1, 22)


def test_a_base_that_crashes_or_is_unknown_is_inconclusive(project):
    commit(project, **{"train.py": "raise SystemExit(3)"})
    project.write("train.py", "print('x=1')")
    for ref, why in (("HEAD", "exit code 3"), ("a" * 40, "does not have that commit")):
        project.write("gpu-repro.yml", PRINTING)
        checked = project.cli("check", f"--against={ref}")
        assert (checked.exit_code, checked.case["base"]["agreement"]) == (0, "inconclusive")
        assert why in checked.case["base"]["inconclusive"]


def test_a_mistyped_base_is_an_error_before_any_run(project):
    commit(project, **{"train.py": "print('x=1')"})
    git(project, "branch", "release"), git(project, "update-ref", "refs/remotes/origin/trunk", "HEAD")
    for ref, advice in (("relase", "'release'?"), ("trunk", "'origin/trunk'?"), ("HEAD~5", "fetch it")):
        checked = against(project, PRINTING, ref)
        assert (checked.exit_code, checked.report["cases"]) == (2, [])
        assert advice in checked.report["problems"][0]["advice"]


@pytest.mark.slow
def test_every_seed_is_compared_even_if_the_base_fails_as_written(project):
    script = BEFORE.replace("25", "2").replace("seed(0)", "seed(int(sys.argv[1]))").replace("time,", "sys, time,")
    commit(project, **{"train.py": script + "assert torch.are_deterministic_algorithms_enabled()"})
    project.write("train.py", script)
    base = against(project, "script: train.py\nargs: '{seed}'\nseeds: [1, 2]").case["base"]
    assert (base["agreement"], base["cost"]) == ("bitwise", None)


def test_the_base_has_its_own_files_and_setup_and_shares_what_git_does_not_know(project):
    commit(project, **{"kept.py": "old", "gone.py": "old", "same.txt": "same", "requirements.txt": "a==1"})
    (project.root / "gone.py").unlink()
    commit(project, **{"kept.py": "new", "pkg/added.py": "new", "requirements.txt": "a==2"})
    project.write("uncommitted.py", "new"), project.write("rows.csv", "data"), project.write("same.txt", "same")
    spec = project.spec(f"command: {sys.executable} kept.py\nsetup: cp kept.py built.txt")
    with project.context(spec) as head:
        backend = LocalBackend(Needs(head.spec, head.workspace, None, False, head.out))
        base, checkout = prepare_base("HEAD~1", head, Progress(), backend, cases_of(head.spec), [head.target])
        copy = checkout.workspace.new_run_dir().project
        found = {path.name: path.read_text() for path in copy.iterdir() if path.name not in (".git", "gpu-repro.yml")}
    old = dict.fromkeys(("kept.py", "gone.py", "built.txt"), "old")
    assert found == old | {"same.txt": "same", "requirements.txt": "a==1", "rows.csv": "data"}
    assert "same.txt" not in checkout.files.changed
    assert "requirements.txt" in base.untested[0]
