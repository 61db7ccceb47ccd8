"""The resume check finds a checkpoint, and names what it loses of the state that torch holds."""

import subprocess
import textwrap

import pytest

from gpu_repro.errors import UserError
from gpu_repro.pipeline.replay import judge_again
from gpu_repro.report.json_file import read_report
from helpers import ROOT
from resuming import SCRIPT, SMALL, SMALL_SPEC, SPEC, losses


def test_a_folder_that_is_rotated_away_is_resumed_in_one_more_run(project):
    checked = project.check(SMALL, SMALL_SPEC)
    resume = checked.case["resume"]
    assert (checked.exit_code, resume["agreement"], resume["from_step"], resume["steps"]) == (0, "bitwise", 3, 9)
    assert [run["purpose"] for run in checked.case["runs"] if not run["purpose"].startswith("run ")] == ["resume"]
    assert judge_again(checked.out).cases == read_report(checked.out).cases


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "lost"),
    [
        ({"FORGET": "average optimizer scaler"}, ["weights", "optimizer", "scaler"]),
        ({"FORGET": "scheduler generator"}, ["scheduler", "generator"]),
        ({"EVERY": "6"}, ["data"]),
        ({"EVERY": "3"}, ["data"]),  # one batch of the epoch is left
    ],
)
def test_each_lost_state_is_named_and_confirmed(project, env, lost):
    checked = project.check(SCRIPT, SPEC, env)
    expected = {state: ("warning" if state == "generator" else "error", True) for state in lost}
    assert {state: found for state, found in losses(checked).items() if state in lost} == expected, checked.stdout
    assert losses(checked).keys() - {"generator" if lost == ["data"] else None} == set(lost)
    assert checked.exit_code == 1
    for finding in checked.findings():
        assert finding["line"] == project.line_of("torch.load(")
        assert f"saved at train.py:{project.line_of('torch.save(')}" in " ".join(finding["evidence"])


@pytest.mark.parametrize(
    ("scheduler", "forget", "warns"),
    [
        ("MultiStepLR(optimizer, [1000])", "scheduler", True),
        pytest.param("MultiStepLR(optimizer, [1000])", "", False, marks=pytest.mark.slow),
        pytest.param("ExponentialLR(optimizer, 1)", "scheduler", False, marks=pytest.mark.slow),
    ],
)
def test_a_scheduler_that_lost_count_is_named_before_its_first_milestone(project, scheduler, forget, warns):
    checked = project.check(SCRIPT.replace("StepLR(optimizer, 9)", scheduler), SPEC, {"FORGET": forget})
    assert (checked.exit_code, losses(checked)) == (0, {"scheduler": ("warning", False)} if warns else {})
    assert ("At step 5, its MultiStepLR has counted to 0, and not 4." in checked.stdout) == warns


@pytest.mark.slow
@pytest.mark.parametrize(("require", "exit_code"), [("", 0), (", require: bitwise", 1)])
def test_a_lost_generator_fails_only_on_request(project, require, exit_code):
    script = SMALL.replace("    torch.set_rng_state(rng)\n", "")
    checked = project.check(script, SMALL_SPEC.replace("'}\n", f"'{require}}}\nsteps: 8\n"))
    assert (checked.exit_code, losses(checked)) == (exit_code, {"generator": ("error" if require else "warning", True)})
    assert checked.case["resume"]["first_step"] == 4 and "resuming changes the result" in checked.report["summary"]
    assert ("resume.require" in " ".join(checked.findings()[0]["evidence"])) == (not require)


@pytest.mark.slow
def test_a_lost_generator_is_named_if_its_last_draw_comes_before_the_first_step(project):
    script = SMALL.replace("    torch.set_rng_state(rng)\n", "").replace("model(torch.randn(8, 4))", "model(batch)")
    script = script.replace("13):\n", "13):\n    if step in (1, 4):\n        batch = torch.randn(8, 4)\n")
    (finding,) = project.check(script, SMALL_SPEC).findings("resume-differs")
    assert finding["state"] == "generator" and "torch.set_rng_state" in str(finding["fix"])


