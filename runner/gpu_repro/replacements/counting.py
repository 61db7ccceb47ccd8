"""Histograms: `bincount` with weights, and `histc`."""

from __future__ import annotations

import math

import torch

from . import groups, sums
from .launch import INT32_LIMIT, Kernel, blocks, empty
from .routing import Declined

KERNEL = Kernel("count_bins")
BLOCK = 1024


def _extremes(values: torch.Tensor) -> tuple[float, float]:
    low, high = values.aminmax()
    return low.item(), high.item()


def bincount(bins: torch.Tensor, weights: torch.Tensor | None = None, minlength: int = 0) -> torch.Tensor:
    if weights is None:
        raise Declined  # counts are exact in any order
    if weights.shape != bins.shape or weights.device != bins.device:
        raise RuntimeError("bincount: the weights must be 1-d, with the length and the device of the input")
    if bins.dim() != 1 or not bins.numel() or bins.dtype not in groups.INTEGERS or minlength < 0:
        return torch.bincount(bins, minlength=minlength)  # the same error, or the same zeros
    lowest, highest = _extremes(bins)
    if lowest < 0:
        raise RuntimeError("bincount only supports 1-d non-negative integral inputs.")
    length = max(int(highest) + 1, minlength)
    if weights.dtype == torch.float32:
        return sums.add_up(weights.unsqueeze(1), bins.unsqueeze(1), length).view(-1)
    return groups.reduce(weights.double().unsqueeze(1), *groups.sort(bins, length)).view(-1)


def histc(values: torch.Tensor, bins: int = 100, low: float = 0, high: float = 0) -> torch.Tensor:
    if values.dtype not in (torch.float32, torch.float64, *groups.INTEGERS):
        raise Declined
    if bins <= 0:
        raise RuntimeError("bins must be > 0")
    dtype, whole = values.dtype, not values.is_floating_point()
    values = values.reshape(-1).long() if whole else values.reshape(-1)
    if whole:
        low, high = int(low), int(high)
    if low == high and values.numel():
        low, high = _extremes(values)
    if low == high:
        low, high = low - 1, high + 1
    if not (math.isfinite(low) and math.isfinite(high)):
        raise RuntimeError(f"range of [{low}, {high}] is not finite")
    if low > high:
        raise RuntimeError("max must be larger than min")
    # Both paths keep the order and precision of the native arithmetic, so a value on an edge lands in the same bin.
    if dtype == torch.float32 and 0 < values.numel() < INT32_LIMIT:
        copies = min(blocks(2**16, bins), 64)
        counts = empty(values, (copies, bins), torch.int64, (bins, 1)).zero_()
        numbers = (values.numel(), bins, copies, float(low), float(high))
        if KERNEL(blocks(values.numel(), BLOCK), (values.contiguous(), counts), numbers, (BLOCK,)):
            return counts.sum(0).to(dtype)
    # The divisor is a tensor because CUDA divides by a number through its reciprocal.
    width = values.new_full((), high).sub_(low)
    places = (values - low).mul_(bins).div_(width, rounding_mode="trunc" if whole else None).long().clamp_(max=bins - 1)
    places = torch.where((values >= low) & (values <= high), places, bins)
    return groups.sort(places, bins)[1].diff().to(dtype)
