import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from against_native import check, laid_out, layouts, lengths, on_both, replaced, seeded, with_gradients
from gpu_repro.replacements import deform_conv

ops = pytest.importorskip("torchvision.ops")

# Offsets start at zero in training, where a point lies on a pixel and its gradient is one-sided.
OFFSETS = {
    "zero": torch.zeros_like,
    "whole": lambda noise: (noise * 2).round(),
    "small": lambda noise: noise,
    "mostly outside": lambda noise: noise * 8,
}


def convolution(layout="contiguous", spoil=None, **options):
    def convolve(image, offset, weight, bias, mask=None):
        return ops.deform_conv2d(image, offset, weight, bias, mask=mask, **options)

    return with_gradients(convolve, layout, spoil)


def example(device, batch=2, channels=4):
    """The image, offsets, weight, bias and mask, for two weight groups and two offset groups."""
    torch.manual_seed(0)
    shapes = [(batch, channels, 5, 6), (batch, 24, 4, 4), (6, channels // 2, 2, 3), (6,), (batch, 12, 4, 4)]
    return [torch.randn(shape, device=device) for shape in shapes]


@on_both
@pytest.mark.parametrize("offsets", OFFSETS.values(), ids=OFFSETS)
@seeded
@given(data=st.data(), window=lengths(2, 3), stride=lengths(2, 3), dilation=lengths(2, 2), masked=st.booleans())
def test_deformable_convolution_matches_native(device, offsets, data, window, stride, dilation, masked):
    torch.manual_seed(0)
    batch, weight_groups, offset_groups, inputs, outputs = data.draw(lengths(5, 3))
    channels, padding = math.lcm(weight_groups, offset_groups) * inputs, [n - 1 for n in data.draw(lengths(2, 3))]
    spans = [(size - 1) * gap for size, gap in zip(window, dilation, strict=True)]
    extent = [span + more for span, more in zip(spans, data.draw(lengths(2, 5)), strict=True)]
    size = [(extent[n] + 2 * padding[n] - spans[n] - 1) // stride[n] + 1 for n in range(2)]
    tensors = [
        torch.randn(batch, channels, *extent),
        offsets(torch.randn(batch, 2 * offset_groups * math.prod(window), *size)),
        torch.randn(weight_groups * outputs, channels // weight_groups, *window),
        torch.randn(weight_groups * outputs),
        *[torch.randn(batch, offset_groups * math.prod(window), *size)] * masked,
    ]
    dtype = data.draw(st.sampled_from([torch.float32, torch.float64, *[torch.float16] * (device == "cuda")]))
    layout = data.draw(layouts)
    run = convolution(layout, stride=stride, padding=padding, dilation=dilation)
    check(run, *[laid_out(tensor.to(device, dtype), layout) for tensor in tensors])


@on_both
@pytest.mark.parametrize("scratch", [1, 8000])  # one sample at a time, and two
def test_a_large_batch_goes_in_parts(device, scratch, monkeypatch):
    monkeypatch.setattr(deform_conv, "MOST_SCRATCH", scratch)
    check(convolution(), *example(device, batch=5))


@on_both
@pytest.mark.parametrize(("batch", "channels"), [(0, 4), (1, 24), (1, 140)])
def test_an_empty_batch_and_wide_groups(device, batch, channels):
    check(convolution(), *example(device, batch, channels))


@on_both
@pytest.mark.parametrize(  # a NaN among the offsets crashes the native forward pass on the CPU
    ("place", "value"), [*itertools.product(["gradient", "image"], [math.inf, math.nan]), ("offset", math.inf)]
)
def test_a_non_finite_value_spreads_no_further_than_natively(device, value, place):
    tensors = example(device)
    if place != "gradient":
        tensors[place == "offset"][0, 1, 2, 2] = value
    run = convolution(spoil=value if place == "gradient" else None)
    native = run(*(tensor.cpu() for tensor in tensors))[1:]  # on CUDA, an infinite offset makes it read out of bounds
    with replaced(device):
        ours = [gradient.cpu() for gradient in run(*tensors)[1:]]
    assert not all(mine.isfinite().all() for mine in ours)
    for mine, theirs in zip(ours, native, strict=True):
        torch.testing.assert_close(mine[theirs.isfinite()], theirs[theirs.isfinite()], rtol=1e-4, atol=1e-4)


@on_both
def test_a_backward_pass_under_autocast_keeps_its_precision(device):
    native = convolution()(*example(device))[1:]
    with torch.autocast(device, torch.bfloat16), replaced(device) as served:
        torch.testing.assert_close(convolution()(*example(device))[1:], native, rtol=1e-4, atol=1e-4)
    assert served == {"torchvision::_deform_conv2d_backward"}