@pytest.mark.slow
def test_a_log_that_is_larger_than_the_checkpoint_is_not_taken_for_it(project):
    script = """
        import sys, torch
        torch.manual_seed(0)
        model, first = torch.nn.Linear(4, 1), 0
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        if sys.argv[1:]:
            weights, first = torch.load(sys.argv[1])
            model.load_state_dict(weights)
        for step in range(first, 6):
            optimizer.zero_grad(), model(torch.ones(4)).square().sum().backward(), optimizer.step()
            torch.save((model.state_dict(), step + 1), "model.pt")
            print("saved " * 5000, file=open("train.log", "a"), flush=True)
    """
    checked = project.check(textwrap.dedent(script), "script: train.py\nresume: {args: '{checkpoint}'}")
    assert (checked.exit_code, checked.case["resume"]["agreement"]) == (0, "bitwise"), checked.stdout


@pytest.mark.slow
def test_a_save_in_the_background_is_awaited_and_lined_up_by_its_weights(project):
    script = SCRIPT.replace("def save(state):\n", "def write(state):\n    time.sleep(0.25)\n").replace(
        "while step < 16:",
        "def save(state):\n    if step == 4:\n"
        "        threading.Thread(target=write, args=[copy.deepcopy(state)]).start()\n"
        "while step < 16:",
    )
    checked = project.check(script.replace("        step += 1\n", "        step += 1\n        time.sleep(0.1)\n"), SPEC)
    assert (checked.exit_code, checked.case["resume"]["agreement"], checked.case["resume"]["from_step"]) == (
        0,
        "bitwise",
        4,
    )


@pytest.mark.parametrize(
    ("resume", "words"),
    [
        ("true", "starts afresh"),
        pytest.param("true\nsteps: 3", "never saves a checkpoint", marks=pytest.mark.slow),
        pytest.param("{checkpoint: '{out}/last-*'}", "It saved {out}/step-3/model.pt", marks=pytest.mark.slow),
        pytest.param("{checkpoint: '{out}/step-*/model.pt', args: '{checkpoint}'}", "crashed", marks=pytest.mark.slow),
    ],
)
def test_what_cannot_be_resumed_is_an_error_that_says_why(project, resume, words):
    script = SMALL.replace("os.mkdir(folder := ", "os.makedirs(exist_ok=True, name=(folder := ").replace(
        '{step}")', '{step}"))'
    )
    checked = project.check(script, f"script: train.py\nargs: '{{out}}'\nbudget: 0\nresume: {resume}")
    (problem,) = [problem for problem in checked.case["problems"] if problem["severity"] == "error"]
    assert checked.exit_code == 2 and words in problem["message"] + problem["advice"]
    assert checked.case["resume"]["agreement"] == "inconclusive"


@pytest.mark.slow
@pytest.mark.parametrize(("renamed", "resumes"), [("model.pt", True), ("weights.pt", False)])
def test_a_change_that_breaks_stored_checkpoints_fails(project, renamed, resumes):
    project.write("train.py", SMALL)
    project.write("gpu-repro.yml", SMALL_SPEC)
    for words in ("init -q", "add -A", "-c user.name=test -c user.email=test@example.invalid commit -qm base"):
        subprocess.run(["git", *words.split()], cwd=project.root, check=True)
    project.write("train.py", SMALL.replace("model.pt", renamed) + "# changed\n")
    checked = project.cli("check", "--against", "HEAD")
    assert (checked.case["resume"]["agreement"], checked.case["resume"]["resumes_base"]) == ("bitwise", resumes)
    assert checked.exit_code == (0 if resumes else 1)
    assert ("FileNotFoundError" in checked.stdout) != resumes


@pytest.mark.parametrize(
    ("resume", "words"),
    [
        ("{arg: x}", "args"),
        ("{args: '{ckpt}'}", "not a placeholder"),
        ("{checkpoint: '{checkpoint}'}", "not a placeholder"),
    ],
)
def test_a_mistake_under_resume_is_named(project, resume, words):
    with pytest.raises(UserError, match=words):
        project.spec(f"command: 'true'\nresume: {resume}")


