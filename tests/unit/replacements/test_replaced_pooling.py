import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from against_native import check, floats, laid_out, layouts, lengths, on_both, replaced, seeded, with_gradients

ADAPTIVE = [
    (2, F.adaptive_avg_pool2d),
    (3, F.adaptive_avg_pool3d),
    (2, F.adaptive_max_pool2d),
    (3, F.adaptive_max_pool3d),
]


def check_pool(pool, extent, device, data):
    torch.manual_seed(0)
    lead = data.draw(st.lists(st.integers(1, 3), min_size=1, max_size=2))  # with or without a batch
    layout = data.draw(layouts if len(lead) == 2 else st.sampled_from(["contiguous", "gaps"]))
    image = torch.randn(*lead, *extent, device=device, dtype=data.draw(floats(device)))
    check(with_gradients(pool, layout), laid_out(image, layout))


@on_both
@pytest.mark.parametrize(("dims", "pool"), ADAPTIVE)
@seeded
@given(data=st.data())
def test_adaptive_pooling_matches_native(device, dims, pool, data):
    size = data.draw(lengths(dims).filter(lambda size: max(size) > 1))  # a single output is a plain mean
    check_pool(lambda x: pool(x, size), data.draw(lengths(dims, 13)), device, data)


def windows(data):
    size = data.draw(lengths(3, 4))
    padding = [data.draw(st.integers(0, length // 2)) for length in size]
    stride = data.draw(st.none() | lengths(3, 3))
    return {"kernel_size": size, "stride": stride, "padding": padding, "ceil_mode": data.draw(st.booleans())}


@on_both
@seeded
@given(data=st.data(), count_padding=st.booleans(), divisor=st.sampled_from([None, None, 5]))
def test_average_pooling_in_3d_matches_native(device, data, count_padding, divisor):
    options = windows(data) | {"count_include_pad": count_padding, "divisor_override": divisor}
    check_pool(lambda x: F.avg_pool3d(x, **options), [3 + more for more in data.draw(lengths(3, 6))], device, data)


@on_both
@seeded
@given(data=st.data(), dilation=lengths(3, 2))
def test_max_pooling_in_3d_matches_native(device, data, dilation):
    options = windows(data) | {"dilation": dilation}
    check_pool(lambda x: F.max_pool3d(x, **options), [6 + more for more in data.draw(lengths(3, 4))], device, data)


def fractional_pool(image, window, size):
    dims = len(size)
    samples = torch.rand(*[1, *image.shape[:-dims]][-2:], dims, generator=torch.Generator().manual_seed(2))
    pool = F.fractional_max_pool2d if dims == 2 else F.fractional_max_pool3d
    return pool(image, window, size, _random_samples=((samples * 8).floor() / 8).to(image))  # exact in every type


@on_both
@pytest.mark.parametrize("dims", [2, 3])
@seeded
@given(data=st.data())
def test_fractional_pooling_matches_native(device, dims, data):
    window, size, spare = data.draw(lengths(dims, 4)), data.draw(lengths(dims, 5)), data.draw(lengths(dims, 4))
    extent = [sum(parts) for parts in zip(window, size, spare, strict=True)]
    check_pool(lambda x: fractional_pool(x, window, size), extent, device, data)


@on_both
@pytest.mark.parametrize("size", [(1, 90), (7, 33), (98, 2)])
def test_fractional_pooling_finds_its_windows_wherever_chance_has_put_them(device, size):
    torch.manual_seed(0)
    image, samples = torch.randn(4, 8, 100, 100, device=device), torch.rand(4, 8, 2, device=device)
    samples[0, :2] = torch.tensor([[0.0], [1 - 2**-24]])
    run = with_gradients(lambda x: F.fractional_max_pool2d(x, (3, 2), size, _random_samples=samples))
    native = run(image)
    with replaced(device):
        torch.testing.assert_close(run(image), native)


POOLS = {
    "adaptive-average": lambda x: F.adaptive_avg_pool3d(x, 4),
    "adaptive-max": lambda x: F.adaptive_max_pool3d(x, 4),
    "average": lambda x: F.avg_pool3d(x, 3, 1),
    "max": lambda x: F.max_pool3d(x, 3, 1),
    "fractional": lambda x: fractional_pool(x, 3, (4, 4, 4)),
}


@on_both
@pytest.mark.parametrize("pool", POOLS.values(), ids=POOLS)
def test_pooling_non_finite_values_and_empty_batches(device, pool):
    torch.manual_seed(0)
    volume = torch.randn(1, 2, 7, 7, 7, device=device)
    volume[0, 0, 3, 3, 3], volume[0, 1, :4] = math.nan, -math.inf
    check(with_gradients(pool, spoil=math.inf), volume)
    check(with_gradients(pool), volume[:0])
