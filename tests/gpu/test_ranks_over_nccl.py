"""Whole checks of several ranks over NCCL. The ranks share one GPU, which NCCL allows if they name different hosts."""

import json

import pytest

pytestmark = pytest.mark.gpu

STEPS = 6  # too few to be timed, which would take most of the time
TRAINING = f"""
import os, torch
rank = int(os.environ["RANK"])
os.environ.update(NCCL_HOSTID=f"host{{rank}}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.ReLU(), torch.nn.Linear(512, 1)).cuda()
WRAP
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
torch.manual_seed(rank + 1)
for step in range({STEPS}):
    loss = model(torch.randn(64, 512, device="cuda")).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
torch.distributed.destroy_process_group()
"""
NCCL = "torch.distributed.init_process_group('nccl')\n"
TORCHRUN = "python -m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node={} train.py"
ACCELERATE = "python -m accelerate.commands.launch --multi_gpu --num_processes={} train.py"
SETUPS = {
    "ddp": (TORCHRUN, 3, NCCL + "model = torch.nn.parallel.DistributedDataParallel(model)"),
    "fsdp1": (TORCHRUN, 2, NCCL + "from torch.distributed import fsdp\nmodel = fsdp.FullyShardedDataParallel(model)"),
    "accelerate": (
        ACCELERATE,
        2,
        "os.environ['ACCELERATE_BYPASS_DEVICE_MAP'] = 'true'  # or rank 1 would ask for a second GPU\n"
        "import accelerate\nmodel = accelerate.Accelerator().prepare(model)",
    ),
}


@pytest.mark.parametrize("name", SETUPS)
def test_seeded_ranks_are_bitwise_in_every_mode(project, name):
    launcher, ranks, wrap = SETUPS[name]
    if launcher == ACCELERATE:
        pytest.importorskip("accelerate")
    checked = project.check(TRAINING.replace("WRAP", wrap), json.dumps({"command": launcher.format(ranks)}))
    assert checked.exit_code == 0, checked.stdout + checked.stderr
    assert {mode["agreement"] for mode in checked.case["modes"].values()} == {"bitwise"}, checked.stdout
    assert checked.agreement("lean") == "bitwise"
    assert [finding["code"] for finding in checked.findings() if finding["severity"] != "note"] == []
    assert checked.case["steps_compared"] == STEPS
