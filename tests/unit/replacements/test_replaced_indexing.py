import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given
from hypothesis import strategies as st

from against_native import INTERPRETED, check, floats, laid_out, layouts, on_both, replaced, seeded, with_gradients

pytestmark = pytest.mark.filterwarnings("ignore:index_reduce")
shapes = st.lists(st.sampled_from([1, 2, 5, 37]), min_size=1, max_size=3).filter(lambda shape: math.prod(shape) < 400)
counts = st.sampled_from([0, 1, 7, 150])
each_reduction = pytest.mark.parametrize("reduction", ["mean", "prod", "amax", "amin"])


def near_one(shape, device, dtype):
    """Values whose product stays in range."""
    if not dtype.is_floating_point:
        return torch.randint(2, shape, device=device, dtype=dtype) * 3 - 1
    return (1 + torch.randn(shape, device=device) / 16).to(dtype)


@on_both
@each_reduction
@seeded
@given(data=st.data(), shape=shapes, count=counts, include_self=st.booleans(), layout=layouts)
def test_index_reduce_matches_native(device, reduction, data, shape, count, include_self, layout):
    torch.manual_seed(0)
    dim = data.draw(st.integers(-len(shape), len(shape) - 1))
    dtype = data.draw(floats(device) | st.just(torch.int32))
    assume(dtype.is_floating_point or reduction != "prod" or device == "cuda" or INTERPRETED)  # it has no plain path
    index = torch.randint(shape[dim], (count,), device=device)
    target = near_one(shape, device, dtype)
    source = near_one(target.index_select(dim, index).shape, device, dtype)

    def reduce(target, source):
        return target.index_reduce(dim, index, source, reduction, include_self=include_self)

    # A product's gradient divides by it, which magnifies its error in 16 bits by chance.
    differentiate = dtype in (torch.float32, torch.float64)
    check(with_gradients(reduce) if differentiate else reduce, laid_out(target, layout), laid_out(source, layout))


@on_both
@each_reduction
def test_long_groups_among_short_ones_with_non_finite_values(device, reduction):
    torch.manual_seed(0)
    index = torch.cat(
        [torch.randint(700, (900,)), torch.tensor([3, 650, 650, 699]).repeat(700 if device == "cpu" else 9000)]
    ).to(device)
    for columns in (1, 3, 40, 130):
        source = 1 + torch.randn(len(index), columns, device=device) / 100
        source[0, 0], source[1, 0], source[-400, -1] = math.inf, math.nan, math.nan
        check(lambda x, y: x.index_reduce(0, index, y, reduction), torch.ones(700, columns, device=device), source)


@on_both
@seeded
@given(data=st.data(), shape=shapes, count=counts.filter(bool), include_self=st.booleans(), expanded=st.booleans())
def test_scatter_product_matches_native(device, data, shape, count, include_self, expanded):
    torch.manual_seed(0)
    dim, dtype = data.draw(st.integers(0, len(shape) - 1)), data.draw(floats(device))
    extent = [count if axis == dim else data.draw(st.sampled_from([length, 1])) for axis, length in enumerate(shape)]
    distinct = [length if axis == dim or not expanded else 1 for axis, length in enumerate(extent)]
    index = torch.randint(shape[dim], distinct, device=device).expand(extent)
    spare = data.draw(st.integers(0, 1))
    source = near_one([length + spare for length in extent], device, dtype)

    def reduce(target, source):
        return target.scatter_reduce(dim, index, source, "prod", include_self=include_self)

    differentiate = not spare and dtype in (torch.float32, torch.float64)
    check(with_gradients(reduce) if differentiate else reduce, near_one(shape, device, dtype), source)


@on_both
def test_in_place_and_out_forms_write_where_they_should(device):
    index, source = torch.tensor([0, 0, 2], device=device), torch.tensor([2.0, 3.0, 5.0], device=device)
    table = torch.ones(3, 2, device=device)
    out = torch.empty(0, device=device)
    with replaced(device):
        table[:, 0].index_reduce_(0, index, source, "mean")
        table[:, 1].scatter_reduce_(0, index, source, "prod")
        torch.index_reduce(source, 0, index, source, "amax", out=out)
        scalar = source[0].index_reduce(0, index[:1], source[1], "prod")
    assert (table.tolist(), out.tolist(), scalar.tolist()) == ([[2, 6], [1, 1], [3, 5]], [3, 3, 5], 6)


def test_bad_arguments_are_errors():
    target, source = torch.ones(3), torch.ones(2)
    with replaced("cpu"):
        for index in ([0, 3], [-1, 0], [0], [0, 2**16]):
            with pytest.raises((IndexError, RuntimeError)):
                target.index_reduce_(0, torch.tensor(index), source * 2, "prod")
        with pytest.raises(IndexError):
            target.put_(torch.tensor([0]), source)
        with pytest.raises(RuntimeError, match="same"):
            target.put_(torch.tensor([0, 1]), source.double())
    assert target.tolist() == [1, 1, 1]


@on_both
@seeded
@given(data=st.data(), shape=shapes, count=counts, layout=layouts)
def test_put_adds_up_or_keeps_the_last_value(device, data, shape, count, layout):
    torch.manual_seed(0)
    target = torch.randn(shape, device=device, dtype=data.draw(floats(device)))
    index = torch.randint(-target.numel(), target.numel(), (count,), device=device)
    source = torch.randn(count, 1, device=device, dtype=target.dtype)
    check(with_gradients(lambda x, y: laid_out(x.clone(), layout).put_(index, y, accumulate=True)), target, source)

    expected = target.flatten().tolist()
    for place, [value] in zip(index.tolist(), source.tolist(), strict=True):
        expected[place] = value
    with replaced(device):
        assert laid_out(target, layout).put_(index, source).flatten().tolist() == expected


@on_both
@seeded
@given(
    data=st.data(),
    bags=st.lists(st.integers(0, 6), min_size=1, max_size=30).filter(any),
    columns=st.integers(1, 40),
    padding=st.sampled_from([None, 0, 6]),
    index_type=st.sampled_from([torch.int32, torch.int64]),
)
def test_embedding_bag_max_matches_native(device, data, bags, columns, padding, index_type):
    torch.manual_seed(0)
    if device == "cpu":  # its forward pass does not mark empty bags as CUDA's does
        bags, padding = [size for size in bags if size], None
    words = torch.randint(7, (sum(bags),), device=device, dtype=index_type)
    offsets = torch.tensor([0, *bags[:-1]], device=device).cumsum(0).to(index_type)
    dtype = data.draw(floats(device).filter(lambda dtype: dtype != torch.bfloat16))  # no native backward pass
    table = torch.randn(7, columns, device=device, dtype=dtype)
    check(with_gradients(lambda w: F.embedding_bag(words, w, offsets, mode="max", padding_idx=padding)), table)
