import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from against_native import check, floats, laid_out, layouts, on_both, replaced, seeded


@on_both
@seeded
@given(
    data=st.data(),
    count=st.sampled_from([0, 1, 50, 3000]),
    bins=st.integers(1, 200),
    minlength=st.sampled_from([0, 3, 300]),
    index_type=st.sampled_from([torch.uint8, torch.int32, torch.int64]),
)
def test_weighted_bincount_matches_native(device, data, count, bins, minlength, index_type):
    torch.manual_seed(0)
    index = torch.randint(bins, (count,), device=device, dtype=index_type)
    weights = (torch.randn(count, device=device) * 4).to(data.draw(floats(device) | st.just(torch.int64)))
    check(lambda w: torch.bincount(index, w, minlength), laid_out(weights, data.draw(layouts)))


@on_both
def test_each_bin_keeps_its_own_precision_and_non_finite_values(device):
    inf, nan = math.inf, math.nan
    terms = [[1e38, 1e38], [1e-30, 3e-30], [1e-44, 1e-44], [3e38, 3e38], [0, -0.0], [5, -5]]
    terms += [[inf, 1], [-inf, -inf], [inf, -inf], [nan, 1], [nan, inf]]
    weights = torch.tensor(terms)
    index = torch.arange(len(terms), device=device).repeat_interleave(2)
    with replaced(device):
        totals = torch.bincount(index, weights.flatten().to(device))
    torch.testing.assert_close(totals.cpu(), weights.sum(1), rtol=0, atol=0, equal_nan=True)


@on_both
@seeded
@given(
    data=st.data(),
    count=st.sampled_from([0, 1, 50, 3000]),
    bins=st.integers(1, 70),
    limits=st.sampled_from([(0, 0), (2, 2), (-3, 4), (-0.7, 2.1)]),
)
def test_histc_counts_exactly_as_native(device, data, count, bins, limits):
    torch.manual_seed(0)
    values = torch.randn(count, device=device) * 3
    dtypes = [torch.float32, torch.float64]
    if device == "cuda":  # values on the edges of bins, where the CPU's op has arithmetic of its own
        values, dtypes = values.round(decimals=1), [*dtypes, torch.int32, torch.int64]
    values = values.to(data.draw(st.sampled_from(dtypes)))
    if values.is_floating_point() and limits[0] != limits[1]:
        values[:1], values[1:2] = math.nan, math.inf
    native = torch.histc(values, bins, *limits)
    with replaced(device):
        torch.testing.assert_close(torch.histc(values, bins, *limits), native, rtol=0, atol=0)


@on_both
def test_bad_histograms_say_what_is_wrong(device):
    values = torch.tensor([1, math.inf], device=device)
    with replaced(device):
        with pytest.raises(RuntimeError, match="not finite"):
            torch.histc(values)
        with pytest.raises(RuntimeError, match="larger than min"):
            torch.histc(values, 3, 2, 1)
        with pytest.raises(RuntimeError, match="non-negative"):
            torch.bincount(torch.tensor([1, -1], device=device), values)


@on_both
@pytest.mark.parametrize("median", [torch.median, torch.nanmedian])
@seeded
@given(data=st.data(), shape=st.lists(st.sampled_from([1, 2, 5, 40]), max_size=3), keepdim=st.booleans())
def test_median_gives_the_values_and_indices_of_the_native_cpu_op(device, median, data, shape, keepdim):
    torch.manual_seed(0)
    dim = data.draw(st.integers(-1, max(len(shape) - 1, 0)))
    values = (torch.randn(shape) * 2).round().to(data.draw(floats(device) | st.just(torch.int32)))
    if values.is_floating_point():
        for odd in (math.nan, -math.nan, math.inf):
            values[torch.rand(shape) < 0.05] = odd
    expected = median(values.double(), dim, keepdim)
    with replaced(device):
        middle, indices = median(laid_out(values.to(device), data.draw(layouts)), dim, keepdim)
    torch.testing.assert_close(middle.cpu(), expected.values.to(values.dtype), rtol=0, atol=0, equal_nan=True)
    # Natively, a slice with nothing but NaNs may name any of them.
    settled = ~expected.values.isnan() | (median is torch.median)
    assert torch.equal(indices.cpu()[settled], expected.indices[settled])


@on_both
def test_median_of_long_rows_with_ties_and_its_gradient(device):
    values = torch.arange(9000.0, device=device).remainder(3).expand(2, -1).clone().requires_grad_()
    with replaced(device):
        middle, indices = values.median(1)
        middle.sum().backward()
    assert (middle.tolist(), indices.tolist()) == ([1, 1], [4498, 4498])
    assert values.grad.nonzero().tolist() == [[0, 4498], [1, 4498]]
