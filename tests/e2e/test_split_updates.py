"""Updates that DeepSpeed and Pyro split into one optimizer call for each parameter group, or each parameter."""

import importlib.util
from dataclasses import replace

import pytest

from gpu_repro.compare.agreement import agreement_of

# With the last update, the weights of the first group come to depend on the process id.
DEEPSPEED = """
import os, sys, torch, deepspeed
deepspeed.comm.torch.build_shm_op = lambda: None  # it would take a minute to compile
torch.manual_seed(0)
net = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Linear(16, 1))
optimizer = torch.optim.AdamW([{"params": layer.parameters()} for layer in net])
zero = {"stage": int(sys.argv[1]), "reduce_bucket_size": 1000, "allgather_bucket_size": 1000}
config = {"train_micro_batch_size_per_gpu": 4, "gradient_accumulation_steps": 2, "zero_optimization": zero}
engine, *_ = deepspeed.initialize(model=net, optimizer=optimizer, config=config)
for batch in range(12):
    if batch == 11:
        optimizer.param_groups[0]["lr"] = os.getpid() * 1e-6
    engine.backward(engine(torch.randn(4, 8)).square().mean())
    engine.step()
"""
# What ZeRO 3 does to an optimizer, for where DeepSpeed is not installed.
STAND_IN = """
class DeepSpeedZeroOptimizer_Stage3:
    def __init__(self, optimizer):
        self.optimizer, self.parts = optimizer, [group["params"] for group in optimizer.param_groups]

    def step(self, overflow):
        for group, part in zip(self.optimizer.param_groups, () if overflow else self.parts):
            group["params"] = part
            self.optimizer.step()
            group["params"] = []
"""
WITH_STAND_IN = """
import torch
from deepspeed.runtime.zero.stage3 import DeepSpeedZeroOptimizer_Stage3
parts = [torch.ones(3, requires_grad=True) for _ in range(3)]
zero = DeepSpeedZeroOptimizer_Stage3(torch.optim.SGD([{"params": [part]} for part in parts], lr=0.1))
for step in range(9):
    sum(part.sum() for part in parts).backward()
    zero.step(overflow=step == 1)
    print("done", step)
"""


def test_the_parts_of_an_update_are_one_step_and_a_skipped_update_is_none(project):
    project.write("deepspeed/__init__.py", "")  # or an installed DeepSpeed would be found first
    project.write("deepspeed/runtime/zero/stage3.py", STAND_IN)
    recording = project.run(WITH_STAND_IN, "script: train.py\nsteps: 4")
    assert (recording.failure, recording.step_count, recording.log_tail.splitlines()[-1]) == (None, 4, "done 3")


# Pyro's order is that of a set. Here it follows the seed of the check, which changes nothing else.
PYRO_STAND_IN = """
import torch
class PyroOptim:
    def __init__(self):
        self.optimizers = {}
    def __call__(self, parameters):
        for parameter in parameters:
            self.optimizers.setdefault(parameter, torch.optim.Adam([parameter])).step()
"""
WITH_PYRO = """
import os, torch
from pyro.optim.optim import PyroOptim
second = os.environ["GPU_REPRO_SEED"] == "2"
store, update = [torch.full((3,), float(n), requires_grad=True) for n in (1, 2, 3)], PyroOptim()
for step in range(4):
    sum(one.square().sum() for one in store).backward()
    if second and step == 3:
        store[0].grad += SHIFT
    update(store[::-1] if second else store)
"""


@pytest.mark.parametrize(("shift", "level", "step"), [("0", "bitwise", None), ("1", "diverged", 4)])
def test_the_order_of_one_optimizer_for_each_parameter_does_not_count(project, shift, level, step):
    project.write("pyro/__init__.py", "")
    project.write("pyro/optim/optim.py", PYRO_STAND_IN)
    project.write("train.py", WITH_PYRO.replace("SHIFT", shift))
    spec = project.spec("script: train.py")
    with project.runner(spec) as run:
        first, second = run(seed=1), run(seed=2)
    agreement = agreement_of(spec, [first, replace(second, run=first.run)])
    assert (first.step_count, agreement.level, agreement.first_step) == (4, level, step)


@pytest.mark.slow
@pytest.mark.skipif(importlib.util.find_spec("deepspeed") is None, reason="needs DeepSpeed")
@pytest.mark.parametrize("stage", [0, 2, 3])
def test_deepspeeds_steps_are_counted_as_it_counts_them_and_every_group_is_compared(project, stage):
    project.write("train.py", DEEPSPEED)
    spec = project.spec(f"command: torchrun --nproc-per-node 2 train.py {stage}\nenv: {{DS_ACCELERATOR: cpu}}")
    with project.runner(spec) as run:
        recordings = [run(), run()]
    assert [(one.failure, one.step_count) for one in recordings] == [(None, 6)] * 2
    agreement = agreement_of(spec, recordings)
    assert (agreement.level, agreement.first_step) == ("diverged", 6), agreement
