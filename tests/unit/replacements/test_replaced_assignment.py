import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from against_native import laid_out, layouts, on_both, replaced, same_bits, seeded, strict, with_triton

dtypes = st.sampled_from([torch.float32, torch.float16, torch.float64, torch.int64, torch.uint8])


def assigned(target, index, source):
    target = target.clone()
    target[index] = source
    return target


@with_triton
@seeded
@given(
    count=st.sampled_from([1, 7, 40]),
    places=st.sampled_from([1, 5, 3000]),
    row=st.sampled_from([(), (3,), (2, 600)]),
    dtype=dtypes,
    layout=layouts,
)
def test_rows_get_the_bits_of_strict_pytorch(device, count, places, row, dtype, layout):
    torch.manual_seed(0)
    target, source = (torch.rand(n, *row, device=device).mul(100).to(dtype) for n in (places, count))
    index, source = laid_out(torch.randint(-places, places, (count,), device=device), layout), laid_out(source, layout)
    with strict():
        expected = assigned(target, index, source)
    with replaced(device) as served:
        assert same_bits([assigned(target, index, source)], [expected])
    assert served == {"aten::_index_put_impl_"} or count == 1  # Python's indexing drops a first axis of one


@with_triton
def test_the_last_value_wins_from_beyond_the_first_block(device):
    index = torch.arange(1100, device=device) % 1090
    with replaced(device) as served:
        result = assigned(torch.zeros(1090, device=device), index, torch.arange(1100.0, device=device))
    assert served and result.tolist() == [*range(1090, 1100), *range(10, 1090)]


@on_both
def test_a_number_is_filled_in_and_gradients_pass(device):
    weights, index = torch.ones(4, 2, device=device, requires_grad=True), torch.tensor([-1, 1, 1], device=device)
    with replaced(device) as served:
        result = assigned(weights, index, 5)
        result.sum().backward()
    assert served and (result[:, 0].tolist(), weights.grad[:, 0].tolist()) == ([1, 5, 1, 5], [1, 0, 1, 0])


@on_both
def test_other_assignments_stay_native(device):
    target, index = torch.zeros(4, 3, device=device), torch.tensor([0, 2], device=device)
    with replaced(device) as served:
        target[index] = torch.ones(3, device=device)
        target[index, index] = 2
        target[target[:, 0] > 1] = torch.ones(1, 3, device=device)
        target.T[index] = torch.ones(2, 4, device=device)
        with pytest.raises(RuntimeError, match="memory location"):
            target[index] = target[:2]
    assert not served


@pytest.mark.gpu
def test_an_index_out_of_range_is_an_error():
    """In a process of its own, since the error ends the use of CUDA."""
    script = """
import torch, gpu_repro.replacements
torch._C._set_deterministic_algorithms(True), gpu_repro.replacements.install()
target = torch.zeros(3, device="cuda")
target[torch.tensor([0, 3], device="cuda")] = torch.ones(2, device="cuda")
print(target)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.returncode and "index_put_: an index is out of bounds" in run.stderr + run.stdout
