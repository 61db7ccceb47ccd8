"""Medians along a dimension. The index is the one that a stable sort puts in the middle."""

from __future__ import annotations

import math

import torch

from .groups import INTEGERS
from .launch import FLOATS
from .routing import Declined

Pair = tuple[torch.Tensor, torch.Tensor]


def median(values: torch.Tensor, dim: int, keepdim: bool = False) -> Pair:
    """A slice that holds a NaN gives the first of them."""
    return _select(values, dim, keepdim, skip_nan=False)


def nanmedian(values: torch.Tensor, dim: int, keepdim: bool = False) -> Pair:
    return _select(values, dim, keepdim, skip_nan=True)


def _select(values: torch.Tensor, dim: int, keepdim: bool, skip_nan: bool) -> Pair:
    if values.dtype not in FLOATS and values.dtype not in INTEGERS:
        raise Declined
    if not values.dim():
        return _select(values[None], dim, False, skip_nan)
    length = values.size(dim)
    if not length:
        raise IndexError(f"median(): Expected reduction dim {dim} to have non-zero size.")
    nan = values.isnan()
    # A radix sort would put a NaN with its sign bit set first.
    ordered = values.masked_fill(nan, math.nan) if values.is_floating_point() else values
    order = ordered.argsort(dim=dim, stable=True)
    if skip_nan:
        indices = order.gather(dim, (length - 1 - nan.sum(dim, keepdim=True)).clamp_(min=0) // 2)
    else:
        any_nan, first_nan = nan.max(dim, keepdim=True)
        indices = torch.where(any_nan, first_nan, order.narrow(dim, (length - 1) // 2, 1))
    middle, indices = values.gather(dim, indices), indices.contiguous()
    return (middle, indices) if keepdim else (middle.squeeze(dim), indices.squeeze(dim))