@pytest.mark.slow
@pytest.mark.parametrize(("variant", "lost"), [("async", {}), ("forget", {"optimizer": ("error", True)})])
def test_fsdp2_with_a_distributed_checkpoint(project, variant, lost):
    launcher = "python -m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=2"
    spec = f"command: {launcher} train.py {{out}} {variant}\nbudget: 0\nresume: {{args: '{{checkpoint}}'}}"
    checked = project.check((ROOT / "tests/support/sharded_resume.py").read_text(), spec)
    assert (checked.exit_code, losses(checked), checked.case["resume"]["from_step"]) == (len(lost), lost, 4)


@pytest.mark.slow
def test_running_statistics_that_ddp_overwrites_are_no_lost_weights(project):
    ddp = """
torch.distributed.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(model.insert(1, nn.BatchNorm1d(16)))
data += torch.distributed.get_rank()
average = nn.Identity()"""
    script = SCRIPT.replace("\naverage = copy.deepcopy(model).requires_grad_(False)", ddp)
    script = script.replace("            save(states", "            torch.distributed.get_rank() or save(states")
    spec = SPEC.replace("script:", "command: torchrun --nproc-per-node=2 --local-addr=127.0.0.1")
    checked = project.check(script, spec, {"FORGET": "generator"})
    assert (checked.exit_code, losses(checked)) == (0, {"generator": ("warning", True)}), checked.stdout


@pytest.mark.slow
def test_persistent_workers_that_draw_their_seeds_anew_are_a_generator_and_no_position(project):
    loaders = """
train, held_out = (
    torch.utils.data.DataLoader(data, 8, shuffle=shuffle, num_workers=1, persistent_workers=True)
    for shuffle in (True, False)
)
while step < 16:
    for x in train:
"""
    script = SCRIPT.replace(SCRIPT[SCRIPT.index("while step") : SCRIPT.index("        optimizer.zero")], loaders)
    script = script.replace("        if step % int(", "        step % 4 or list(held_out)\n        if step % int(")
    assert losses(project.check(script, SPEC)) == {"generator": ("warning", True)}


@pytest.mark.slow
def test_an_evaluation_whose_loader_is_like_the_trainings_keeps_its_own_order(project):
    evaluation = """
        with torch.no_grad():
            step % 4 or [model(x) for x in torch.utils.data.DataLoader(data, batch_size=8, shuffle=True)]
        if step % int("""
    script = SCRIPT.replace("\n        if step % int(", evaluation)
    assert losses(project.check(script, SPEC, {"FORGET": "generator"})) == {"generator": ("warning", True)}


# State that no module or optimizer holds. The first epoch has the best score.
THREE_RANKS = """
import os, sys, torch
from torch import nn
torch.distributed.init_process_group("gloo")
torch.manual_seed(0)
net, rank = nn.Sequential(nn.Linear(8, 64), nn.Linear(64, 64), nn.Linear(64, 1)), torch.distributed.get_rank()
model = nn.parallel.DistributedDataParallel(net, find_unused_parameters=sys.argv[1] == "one-order")
optimizer, first = torch.optim.SGD(net.parameters(), 0.1), 0
if os.path.exists("last.pt"):
    first, weights = torch.load("last.pt")
    net.load_state_dict(weights)
for step in range(first, 8):
    optimizer.zero_grad()
    model(torch.randn(4, 8, generator=torch.Generator().manual_seed(3 * step + rank))).square().mean().backward()
    optimizer.step()
    if step == 3 and rank == 0:
        torch.save((step + 1, net.state_dict()), "last.pt")
torch.distributed.destroy_process_group()
"""


@pytest.mark.slow
@pytest.mark.parametrize(("variant", "lost"), [("default", {"buckets": ("warning", True)}), ("one-order", {})])
def test_the_rounding_of_ddps_first_step_only_warns_and_the_advice_ends_it(project, variant, lost):
    launcher = "python -m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=3"
    checked = project.check(THREE_RANKS, f"command: {launcher} train.py {variant}\nbudget: 0\nresume: true")
    assert (checked.exit_code, losses(checked)) == (0, lost), checked.stdout
