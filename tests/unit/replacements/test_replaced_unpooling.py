import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from against_native import (
    INTERPRETED,
    check,
    floats,
    laid_out,
    layouts,
    lengths,
    on_both,
    replaced,
    seeded,
    strict,
    with_gradients,
)
from gpu_repro.replacements import install

POOLS = {1: F.max_pool1d, 2: F.max_pool2d, 3: F.max_pool3d}
UNPOOLS = {1: F.max_unpool1d, 2: F.max_unpool2d, 3: F.max_unpool3d}
each_dims = pytest.mark.parametrize("dims", POOLS)


@on_both
@each_dims
@seeded
@given(data=st.data())
def test_unpooling_what_was_pooled_matches_native(device, dims, data):
    torch.manual_seed(0)
    window, stride = data.draw(lengths(dims, 3)), data.draw(lengths(dims, 3))  # overlapping windows repeat an index
    extent = [2 + more for more in data.draw(lengths(dims, 6))]
    lead = data.draw(st.lists(st.integers(1, 3), min_size=1, max_size=2))
    layout = data.draw(layouts if len(lead) == 2 else st.sampled_from(["contiguous", "gaps"]))
    pooled, indices = POOLS[dims](torch.randn(*lead, *extent, device=device), window, stride, return_indices=True)
    unpool = with_gradients(lambda x: UNPOOLS[dims](x, laid_out(indices, layout), window, stride, 0, extent), layout)
    check(unpool, laid_out(pooled.to(data.draw(floats(device))), layout))


@on_both
@each_dims
def test_the_last_value_for_an_index_wins(device, dims):
    torch.manual_seed(0)
    values = torch.randn(2, 3, *[5] * dims)
    values.view(-1)[::7] = math.nan
    indices, expected = torch.randint(4, values.shape), torch.zeros(6, 10**dims)
    for plane, (places, numbers) in enumerate(zip(indices.view(6, -1), values.view(6, -1), strict=True)):
        for place, number in zip(places.tolist(), numbers.tolist(), strict=True):
            expected[plane, place] = number
    with install(), strict():
        ours = UNPOOLS[dims](values.to(device), indices.to(device), 2)
    torch.testing.assert_close(ours.view(6, -1).cpu(), expected, rtol=0, atol=0, equal_nan=True)


@on_both
@each_dims
def test_unpooling_an_empty_batch(device, dims):
    pooled = torch.ones(0, 2, *[3] * dims, device=device)
    check(with_gradients(lambda x: UNPOOLS[dims](x, pooled.long(), 2)), pooled)


@on_both
def test_unpooling_keeps_the_native_layout_and_fills_an_out_tensor(device):
    image = torch.arange(96.0, device=device).view(2, 3, 4, 4).contiguous(memory_format=torch.channels_last)
    pooled, indices = F.max_pool2d(image, 2, return_indices=True)
    native, out = F.max_unpool2d(pooled, indices, 2), image.new_empty(0)
    with replaced(device):
        assert F.max_unpool2d(pooled, indices, 2).stride() == native.stride()
        torch.ops.aten.max_unpool2d.out(pooled, indices, [4, 4], out=out)
    assert torch.equal(out, native)


@pytest.mark.skipif(INTERPRETED, reason="the interpreter skips a kernel's assertions")
@pytest.mark.parametrize("index", [-1, 4])
def test_an_index_outside_the_output_is_an_error(index):
    with replaced("cpu"), pytest.raises(RuntimeError, match="out of bounds"):
        F.max_unpool1d(torch.ones(1, 2, 2), torch.tensor([[[0, index], [0, 1]]]), 2)
