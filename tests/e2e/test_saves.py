"""What a script saves is compared without being declared. Each test looks at the files of one pair of real runs."""

import pytest

from gpu_repro.compare import saved_files
from gpu_repro.compare.difference import Difference
from gpu_repro.compare.policy import Policy
from gpu_repro.model.report import NotCompared
from gpu_repro.recording.saves import saves_in
from gpu_repro.spec.model import Ignored
from helpers import Project

SCRIPT = """
import gzip, io, os, pickle, tempfile, threading, time
import numpy as np, torch
from safetensors.torch import save_file

SEED = int(os.environ["GPU_REPRO_SEED"])
if SEED == 1:
    torch.save(torch.ones(1), "cache.pt")
torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
for step in range(1, 6):
    model(torch.randn(8, 4)).square().mean().backward()
    model.weight.data -= 0.1 * model.weight.grad
    if step in (1, 1 + SEED):
        torch.save({"constant": 1}, "best.pt")
    if step % SEED == 0 or step == 5:
        torch.save(model.state_dict(), "often.pt")
    torch.save(SEED * (step == 2), "overwritten.pt")

value = {"same": model.weight, "guess": torch.tensor([SEED])}
for name, content in {"first": value, "second": model.state_dict()}.items():
    torch.save(content, f"{name}.pt")
with open("opened.pt", "wb") as file:
    file.write(b"a header")
    torch.save(value, f=file, _use_new_zipfile_serialization=False)
with gzip.open("stream.gz", "wb") as file:
    torch.save(value, file)
assert torch.load(gzip.open("stream.gz"))["guess"] == SEED
torch.save(value, io.BytesIO())
thread = threading.Thread(target=torch.save, args=(value, "thread.pt"))
thread.start(), thread.join()
save_file(value, "value.safetensors")
pickle.dumps(value)

class Counted:
    calls = 0
    def __reduce__(self):
        Counted.calls += 1
        return int, ()

torch.save({"object": Counted(), "epoch_times": torch.tensor([time.perf_counter() % 1]), "in": os.getcwd()}, "last.pt")
assert Counted.calls == 1
torch.save(model, tempfile.mktemp())
torch.save(value, os.devnull)
"""
BUFFER = f"what train.py:{SCRIPT.strip().splitlines().index('torch.save(value, io.BytesIO())') + 1} saves"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("saves") / "project")
    project.write("train.py", SCRIPT)
    with project.runner(project.spec()) as run:
        pair = run(seed=1), run(seed=2)
    assert [recording.failure for recording in pair] == [None, None]
    return pair


def differences(runs, **policy):
    found = saved_files.in_saves(*runs, Policy(**policy))
    return [(item.step, item.describe()) for item in found if isinstance(item, Difference)]


def about(file, found):
    return sorted(step for step, text in found if file in text)


def test_every_kind_of_target_is_compared_and_torchs_own_saves_are_not(runs):
    files = ["first.pt", "opened.pt", "stream.gz", "thread.pt", "value.safetensors"]
    expected = [*(f"the file {name} (guess)" for name in files), f"{BUFFER} (guess)"]
    assert sorted(text for step, text in differences(runs) if step == 5) == expected


def test_the_step_of_saving_counts(runs):
    found = differences(runs)
    assert [about(file, found) for file in ("best.pt", "often.pt", "overwritten.pt")] == [[2, 3], [1, 3], [2]]
    assert (2, "the file best.pt, which only one run saves then") in found


def test_a_thread_has_no_exact_step(runs):
    steps = {save.name: save.exact_step for save in saves_in(runs[0])}
    assert (steps["cache.pt"], steps["first.pt"], steps["thread.pt"]) == (0, 5, None)


def test_a_commit_may_save_more_often_but_must_keep_the_same_save(runs):
    found = differences(runs, sides_differ=True)
    assert (about("often.pt", found), about("best.pt", found)) == ([], [2, 3])


def test_what_does_not_count_is_listed(runs):
    listed = {item.what for item in saved_files.in_saves(*runs, Policy()) if isinstance(item, NotCompared)}
    (temporary,) = (what for what in listed if what.startswith("the path of tmp"))
    assert listed == {"cache.pt", "epoch_times in last.pt", "in in last.pt", "null", temporary}


def test_the_spec_can_ignore_a_key_or_a_file(runs):
    assert differences(runs, ignore=(Ignored("guess", ""), Ignored("best.pt", ""), Ignored("o*en.pt", ""))) == []


def test_folders_named_after_the_clock_pair_by_step_even_if_two_runs_share_a_name(project):
    script = """
        import os, torch
        torch.manual_seed(0)
        model, seed = torch.nn.Linear(1, 1), int(os.environ["GPU_REPRO_SEED"])
        for step in range(3):
            model(torch.ones(1)).backward()
            os.mkdir(folder := f"CKPT+2026-01-02+22-11-5{step + seed}+00")
            torch.save({"step": step, "last": seed * (step == 2)}, f"{folder}/model.ckpt")
    """
    project.write("train.py", script)
    with project.runner(project.spec()) as run:
        found = differences([run(seed=1), run(seed=2)])
    assert found == [(3, "the file CKPT+2026-01-02+22-11-53+00/model.ckpt (last)")]


@pytest.mark.slow
def test_a_distributed_checkpoint_and_a_save_in_compiled_code_are_compared(project):
    script = """
        import os, torch, torch.distributed.checkpoint as dcp
        torch.nn.Linear(1, 1)(torch.ones(1))
        seed = torch.tensor([int(os.environ["GPU_REPRO_SEED"])])
        dcp.save({"w": torch.ones(3)}, checkpoint_id="same")
        dcp.async_save({"w": torch.ones(3), "seed": seed}, checkpoint_id="other").result()
        torch.compile(lambda x: torch.save(x + 1, "compiled.pt"), backend="eager")(seed)
    """
    project.write("train.py", script)
    with project.runner(project.spec()) as run:
        found = differences([run(seed=1), run(seed=2)])
    assert sorted(text for _, text in found) == ["the file compiled.pt", "the file other/__0_0.distcp (seed)"]
