import math
import types

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from against_native import INTERPRETED, check, floats, laid_out, layouts, on_both, replaced, seeded, with_gradients
from gpu_repro.replacements import accumulation, groups

shapes = st.lists(st.sampled_from([1, 2, 5, 37]), min_size=1, max_size=3).filter(lambda shape: math.prod(shape) < 400)
counts = st.sampled_from([40, 300])
MANY = 2**15


@pytest.fixture(autouse=True)
def stand_in_for_triton(monkeypatch):
    """These ops have no plain path of their own: without Triton they stay PyTorch's."""

    def reduce_in_triton(values, order, bounds):
        if values.is_cuda or INTERPRETED:
            return groups.reduce_in_triton(values, order, bounds)
        return torch.segment_reduce(values[order].double(), "sum", offsets=bounds)

    monkeypatch.setattr(accumulation, "groups", types.SimpleNamespace(**vars(groups)))
    monkeypatch.setattr(accumulation.groups, "reduce_in_triton", reduce_in_triton)


@pytest.fixture
def at_any_size(monkeypatch):
    monkeypatch.setattr(accumulation, "FEWEST_ENTRIES", 1)
    monkeypatch.setattr(accumulation, "FEWEST_REPEATS", 0)


@on_both
@seeded
@given(data=st.data(), shape=shapes, count=counts, alpha=st.sampled_from([1, -0.5]), layout=layouts)
def test_index_add_matches_native(device, at_any_size, data, shape, count, alpha, layout):
    torch.manual_seed(0)
    dim, dtype = data.draw(st.integers(-len(shape), len(shape) - 1)), data.draw(floats(device))
    index = torch.randint(shape[dim], (count,), device=device).to(data.draw(st.sampled_from([torch.int32, torch.long])))
    target = torch.randn(shape, device=device, dtype=dtype)
    inputs = laid_out(target, layout), laid_out(torch.randn_like(target.index_select(dim, index)), layout)
    check(lambda x, y: x.index_add(dim, index, y, alpha=alpha), *inputs)
    check(lambda x, y: laid_out(x.clone(), layout).index_add_(dim, index, y, alpha=alpha), *inputs)
    check(with_gradients(lambda x: x.index_select(dim, index)), target)


@on_both
@seeded
@given(data=st.data(), shape=shapes, count=counts, expanded=st.booleans(), layout=layouts)
def test_scatter_add_matches_native(device, at_any_size, data, shape, count, expanded, layout):
    torch.manual_seed(0)
    dim, dtype = data.draw(st.integers(0, len(shape) - 1)), data.draw(floats(device))
    extent = [count if axis == dim else data.draw(st.sampled_from([length, 1])) for axis, length in enumerate(shape)]
    distinct = [length if axis == dim or not expanded else 1 for axis, length in enumerate(extent)]
    index = torch.randint(shape[dim], distinct, device=device).expand(extent)
    spare = data.draw(st.integers(0, 1))
    source = torch.randn([length + spare for length in extent], device=device, dtype=dtype)
    target = laid_out(torch.randn(shape, device=device, dtype=dtype), layout)
    check(lambda x, y: x.scatter_add(dim, index, y).contiguous(), target, source)
    check(lambda x, y: laid_out(x.clone(), layout).scatter_add_(dim, index, y), target, source)
    check(with_gradients(lambda x: x.gather(dim, index)), target.contiguous())


@on_both
@seeded
@given(data=st.data(), shape=shapes, count=counts, layout=layouts)
def test_the_gradient_of_indexing_matches_native(device, at_any_size, data, shape, count, layout):
    torch.manual_seed(0)
    first = data.draw(st.integers(0, len(shape) - 1))
    lengths = shape[first : data.draw(st.integers(first + 1, len(shape)))]
    extents = [data.draw(st.sampled_from([(count,), (2, 1), ()])) if n else (count,) for n in range(len(lengths))]
    indices = [torch.randint(-n, n, extent, device=device) for n, extent in zip(lengths, extents, strict=True)]
    table = torch.randn(shape, device=device, dtype=data.draw(floats(device)))
    check(with_gradients(lambda x: x[(*[slice(None)] * first, *indices)], layout), table)


@on_both
@seeded
@given(data=st.data(), count=counts, columns=st.sampled_from([1, 7, 130]), padding=st.sampled_from([None, 0, 6]))
def test_the_gradient_of_an_embedding_matches_native(device, at_any_size, data, count, columns, padding):
    torch.manual_seed(0)
    words = torch.randint(7, data.draw(st.sampled_from([(count,), (count, 3)])), device=device)
    table = torch.randn(9, columns, device=device, dtype=data.draw(floats(device)))
    check(
        with_gradients(lambda w: F.embedding(words, w, padding), spoil=data.draw(st.sampled_from([None, math.inf]))),
        table,
    )


def served_by(device, function, *inputs):
    with replaced(device) as served:
        ours = with_gradients(function)(*inputs)
    torch.testing.assert_close(ours, with_gradients(function)(*inputs), atol=0.02, rtol=1e-3)
    return served


@on_both
def test_only_calls_with_many_repeats_are_served(device):
    torch.manual_seed(0)
    for places, entries, wanted in ((4, MANY, True), (4, 100, False), (MANY, MANY, False)):
        table, index = torch.randn(places, 2, device=device), torch.randint(places, (entries,), device=device)
        lookups = {
            "index_add_": lambda x, at=index: x.index_select(0, at),
            "scatter_add_": lambda x, at=index: x.gather(0, at[:, None].expand(-1, 2)),
            "_index_put_impl_": lambda x, at=index: x[at],
            "embedding_dense_backward": lambda x, at=index: F.embedding(at, x),
        }
        for op, lookup in lookups.items():
            assert served_by(device, lookup, table) == ({f"aten::{op}"} if wanted else set())


@on_both
def test_other_forms_of_indexing_stay_native(device, at_any_size):
    torch.manual_seed(0)
    table, index = torch.randn(3, 4, 5, device=device), torch.randint(3, (50,), device=device)

    def assign(x):
        x = x.clone()
        x[:, index[:1]], x[x > 1] = 2.0, 0
        return x

    for function in (
        assign,
        lambda x: x[index, :, index],
        lambda x: x[x > 0],
        lambda x: x.index_put((index,), x[0], accumulate=True),
        lambda x: F.embedding(index, x[0], scale_grad_by_freq=True),
    ):
        assert served_by(device, function, table) == set()


def test_an_index_out_of_range_is_an_error_and_changes_nothing(at_any_size):
    target, source = torch.ones(3), torch.ones(2)
    with replaced("cpu"):
        for index in map(torch.tensor, ([0, 3], [0, -4], [0, 2**16])):
            for call in (target.index_add_, target.scatter_add_, lambda _, i, x: target.index_put_((i,), x, True)):
                with pytest.raises((IndexError, RuntimeError)):
                    call(0, index, source)
    assert target.tolist() == [1, 1, 1]
