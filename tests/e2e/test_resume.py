"""The resume check, on one script that can be told to forget each part of its state."""

import subprocess

import pytest

from gpu_repro.errors import UserError
from gpu_repro.pipeline.replay import judge_again
from gpu_repro.report.json_file import read_report
from helpers import ROOT

SCRIPT = """
import copy, os, sys, threading, time, torch
from torch import nn

forget = os.environ.get("FORGET", "").split()
torch.manual_seed(0)
data = torch.randn(32, 6)
model = nn.Sequential(nn.Linear(6, 16), nn.Dropout(0.2), nn.Linear(16, 1))
average = copy.deepcopy(model).requires_grad_(False)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 9)
scaler = torch.amp.GradScaler("cpu", growth_interval=3)
parts = dict(model=model, average=average, optimizer=optimizer, scheduler=scheduler, scaler=scaler)
step, path = 0, sys.argv[1] if sys.argv[1:] else "last.pt"
if os.path.exists(path):
    state = torch.load(path)
    step = state["step"]
    for name, part in parts.items():
        if name not in forget:
            part.load_state_dict(state[name])
    if "generator" not in forget:
        torch.set_rng_state(state["rng"])

def save(state):
    torch.save(state, "next.pt")
    os.replace("next.pt", "last.pt")

while step < 16:
    for x in torch.utils.data.DataLoader(data, batch_size=8, shuffle=True):
        optimizer.zero_grad()
        scaler.scale((model(x) - 1).square().mean()).backward()
        scaler.step(optimizer), scaler.update(), scheduler.step()
        for mean, weight in zip(average.parameters(), model.parameters()):
            mean.lerp_(weight.detach(), 0.1)
        step += 1
        if step % int(os.environ.get("EVERY", 4)) == 0:
            states = {name: part.state_dict() for name, part in parts.items()}
            save(states | {"step": step, "rng": torch.get_rng_state()})
        if step == 16:
            break
"""
# Without torch.optim, whose import doubles the time of a run. It keeps three checkpoints, each a folder.
SMALL = """
import os, shutil, sys, torch
torch.manual_seed(0)
model, first = torch.nn.Linear(4, 1), 1
if sys.argv[2:]:
    model.load_state_dict(torch.load(f"{sys.argv[2]}/model.pt"))
    first, rng = torch.load(f"{sys.argv[2]}/optimizer.pt")
    torch.set_rng_state(rng)
for step in range(first, 13):
    model(torch.randn(8, 4)).square().mean().backward()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter -= 0.1 * parameter.grad
    model.zero_grad()
    if step % 3 == 0:
        os.mkdir(folder := f"{sys.argv[1]}/step-{step}")
        torch.save(model.state_dict(), f"{folder}/model.pt")
        torch.save((step + 1, torch.get_rng_state()), f"{folder}/optimizer.pt")
        shutil.rmtree(f"{sys.argv[1]}/step-{step - 3}", ignore_errors=True)
"""
SPEC = "script: train.py\nbudget: 0\nresume: true\n"
SMALL_SPEC = "script: train.py\nargs: '{out}'\nbudget: 0\nresume: {args: '{checkpoint}'}\n"


def losses(checked):
    return {
        finding["state"]: (finding["severity"], "Confirmed" in finding["evidence"][-1])
        for finding in checked.findings("resume-differs")
    }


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
OWN_STATE = """
import os, random, sys, torch
forget = os.environ.get("FORGET", "").split()
torch.manual_seed(0)
model, loader = torch.nn.Linear(4, 1), torch.utils.data.DataLoader(torch.randn(24, 4), 8)
state = dict(epoch=0, best=9, replay=[], log=[], average=[torch.zeros(1, 4) for _ in range(150)])
model.bias.requires_grad_(False)
if os.path.exists("last.pt"):
    weights, saved, rng = torch.load("last.pt")
    model.load_state_dict(weights)
    state |= {key: value for key, value in saved.items() if key not in forget}
    model.bias.requires_grad_("unfreezing" not in forget)
    "generator" in forget or torch.set_rng_state(rng)
for epoch in range(state["epoch"], 3):
    epoch or model.bias.requires_grad_(True)
    for x in loader:
        state["replay"].append(x)
        batch = state["replay"][len(state["replay"]) // 2]
        (model(batch) - torch.rand(1)).square().mean().backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0 if parameter.grad is None else 0.1 * parameter.grad
            state["average"][-1].lerp_(model.weight, 0.1)
        model.zero_grad()
    state["epoch"] = epoch + 1
    state["log"].append(model.weight.detach().clone())
    if epoch < state["best"]:
        state["best"] = epoch
        torch.save(model.state_dict(), "best.pt")
    torch.save((model.state_dict(), state, torch.get_rng_state()), "last.pt")
"""


