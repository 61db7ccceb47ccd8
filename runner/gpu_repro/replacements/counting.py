"""Histograms: `bincount` with weights, and `histc`."""

from __future__ import annotations

import math

import torch

from . import groups
from .routing import Declined


def _extremes(values: torch.Tensor) -> list[float]:
    low_and_high: list[float] = torch.stack(values.aminmax()).tolist()
    return low_and_high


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
    order, bounds = groups.sort(bins, max(int(highest) + 1, minlength))
    weights = weights if weights.dtype == torch.float32 else weights.double()
    return groups.reduce(weights[:, None], order, bounds).view(-1)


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
    # The native op's arithmetic, in its order and precision, so that a value on an edge lands in the same bin.
    # The divisor is a tensor because CUDA divides by a number through its reciprocal.
    width = values.new_full((), high).sub_(low)
    places = (values - low).mul_(bins).div_(width, rounding_mode="trunc" if whole else None).long().clamp_(max=bins - 1)
    places = torch.where((values >= low) & (values <= high), places, bins)
    return groups.sort(places, bins)[1].diff().to(dtype)
