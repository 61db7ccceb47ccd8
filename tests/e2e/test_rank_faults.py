"""Faults between the ranks of one run. One start of two ranks trains all the variants, each as a test of its own."""

from types import SimpleNamespace

import pytest

from gpu_repro.checks.ranks import Ranks
from helpers import Project

SUITE = """
import contextlib, torch
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

torch.distributed.init_process_group("gloo")
RANK = torch.distributed.get_rank()

def train(loader=None, set_epoch=True, call=lambda wrapped, x: wrapped(x), after=lambda *_: None, syncs=2, seed=0):
    torch.manual_seed(0)
    data, model = torch.randn(64, 4), nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 1))
    wrapped = nn.parallel.DistributedDataParallel(model)
    sampler, held_out = DistributedSampler(data, seed=seed), DataLoader(data, 8, sampler=DistributedSampler(data))
    step = 0
    for epoch in range(2):
        if set_epoch:
            sampler.set_epoch(epoch)
        for x in loader(data) if loader else DataLoader(data, 8, sampler=sampler):
            step += 1
            for part in (1, 2):
                with contextlib.nullcontext() if part == syncs else wrapped.no_sync():
                    (call(wrapped, x * part) - 1).square().mean().backward()
            with torch.no_grad():
                for parameter in model.parameters():
                    parameter -= 0.01 * parameter.grad
                after(model, step)
            model.zero_grad()
        with torch.no_grad():
            scores = [model(x) for x in held_out]

def average(model, step):
    for parameter in model.parameters() if step % 3 == 0 else ():
        torch.distributed.all_reduce(parameter.div_(2))

def test_clean(): train()
def test_each_rank_cuts_its_part():
    train(lambda data: DataLoader(data, 16), call=lambda wrapped, x: wrapped(x[RANK::2]))
def test_local_sgd(): train(syncs=0, after=average)
def test_bypass(): train(call=lambda wrapped, x: wrapped.module(x))
def test_unsynced_update(): train(syncs=1)
def test_one_rank_changes_a_weight(): train(after=lambda model, step: RANK == 0 and step == 3 and model[2].bias.zero_())
def test_no_set_epoch(): train(set_epoch=False)
def test_no_distributed_sampler(): train(lambda data: DataLoader(data, 8, shuffle=True))
def test_seeds_differ(): train(seed=RANK)
"""
COMMAND = (
    "command: python -m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=2 "
    "-m pytest -q -p no:cacheprovider -p no:xdist -p no:hypothesispytest test_ranks.py"
)
EXPECTED = {  # a step is a backward pass, and two make an update
    "clean": None,
    "each_rank_cuts_its_part": None,
    "local_sgd": None,
    "bypass": ("replicas-differ", "from step 2", "wrapped.module(x)"),
    "unsynced_update": ("replicas-differ", "from step 2", None),
    "one_rank_changes_a_weight": ("replicas-differ", "from step 6, in DistributedDataParallel.module.2.bias", None),
    "no_set_epoch": ("data-repeats", "every epoch into the same order", "for x in loader(data)"),
    "no_distributed_sampler": ("data-repeats", "the same batch in every step", "for x in loader(data)"),
    "seeds_differ": ("data-repeats", "different seeds", "for x in loader(data)"),
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("ranks") / "project")
    project.write("test_ranks.py", SUITE)
    recording = project.run(None, COMMAND)
    assert recording.ok, recording.log_tail
    return project, recording


@pytest.mark.parametrize("name", EXPECTED)
def test_a_fault_between_ranks_is_named_and_nothing_else_is(trained, name):
    project, recording = trained
    part = recording.tests[f"test_ranks.py::test_{name}"]
    case = SimpleNamespace(spec=recording.request.spec, compared=SimpleNamespace(usable=lambda mode: [part]))
    findings = list(dict.fromkeys(Ranks().run(case).findings))
    if EXPECTED[name] is None:
        assert findings == []
        return
    (finding,), (code, words, line) = findings, EXPECTED[name]
    assert (finding.code, finding.severity) == (code, "warning") and words in finding.message
    assert finding.line == (line and project.line_of(line, "test_ranks.py"))
