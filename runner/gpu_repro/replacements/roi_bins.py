"""Where the bins of each box sample the image, for torchvision's ops that average over a bin.

A box's edges are worked out in its own type and in the forward op's order, since they are then rounded to pixels or
to a number of samples. A last bit that differed would give the gradient of another bin.
"""

from __future__ import annotations

import torch

from .launch import accumulator


def fractional(
    boxes: torch.Tensor, scale: float, bins: tuple[int, int], sampling_ratio: int, aligned: bool = True
) -> torch.Tensor:
    """The table for bins that keep their fractions. Without a `sampling_ratio`, they sample about once per pixel.

    An `aligned` box is shifted by half a pixel. Any other is widened to at least one pixel.
    """
    corners = _corners(boxes, scale)
    low, high = (corners - 0.5 if aligned else corners).unbind(1)
    size = _bin_size(high - low if aligned else (high - low).clamp(min=1), bins)
    count = torch.full_like(size, sampling_ratio) if sampling_ratio > 0 else size.ceil()
    return _table(_numbers(max(bins), boxes) * size + low, size, count)


def rounded(boxes: torch.Tensor, scale: float, bins: tuple[int, int], extent: tuple[int, int]) -> torch.Tensor:
    """The table for bins that are widened to whole pixels and cut to the image. They sample each pixel's centre."""
    corners = _corners(boxes, scale).float().double()  # torchvision rounds in float32, and a half away from zero
    low, high = corners.add(corners.sign(), alpha=0.5).trunc().unbind(1)
    size = _bin_size((high - low).clamp(min=1).to(boxes.dtype), bins)
    edges = _numbers(max(bins) + 1, boxes) * size
    spans = torch.stack([edges[..., :-1].floor(), edges[..., 1:].ceil()]) + low
    for axis, length in enumerate(reversed(extent)):
        spans[:, :, axis].clamp_(0, length)
    start, end = spans.to(accumulator(boxes.dtype))
    count = end - start
    return _table(start - 0.5, count, count)


def _table(start: torch.Tensor, size: torch.Tensor, count: torch.Tensor) -> torch.Tensor:
    """Indexed by box, axis (x, then y) and bin. Sample `i` of `count` is at `start + (i + 0.5) * size / count`."""
    return torch.stack(torch.broadcast_tensors(start, size, count), -1).to(accumulator(start.dtype))


def _corners(boxes: torch.Tensor, scale: float) -> torch.Tensor:
    """Indexed by box, corner and axis, with a last dimension of 1 for the bins."""
    return (boxes[:, 1:] * torch.tensor(scale, dtype=boxes.dtype, device="cpu").item()).reshape(-1, 2, 2, 1)


def _bin_size(lengths: torch.Tensor, bins: tuple[int, int]) -> torch.Tensor:
    # CUDA divides by a Python number through its reciprocal, which can make 21 / 7 more than 3.
    divisors = lengths.new_full((2, 1), bins[1])
    if bins[0] != bins[1]:
        divisors[1].fill_(bins[0])
    return lengths / divisors


def _numbers(count: int, like: torch.Tensor) -> torch.Tensor:
    return torch.arange(count, dtype=like.dtype, device=like.device)
