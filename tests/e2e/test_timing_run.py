"""One process switches between the modes to time them, and separate processes do where that would mislead."""

import os
import subprocess
import sys

import pytest

from gpu_repro.probe.protocol import sharing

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


@pytest.mark.slow
def test_compiled_code_is_timed_in_separate_processes_and_the_report_says_so(project):
    checked, timing = checked_with(project, 20, "import torch._inductor.compile_fx")
    assert [run["mode"] for run in timing] == ["as-written", "deterministic", "deterministic", "as-written"]
    assert checked.case["modes"]["deterministic"]["cost"]["ratio"] == pytest.approx(1.5, abs=0.12)
    assert "processes of its own, because compiled code is built for one mode" in checked.stdout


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
