"""One process switches between the modes to time them, and separate processes do where that would mislead."""

import os
import subprocess
import sys

import pytest

from gpu_repro.probe.protocol import sharing
from gpu_repro.probe.protocol.record import Tensors
from gpu_repro.recording.process_record import read_processes

# A step sleeps longer in strict mode, and says what is in force.
SCRIPT = """
import os, time, torch
torch.manual_seed(0)
torch.use_deterministic_algorithms(True, warn_only=True)
model = torch.nn.Linear(4, 1)
BEFORE
for step in range(STEPS):
    strict = not torch.is_deterministic_algorithms_warn_only_enabled()
    print("state", os.environ.get("RANK", 0), step, strict, torch.are_deterministic_algorithms_enabled(), end="\\n" * 2)
    time.sleep(0.09 if strict else 0.06)
    model(torch.randn(4 if strict else 8, 4)).square().mean().backward()
"""


def checked_with(project, steps, before="", spec="script: train.py"):
    checked = project.check(SCRIPT.replace("STEPS", str(steps)).replace("BEFORE", before), spec)
    assert checked.exit_code == 0, checked.stdout
    return checked, [run for run in checked.case["runs"] if run["purpose"] == "timing"]


def test_one_run_prices_the_mode_and_gives_the_script_its_own_switches_back(project):
    checked, (timing,) = checked_with(project, 45)
    assert checked.case["modes"]["deterministic"]["cost"]["ratio"] == pytest.approx(1.5, abs=0.12)
    states = [
        line.split()[3:] for line in (checked.out / timing["folder"] / "log.txt").read_text().splitlines() if line
    ]
    assert states.count(["True", "True"]) == 20 and states.count(["False", "True"]) == 25
    speeds = [mode["speed"] for mode in checked.case["modes"].values()]
    one, other = (speed["samples_per_second"] / speed["steps_per_second"] for speed in speeds)
    assert one == pytest.approx(other, rel=0.01), "the short batches that one mode gets do not lower its rate"
    (process,) = read_processes(next((checked.out / timing["folder"]).rglob("*.jsonl")).parent)
    hashed = [number for number, step in enumerate(process.steps()) if step.of_kind(Tensors.GRADIENTS)]
    assert hashed == [1, 2], "hashing between timed steps would change their times"


def test_modes_switch_only_between_training_steps_in_a_script_that_evaluates_first(project):
    """A compiled backward pass fails if strict mode has come on since its forward pass."""
    before = """
def checked(inputs, model=model):
    was_lenient = torch.is_deterministic_algorithms_warn_only_enabled()
    output = model(inputs)
    assert torch.is_deterministic_algorithms_warn_only_enabled() == was_lenient
    return output
with torch.no_grad():
    for _ in range(20):
        checked(torch.randn(4))
model = checked
"""
    checked, timing = checked_with(project, 20, before)
    assert (len(timing), checked.case["timed_apart"]) == (1, None)


def test_replacements_are_installed_only_while_a_strict_mode_is_timed(project):
    before = """
def print(*words, end, show=print):
    show("state", words[3], torch._C._dispatch_has_kernel_for_dispatch_key("aten::put_", "BackendSelect"))
    torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))
"""
    checked, (timing,) = checked_with(project, 45, before, "script: train.py\nreplacements: true")
    assert checked.case["modes"]["deterministic"]["cost"]["ratio"] == pytest.approx(1.5, abs=0.12)
    states = [line for line in (checked.out / timing["folder"] / "log.txt").read_text().splitlines() if "state" in line]
    assert (states.count("state True True"), states.count("state False False")) == (20, 25)


def test_a_short_script_starts_no_timing_run_and_shows_no_rates(project):
    checked, timing = checked_with(project, 8)
    assert (timing, "steps/s" in checked.stdout) == ([], False)
    assert "The cost is inconclusive: timing needs 17 steps, and the script takes 8." in checked.stdout


def test_a_timing_run_whose_host_is_gone_does_not_train_on(tmp_path):
    (tmp_path / sharing.GATE).touch()
    script = f"""
from gpu_repro.probe.gate import Gate
from gpu_repro.probe.protocol.settings import ProbeSettings
Gate(ProbeSettings(project="", records={str(tmp_path)!r})).wait_for_plan()
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=30).returncode == os.EX_TEMPFAIL


def test_a_script_that_cannot_bear_switching_is_timed_in_separate_processes_and_the_report_says_so(project):
    before = """
seen = set()
def print(*words, end):
    seen.add(words[3])
    assert len(seen) == 1
"""
    checked, timing = checked_with(project, 20, before)
    assert [run["mode"] for run in timing[1:]] == ["as-written", "deterministic", "deterministic", "as-written"]
    assert checked.case["modes"]["deterministic"]["cost"]["ratio"] == pytest.approx(1.5, abs=0.12)
    assert "processes of its own, because a run that switched between them failed" in checked.stdout


COMPILED = """
import time, torch, torch._inductor.compile_fx
from torch._inductor import config
torch._dynamo.config.cache_size_limit = 1
torch.manual_seed(0)

def backend(graph, inputs):
    built_for = torch.are_deterministic_algorithms_enabled()
    assert getattr(config, "deterministic", built_for) == built_for
    time.sleep(1)
    def run(*args):
        assert built_for == torch.are_deterministic_algorithms_enabled()
        time.sleep(0.09 if built_for else 0.06)
        return graph(*args)
    return run

model = torch.nn.Linear(4, 1)
loss_of = torch.compile(lambda batch: model(batch).square().mean(), backend=backend)
for step in range(45):
    loss_of(torch.randn(8, 4)).backward()
"""


@pytest.mark.slow
def test_one_run_times_the_code_that_is_compiled_for_each_mode(project):
    checked = project.check(COMPILED)
    assert [run["purpose"] for run in checked.case["runs"]].count("timing") == 1 and not checked.case["timed_apart"]
    assert checked.case["modes"]["deterministic"]["cost"]["ratio"] == pytest.approx(1.5, abs=0.12)


@pytest.mark.slow
def test_ranks_switch_at_the_same_steps(project):
    before = """
import sys, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(model)
def print(*words, end):
    mine = torch.tensor([float(words[3])])
    dist.all_reduce(mine)
    assert mine.item() in (0, 2), "the ranks are in different modes"
"""
    command = "command: torchrun --nproc-per-node=2 --local-addr=127.0.0.1 train.py"
    checked, (timing,) = checked_with(project, 30, before, command)
    assert (timing["outcome"] != "failed", checked.case["timed_apart"]) == (True, None)
    assert checked.case["modes"]["deterministic"]["cost"]["low"] > 1
