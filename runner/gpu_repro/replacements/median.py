"""Medians along a dimension. The index is the one that a stable sort puts in the middle."""

from __future__ import annotations

import math

import torch

from .groups import INTEGERS
from .launch import FLOATS, INT32_LIMIT, UP_TO_FLOAT32, Kernel, blocks, empty
from .routing import Declined

Pair = tuple[torch.Tensor, torch.Tensor]

KERNEL = Kernel("select_middle")
LONGEST = 4096  # a longer slice does not fit in registers, and is sorted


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
    if values.dtype in UP_TO_FLOAT32 and length <= LONGEST and 0 < (rows := values.numel() // length) < INT32_LIMIT:
        shape = list(values.shape)
        shape[dim] = 1
        if not keepdim:
            del shape[dim]
        results = empty(values, tuple(shape), values.dtype), empty(values, tuple(shape), torch.int64)
        width = max(1 << (length - 1).bit_length(), 16)
        height = blocks(1024, width)
        tensors = (values.movedim(dim, -1).contiguous(), *results)
        if KERNEL(blocks(rows, height), tensors, (rows, length, int(skip_nan)), (height, width)):
            return results
    return _sort_and_pick(values, dim, keepdim, skip_nan)


def _sort_and_pick(values: torch.Tensor, dim: int, keepdim: bool, skip_nan: bool) -> Pair:
    length, nan = values.size(dim), values.isnan()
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
