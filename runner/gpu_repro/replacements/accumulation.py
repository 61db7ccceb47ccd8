"""Add many values to few places: `index_add`, `scatter_add`, and the backward passes of indexing and embedding.

Strict PyTorch is deterministic here, but one thread walks through all the values of a place. We share them out. Calls
that would gain nothing are declined by their shapes alone, so the choice never varies and never waits for the GPU.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from . import assignment, groups
from .indexing import require_alike, scatter_as_rows
from .launch import FLOATS
from .routing import Declined

FEWEST_ENTRIES = 4096
FEWEST_REPEATS = 512  # entries for each place, on average. On an H200 the two ways take equally long at about 300.


def index_add_(
    target: torch.Tensor, dim: int, index: torch.Tensor, source: torch.Tensor, *, alpha: float = 1
) -> torch.Tensor:
    return target.add_(_index_sums(target, dim, index, source, alpha), alpha=alpha)


def index_add(
    target: torch.Tensor, dim: int, index: torch.Tensor, source: torch.Tensor, *, alpha: float = 1
) -> torch.Tensor:
    return _added(target, _index_sums(target, dim, index, source, alpha), alpha)


def scatter_add_(target: torch.Tensor, dim: int, index: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    return target.add_(_scatter_sums(target, dim, index, source))


def scatter_add(target: torch.Tensor, dim: int, index: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    return _added(target, _scatter_sums(target, dim, index, source), 1)


def index_put_(
    target: torch.Tensor,
    indices: Sequence[torch.Tensor | None],
    source: torch.Tensor,
    accumulate: bool = False,
    unsafe: bool = False,
) -> torch.Tensor:
    """Serves indices on neighbouring axes, with a value for each element that they name."""
    if not accumulate:
        return assignment.assign(target, indices, source)
    if source.numel() < FEWEST_ENTRIES:
        raise Declined
    used = {dim: index for dim, index in enumerate(indices) if index is not None}
    first, end = min(used, default=0), max(used, default=0) + 1
    if len(used) != end - first or len(indices) > target.dim():
        raise Declined
    for index in used.values():
        require_alike(target, index, source)
    extent, places = target.shape[first:end], math.prod(target.shape[first:end])
    _require_repeats(target, max(index.numel() for index in used.values()), places)
    # Indexing the places' own numbers broadcasts the indices, wraps negative ones and checks them.
    keys = torch.arange(places, dtype=groups.key_type(places), device=target.device).view(extent)[tuple(used.values())]
    if source.shape != (*target.shape[:first], *keys.shape, *target.shape[end:]):
        raise Declined
    rows = source.reshape(*target.shape[:first], -1, *target.shape[end:])
    return target.add_(_sums(rows, first, keys.reshape(-1), places, check=False).unflatten(first, extent))


def embedding_backward(
    grad: torch.Tensor, words: torch.Tensor, rows: int, padding_index: int, scale_by_frequency: bool
) -> torch.Tensor:
    _require_repeats(grad, words.numel(), rows)
    require_alike(grad, words, grad)
    if scale_by_frequency or grad.shape[:-1] != words.shape:
        raise Declined
    result = _sums(grad.reshape(words.numel(), -1), 0, words.reshape(-1), rows, check=False).to(grad.dtype)
    if 0 <= padding_index < rows:
        result[padding_index].zero_()
    return result


def _require_repeats(target: torch.Tensor, entries: int, places: int) -> None:
    if entries < max(FEWEST_ENTRIES, FEWEST_REPEATS * places) or target.dtype not in FLOATS or not target.numel():
        raise Declined


def _index_sums(
    target: torch.Tensor, dim: int, index: torch.Tensor, source: torch.Tensor, alpha: float = 1
) -> torch.Tensor:
    """What `index_add` adds to each element of the target, before `alpha`."""
    if index.dim() != 1 or not -target.dim() <= dim < target.dim():
        raise Declined
    dim %= target.dim()
    _require_repeats(target, len(index), target.shape[dim])
    require_alike(target, index, source)
    if source.shape != (*target.shape[:dim], len(index), *target.shape[dim + 1 :]) or not math.isfinite(alpha):
        raise Declined
    return _sums(source, dim, index, target.shape[dim], check=True)


def _scatter_sums(target: torch.Tensor, dim: int, index: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    if not -target.dim() <= dim < target.dim() == index.dim():
        raise Declined
    _require_repeats(target, index.numel(), target.numel())
    return _index_sums(*scatter_as_rows(target, dim, index, source)).reshape(target.shape)


def _sums(source: torch.Tensor, dim: int, keys: torch.Tensor, places: int, *, check: bool) -> torch.Tensor:
    """Sums the slices of `source` along `dim` that share a key. Without Triton, PyTorch's own way is the faster."""
    rows = source.movedim(dim, 0) if dim else source
    summed = groups.reduce_in_triton(rows.reshape(len(keys), -1), *groups.sort(keys, places, check=check))
    if summed is None:
        raise Declined
    summed = summed.view(places, *rows.shape[1:])
    return summed.movedim(0, dim) if dim else summed


def _added(target: torch.Tensor, sums: torch.Tensor, alpha: float) -> torch.Tensor:
    return torch.add(target, sums, alpha=alpha).to(target.dtype).contiguous()