@pytest.mark.parametrize(
    ("forget", "lost", "words"),
    [
        ("average best", {"weights": "error", "saving": "error"}, "It last saves best.pt after step 6"),
        pytest.param("best generator", {"saving": "error", "generator": "warning"}, "best", marks=pytest.mark.slow),
        pytest.param("replay", {None: "error"}, "as from a replay buffer", marks=pytest.mark.slow),
        pytest.param("unfreezing", {None: "error"}, "It never trains model.bias", marks=pytest.mark.slow),
        pytest.param("log", {}, "after resuming: it may be a counter, a log", marks=pytest.mark.slow),
    ],
)
def test_state_in_the_scripts_own_variables(project, forget, lost, words):
    checked = project.check(OWN_STATE, SPEC, {"FORGET": forget})
    assert {state: severity for state, (severity, _) in losses(checked).items()} == lost, checked.stdout
    assert checked.exit_code == bool(lost) and words in " ".join(checked.stdout.split())


# It loads before it splits its data, and restores torch's generator before the loop. VARIANT changes that.
WITH_A_DATA_SET = """
import os, random, torch
from torch.utils.data import DataLoader, TensorDataset, random_split
variant = os.environ["VARIANT"].split()
torch.manual_seed(0)
class Data(TensorDataset):
    def __getitem__(self, index):
        noise = self.transforms[0]["rng"].random() if "augments" in variant else 0
        return self.tensors[0][index] + self.shift + noise
data, model = Data(torch.randn(32, 4)), torch.nn.Sequential(torch.nn.Dropout(0.2), torch.nn.Linear(4, 1))
data.shift, data.transforms, first, seen = 0, [{"rng": random.Random(0)}], 0, 0
if os.path.exists("last.pt"):
    weights, first, rng = torch.load("last.pt")
    model.load_state_dict(weights)
    "early" in variant and torch.set_rng_state(rng)
    "evaluates" in variant and model.eval()
workers = {"num_workers": 1, "persistent_workers": True} if "workers" in variant else {}
loader = DataLoader(random_split(data, [24, 8])[0], 8, shuffle=True, **workers)
first and not {"early", "unrestored"} & {*variant} and torch.set_rng_state(rng)
for epoch in range(first, 3):
    for batch in loader:
        seen += "anneals" in variant
        (model(batch).square().mean() * (1 + seen)).backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.01 * parameter.grad
        model.zero_grad()
    data.shift += "curriculum" in variant
    torch.save((model.state_dict(), epoch + 1, torch.get_rng_state()), "last.pt")
"""
WARNS, FAILS = ("warning", False), ("error", False)


@pytest.mark.parametrize(
    ("variant", "lost", "words"),
    [
        ("anneals", {None: FAILS}, "It still differs"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("curriculum", {"data": FAILS}, "other samples for the same indices"),
                ("early", {"data": FAILS, "generator": WARNS}, "split the data set before you restore"),
                ("evaluates", {"mode": FAILS}, "model is in evaluation mode"),
                ("unrestored", {"generator": ("warning", True)}, "torch's generator"),
                ("augments", {"generator": ("warning", True)}, "Its data set draws other random numbers"),
                ("augments workers", {"generator": WARNS}, "Its data set draws other random numbers"),
            ]
        ),
    ],
)
def test_a_generator_which_only_warns_is_blamed_only_on_evidence(project, variant, lost, words):
    checked = project.check(WITH_A_DATA_SET, SPEC, {"VARIANT": variant})
    assert losses(checked) == lost and words in " ".join(checked.stdout.split()), checked.stdout
    assert checked.exit_code == (FAILS in lost.values())


# An epoch has three batches and an update takes two, so the first checkpoint falls between updates.
ACCUMULATES = """
import os, torch
torch.manual_seed(0)
data, model, first = torch.randn(24, 4), torch.nn.Linear(4, 1), 0
optimizer = torch.optim.SGD(model.parameters(), 0.1)
if os.path.exists("last.pt"):
    weights, first = torch.load("last.pt")
    model.load_state_dict(weights)
for epoch in range(first, 4):
    for index, batch in enumerate(data.split(8), 3 * epoch + 1):
        model(batch).square().mean().backward()
        if index % 2 == 0:
            optimizer.step(), optimizer.zero_grad()
    torch.save((model.state_dict(), epoch + 1), "last.pt")
"""
STOPS_EARLY = ACCUMULATES.replace("index % 2 == 0", "True").replace("range(first, 4)", "range(first, first + 3)")


@pytest.mark.parametrize(
    ("script", "state", "words"),
    [
        (ACCUMULATES, "optimizer", "Step 2 sums 2 backward passes in the unbroken run, and 1 in this one."),
        pytest.param(STOPS_EARLY, "data", "has lost what decides when it ends", marks=pytest.mark.slow),
    ],
    ids=["accumulated gradients", "early stopping"],
)
def test_what_no_state_dict_holds_is_named_and_fails(project, script, state, words):
    checked = project.check(script, SPEC)
    assert (checked.exit_code, list(losses(checked))) == (1, [state]) and words in checked.stdout, checked.stdout


