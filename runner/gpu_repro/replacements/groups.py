"""Reduce rows that share a key, in an order that depends only on the input: sort by key, then walk each group."""

from __future__ import annotations

import math

import torch

from .launch import FLOATS, INT32_LIMIT, Kernel, accumulator, blocks, empty
from .routing import Declined

KERNEL = Kernel("reduce_groups")
REDUCTIONS = {"sum": 0, "prod": 1, "max": 2, "min": 3}  # as numbered in the kernel
INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
# The tile that a program works on, as (height, width), by the number of columns. Larger ones run out of registers.
TILES = ((1, (256, 1)), (8, (32, 8)), (127, (8, 32)), (math.inf, (4, 128)))
SHORT = 32  # groups up to this length are walked side by side; a longer one gets a whole program
CHUNK = 256  # a first launch reduces each such run of entries that lies in one group, so a huge group is shared out


def sort(keys: torch.Tensor, groups: int, *, check: bool = False) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns `order` and `bounds`: group g is `order[bounds[g] : bounds[g + 1]]`, in its original order.

    A key equal to `groups` belongs to no group, unless `check` makes it an index error like any other stray key.
    """
    names = torch.arange(groups + 1, dtype=key_type(groups), device=keys.device)
    keys, order = (names[:-1].index_select(0, keys) if check else keys.to(names.dtype)).sort(stable=True)
    return order, torch.searchsorted(keys, names)


def key_type(groups: int) -> torch.dtype:
    """The narrowest that will do, since a radix sort takes a pass for each byte of the key."""
    return torch.int16 if groups < 2**15 - 1 else torch.int32 if groups < INT32_LIMIT else torch.int64


def reduce(
    values: torch.Tensor,
    rows: torch.Tensor,
    bounds: torch.Tensor,
    reduction: str = "sum",
    weights: torch.Tensor | None = None,
    taps: int = 0,
) -> torch.Tensor:
    """Row g of the result reduces `values[rows[n]] * weights[n]` over `bounds[g] <= n < bounds[g + 1]`.

    With `taps`, each row has that many weights and `rows` numbers those: `values[rows[n] // taps] * weights[rows[n]]`.
    The result is of the type that it was worked out in. An empty group gives the reduction's neutral value.
    """
    if (result := reduce_in_triton(values, rows, bounds, reduction, weights, taps)) is not None:
        return result
    if taps and weights is not None:
        rows, weights = rows // taps, weights[rows]
    dtype = _result_type(values, reduction)
    wide = torch.float64 if dtype == torch.float32 else dtype  # adding one term after another loses more digits
    return _plain(values.to(wide), rows, bounds, reduction, weights).to(dtype)


def reduce_in_triton(
    values: torch.Tensor,
    rows: torch.Tensor,
    bounds: torch.Tensor,
    reduction: str = "sum",
    weights: torch.Tensor | None = None,
    taps: int = 0,
) -> torch.Tensor | None:
    """The same, or None where the kernel cannot run."""
    groups, columns, dtype = bounds.shape[0] - 1, values.shape[1], _result_type(values, reduction)
    if not (groups and columns and (values.dtype in FLOATS or values.dtype in INTEGERS)):
        return None
    height, width = next(tile for most, tile in TILES if columns <= most)
    strips, chunks = blocks(columns, width), rows.shape[0] // CHUNK
    span, short = (height, SHORT) if rows.shape[0] < groups * SHORT // 2 else (1, 0)
    result = empty(values, (groups, columns), dtype, (columns, 1))
    partials = empty(values, (chunks, columns), dtype, (columns, 1)) if chunks else result
    factors = result if weights is None else weights.contiguous()
    tensors = (values.contiguous(), rows.contiguous(), factors, bounds.contiguous(), partials, result)
    numbers = (groups, columns, span, short)
    constants = (REDUCTIONS[reduction], weights is not None, taps, height, width, CHUNK)
    prepared = not chunks or KERNEL(chunks * strips, tensors, numbers, (True, *constants))
    started = prepared and KERNEL(blocks(groups, span) * strips, tensors, numbers, (False, *constants))
    return result if started else None


def _result_type(values: torch.Tensor, reduction: str) -> torch.dtype:
    """Unlike a sum, a product gains no accuracy from being split up, so it is worked out in float64."""
    dtype = accumulator(values.dtype)
    return torch.float64 if reduction == "prod" and dtype == torch.float32 else dtype


def _plain(
    values: torch.Tensor, rows: torch.Tensor, bounds: torch.Tensor, reduction: str, weights: torch.Tensor | None
) -> torch.Tensor:
    lengths = bounds.diff()
    owners = torch.repeat_interleave(lengths)
    total = values.new_zeros(len(lengths), values.shape[1])
    if not total.numel():
        return total
    terms = values.index_select(0, rows[: len(owners)])
    if weights is not None:
        terms = terms * weights[: len(owners), None]
    if reduction == "sum":
        return total.index_add_(0, owners, terms)  # deterministic in strict mode, the only one that we run in
    if reduction != "prod":
        low, high = (-math.inf, math.inf) if values.is_floating_point() else (-(2**63), 2**63 - 1)
        total.fill_(low if reduction == "max" else high)
        return total.scatter_reduce_(0, owners[:, None].expand_as(terms), terms, "a" + reduction)
    if not values.is_floating_point():
        raise Declined
    return torch.segment_reduce(terms, "prod", lengths=lengths, unsafe=True)
