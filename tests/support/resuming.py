"""Scripts for the resume check, and what it found lost. `SCRIPT` can be told to forget each part of its state."""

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
SPEC = "script: train.py\nbudget: 0\nresume: true\n"
SMALL_SPEC = "script: train.py\nargs: '{out}'\nbudget: 0\nresume: {args: '{checkpoint}'}\n"


def losses(checked):
    return {
        finding["state"]: (finding["severity"], "Confirmed" in " ".join(finding["evidence"]))
        for finding in checked.findings("resume-differs")
    }
