"""The backward pass of adaptive, fractional and 3-d pooling. Each result has the native op's memory format."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch

from . import axis_weights, windows


def adaptive_backward(
    dims: int, grad: torch.Tensor, image: torch.Tensor, winners: torch.Tensor | None = None
) -> torch.Tensor:
    axes = ((axis_weights.adaptive, (winners is None,)),) * dims
    return windows.backward(grad, tuple(image.shape), axes, dims == 2 and windows.is_channels_last(image), winners)


def fractional_backward(
    grad: torch.Tensor, image: torch.Tensor, window: list[int], size: list[int], winners: torch.Tensor
) -> torch.Tensor:
    axes = tuple((axis_weights.fractional_max, (length,)) for length in window)
    return windows.backward(grad, tuple(image.shape), axes, False, winners)


def average_3d_backward(
    grad: torch.Tensor,
    volume: torch.Tensor,
    size: list[int],
    stride: list[int],
    padding: list[int],
    ceil_mode: bool,  # shows in the gradient's shape
    count_padding: bool,
    divisor: int | None,
) -> torch.Tensor:
    divisors = [None] if divisor is None else [divisor, 1, 1]
    options = _for_each_axis(size, stride or size, padding, [count_padding], divisors)
    return windows.backward(
        grad, tuple(volume.shape), tuple((axis_weights.sliding_average, one) for one in options), False
    )


def max_3d_backward(
    grad: torch.Tensor,
    volume: torch.Tensor,
    size: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
    winners: torch.Tensor,
) -> torch.Tensor:
    axes = tuple((axis_weights.sliding_max, one) for one in _for_each_axis(size, stride or size, padding, dilation))
    channels_last = volume.dim() == 5 and windows.is_channels_last(volume)
    return windows.backward(grad, tuple(volume.shape), axes, channels_last, winners)


def _for_each_axis(*options: Sequence[object]) -> Iterator[tuple[object, ...]]:
    """Each option has a value for every axis, or one for all three."""
    return zip(*[option if len(option) == 3 else [option[0]] * 3 for option in options], strict=True)
