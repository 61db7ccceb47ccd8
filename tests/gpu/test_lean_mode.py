"""Whole checks on a GPU: lean mode, its recipe, and runs that do not fit on the GPU together."""

import sys

import pytest

pytestmark = pytest.mark.gpu

LOOKUP = """
import torch
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Embedding(2, 256), torch.nn.Linear(256, 256)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
tokens = torch.randint(2, (1 << 16,), device="cuda")
for step in range(30):
    with torch.autocast("cuda", torch.bfloat16):
        loss = model(tokens).float().square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    EXTRA
print("weights", model[0].weight.double().sum().item().hex())
"""
STRICT = LOOKUP.replace("torch.manual_seed(0)", "torch.manual_seed(0)\ntorch.use_deterministic_algorithms(True)")


def test_exec_trains_to_the_bits_that_lean_mode_confirmed_with_an_allowed_op(project):
    script = LOOKUP.replace("EXTRA", "torch.histc(model[1].weight.detach())")
    allow = "allow: [{finding: no-deterministic-kernel, op: histc, reason: only logged}]"
    checked = project.check(script, f"script: train.py\nbudget: 60s\n{allow}")
    assert (checked.exit_code, checked.agreement("lean")) == (0, "bitwise"), checked.stdout
    lean, recipe = checked.case["modes"]["lean"], checked.case["recipe"]
    assert (recipe["mode"], recipe["allowed_ops"], checked.case["precision"]) == ("lean", ["aten::histc"], "bfloat16")
    assert lean["flags"]["fill_uninitialized_memory"] is False
    assert lean["speed"]["peak_memory_bytes"] > 1 << 26
    run = [run for run in checked.case["runs"] if run["mode"] == "lean" and run["purpose"] != "timing"][-1]
    trained = project.cli("exec", "--", sys.executable, "train.py").stdout
    assert trained.startswith("weights")
    assert trained in (checked.out / run["folder"] / "log.txt").read_text()


def test_runs_that_do_not_fit_together_still_pass(project):
    hog = "hog = torch.empty(torch.cuda.get_device_properties(0).total_memory // 5, dtype=torch.uint8, device='cuda')"
    checked = project.check(STRICT.replace("EXTRA", "").replace("for step", f"{hog}\nfor step"))
    assert (checked.exit_code, checked.agreement("lean")) == (0, "bitwise"), checked.stdout
    assert "one run at a time" in checked.stderr


def test_every_switch_is_timed_and_the_ops_are_profiled_in_each_mode(project):
    checked = project.check(STRICT.replace("EXTRA", ""), "script: train.py\nbenchmark: {switches: true}")
    assert (checked.exit_code, len(checked.case["switches"])) == (0, 5), checked.stdout
    assert set(checked.case["op_times"][0]["ms"]) == {"as-written", "deterministic", "lean"}
    assert max(checked.case["op_times"][0]["ms"].values()) > 0
