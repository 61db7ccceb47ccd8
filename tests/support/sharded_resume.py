"""Train under FSDP2 or DDP with a distributed checkpoint: sharded_resume.py OUT VARIANTS [CHECKPOINT]."""

import os
import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard

out, variants, rank = sys.argv[1], sys.argv[2].split("+"), int(os.environ["RANK"])
device = "cuda" if torch.cuda.is_available() else "cpu"
if device == "cuda":  # ranks that name different hosts may share one GPU
    os.environ.update(NCCL_HOSTID=f"host{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    torch.cuda.set_device(0)
dist.init_process_group("cpu:gloo,cuda:nccl" if device == "cuda" else "gloo")
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32)).to(device)
if "ddp" in variants:
    model = nn.parallel.DistributedDataParallel(model)
else:
    for part in (model[0], model[2], model):
        fully_shard(part, mesh=dist.init_device_mesh(device, (dist.get_world_size(),)))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)


def state_at(step):
    weights, moments = get_state_dict(model, optimizer)
    return {"model": weights, "optimizer": moments, "step": step}


done, saving = 0, None
if sys.argv[3:]:
    state = state_at(0)
    dcp.load(state, checkpoint_id=sys.argv[3])
    set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
    done = state["step"]
    if "forget" in variants:
        optimizer.state.clear()
for step in range(done + 1, 11):
    batch = torch.randn(16, 32, generator=torch.Generator().manual_seed(100 * step + rank)).to(device)
    optimizer.zero_grad()
    (model(batch) - batch).square().mean().backward()
    optimizer.step()
    if step == 4 and "async" in variants:
        saving = dcp.async_save(
            state_at(step), checkpoint_id=f"{out}/step-4", process_group=dist.new_group(backend="gloo")
        )
    elif step == 4:
        dcp.save(state_at(step), checkpoint_id=f"{out}/step-4")
    if step == 7 and saving:
        saving.result()
dcp.save({"model": state_at(10)["model"]}, checkpoint_id=f"{out}/final")
dist.destroy_process_group()
