"""Which GPUs a run gets, and by which names. NVML is faked."""

import pytest

from fake_nvml import Card
from gpu_repro.errors import UserError
from gpu_repro.execute.backends.container.launcher import device_requests
from gpu_repro.gpu.devices import cuda_numbers
from gpu_repro.gpu.selection import choose_gpus

TWO_RANKS = "command: torchrun --nproc-per-node 2 train.py"


def test_the_engine_is_asked_by_uuid_and_a_local_run_gets_numbers(project, nvml, monkeypatch):
    nvml([Card()] * 3)
    spec = project.spec("command: x")
    assert device_requests(choose_gpus(spec, None))[0].device_ids == ["GPU-0"]
    assert (choose_gpus(spec, "2"), choose_gpus(spec, "MIG-1")) == (("GPU-2",), ("MIG-1",))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,0")
    assert choose_gpus(spec, None) == ("GPU-1",)
    assert cuda_numbers(["GPU-2", "MIG-1"]) == ["2", "MIG-1"]


def test_a_number_that_no_gpu_has_is_refused(project, nvml):
    nvml([Card()])
    with pytest.raises(UserError, match=r"(?s)names GPU 3.*0 \(NVIDIA H100\)"):
        choose_gpus(project.spec("command: x"), "3")


@pytest.mark.parametrize(
    ("spec", "count"),
    [
        (TWO_RANKS, 2),
        (TWO_RANKS + "\ngpus_per_run: 1", 1),
        ("command: python -m torch.distributed.run --standalone --nproc_per_node=3 train.py", 3),
        ("command: accelerate launch --multi_gpu --num_processes 4 train.py", 4),
        ("command: deepspeed --num_gpus=2 train.py", 2),
        ("command: cd src && torchrun --nproc-per-node 2 train.py --seed {seed} | tee log", 2),
        ("command: torchrun --nproc-per-node {n} train.py\nmatrix: {n: [1, 3]}", 3),
        ("command: torchrun --nproc-per-node gpu train.py", 1),
        ("command: accelerate launch train.py --num_processes 4", 1),
        ("command: python prepare.py --num_processes 4", 1),
    ],
)
def test_a_run_gets_a_gpu_for_each_rank_unless_the_spec_says_how_many(project, nvml, spec, count):
    nvml([Card()] * 8)
    assert len(choose_gpus(project.spec(spec), None)) == count


def test_ranks_make_do_with_the_gpus_that_there_are(project, nvml):
    nvml([Card()])
    spec = project.spec(TWO_RANKS)
    assert choose_gpus(spec, None) == choose_gpus(spec, "0") == ("GPU-0",)
    assert choose_gpus(spec, "a.com/gpu=all") == ("a.com/gpu=0",)
    assert choose_gpus(project.spec(TWO_RANKS + "\ndevice: cpu"), None) == ()
    with pytest.raises(UserError, match="needs 2 GPUs"):
        choose_gpus(project.spec(TWO_RANKS + "\ngpus_per_run: 2"), "0")