# It resumes exactly, but for what it keeps in NumPy and prints.
NUMPY_RESULTS = (
    OWN_STATE.replace("import os", "import json, numpy, os").replace("log=[]", "log=[], total=0")
    + """
    state["total"] += model.weight.sum().item()
numpy.save("mean.npy", numpy.full(4, state["total"] if "array" in os.environ["WRITES"] else 0))
print("score", state["total"] if "score" in os.environ["WRITES"] else 0.5)
json.dump({"train_loss": state["total"]}, open("all_results.json", "w"))
"""
)
DECLARED = SPEC + "outputs: [mean.npy, best.pt]\nmetrics: {score: {pattern: 'score (\\S+)'}}\n"


@pytest.mark.parametrize(
    ("writes", "more", "lost", "words"),
    [
        ("array score", "", {"weights": "error", None: "warning"}, "differs in the file mean.npy"),
        pytest.param("score", "", {None: "warning"}, "its last score is", marks=pytest.mark.slow),
        pytest.param("score", "tolerance: {score: 100}", {}, "within its tolerance", marks=pytest.mark.slow),
        pytest.param("", "", {}, "train_loss in all_results.json", marks=pytest.mark.slow),
    ],
)
def test_declared_outputs_and_metrics_are_compared_after_resuming(project, writes, more, lost, words):
    checked = project.check(NUMPY_RESULTS, DECLARED + more, {"WRITES": writes})
    assert {state: severity for state, (severity, _) in losses(checked).items()} == lost, checked.stdout
    assert checked.exit_code == ("weights" in lost) and words in " ".join(checked.stdout.split()), checked.stdout
    assert checked.case["resume"]["agreement"] == ("diverged" if lost else "bitwise")


def test_undeclared_files_and_printed_results_that_differ_after_resuming_are_listed(project):
    early = 'fresh = not state["epoch"]\nfresh and open("settings.txt", "w").close()\nfor epoch in'
    script = NUMPY_RESULTS.replace("for epoch in", early) + 'fresh and open("late.txt", "w").close()'
    checked = project.check(script, SPEC, {"WRITES": "array score"})
    listed = {item["what"] for item in checked.case["not_compared"]}
    assert listed >= {"mean.npy", "score in the log", "late.txt"} and "settings.txt" not in listed, checked.stdout


def test_an_output_with_the_name_of_a_checkpoint_in_another_folder_is_compared(project):
    script = NUMPY_RESULTS.replace('numpy.save("mean.npy"', 'os.mkdir("means"), numpy.save("means/best.npy"')
    spec = SPEC + "outputs: [means/best.npy, best.npy]"
    checked = project.check(script.replace('"best.pt"', '"best.npy"'), spec, {"WRITES": "array"})
    assert checked.exit_code == 1 and "differs in the file means/best.npy" in " ".join(checked.stdout.split())
    assert "best.npy" not in {item["what"] for item in checked.case["not_compared"]}


def test_a_file_that_is_saved_under_a_temporary_name_is_compared_after_resuming(project):
    last = 'torch.save(state["average"], name := os.urandom(4).hex()), os.rename(name, "average.pt")\n'
    script = OWN_STATE.replace("(model.state_dict(), state,", '(model.state_dict(), state | {"average": 0},') + last
    checked = project.check(script, SPEC, {"FORGET": "average"})
    assert checked.exit_code == 1 and list(losses(checked)) == ["weights"], checked.stdout


def test_every_other_value_and_a_file_that_only_the_unbroken_run_saves_are_listed(project):
    last = 'torch.save({"first": first, "twice": 2 * first}, "log.pt")\nfirst == 1 and torch.save(0, "once.pt")\n'
    checked = project.check(SMALL + last, SMALL_SPEC)
    listed = {item["what"] for item in checked.case["not_compared"]}
    assert (checked.exit_code, listed) == (0, {"first in log.pt", "twice in log.pt", "once.pt"})


def test_a_save_of_the_step_at_which_we_stop_is_listed(project):
    script = SMALL.replace("    model(torch", '    torch.save(model.bias, "early.pt")\n    model(torch')
    checked = project.check(script, SMALL_SPEC.replace("'}", "', checkpoint: '{out}/step-*'}") + "steps: 9")
    listed = {item["what"]: item["why"] for item in checked.case["not_compared"]}
    assert checked.exit_code == 0 and "step 9 was saved as we stopped" in listed["early.pt"], checked.stdout


@pytest.mark.slow
def test_what_differs_once_the_lost_state_is_put_back_is_listed_too(project):
    script = SMALL.replace("torch.set_rng_state(rng)", "pass") + 'torch.save({"first": first}, "log.pt")\n'
    checked = project.check(script, SMALL_SPEC)
    assert list(losses(checked)) == ["generator"]
    assert [item["what"] for item in checked.case["not_compared"]] == ["first in log.pt"]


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
