"""Ops that write to the places that an index names, where several values may meet."""

from __future__ import annotations

import math

import torch

from . import groups, sums
from .launch import FLOATS, INT32_LIMIT
from .routing import Declined

REDUCTIONS = {"mean": "sum", "prod": "prod", "amax": "max", "amin": "min"}
COMBINE = {"sum": torch.add, "prod": torch.mul, "max": torch.maximum, "min": torch.minimum}
BAG_MAX = 2


def require_alike(target: torch.Tensor, index: torch.Tensor, source: torch.Tensor) -> None:
    """Bad arguments go to the native op, which has the words for them."""
    if target.dtype != source.dtype or not target.device == index.device == source.device:
        raise Declined
    if index.dtype not in (torch.int32, torch.int64):
        raise Declined


def put_(target: torch.Tensor, index: torch.Tensor, source: torch.Tensor, accumulate: bool = False) -> torch.Tensor:
    """Of several values for one place, the last wins."""
    if index.dtype != torch.int64 or target.dtype != source.dtype or not target.device == index.device == source.device:
        raise RuntimeError("put_(): expected a long index, a source of the tensor's type, and all on the same device")
    if index.numel() != source.numel():
        raise IndexError(f"put_(): the index has {index.numel()} elements, but the source has {source.numel()}")
    dense = target.contiguous()
    dense.view(-1).index_put_((index.reshape(-1),), source.reshape(-1), accumulate)
    return target if target.is_contiguous() else target.copy_(dense)


def index_reduce(
    target: torch.Tensor, dim: int, index: torch.Tensor, source: torch.Tensor, reduce: str, *, include_self: bool = True
) -> torch.Tensor:
    require_alike(target, index, source)
    if reduce not in REDUCTIONS or index.dim() > 1 or not (target.dtype in FLOATS or target.dtype in groups.INTEGERS):
        raise Declined
    if target.dim() == source.dim() == 0:
        return index_reduce(target[None], dim, index, source[None], reduce, include_self=include_self)[0]
    old, source = (target.movedim(dim, 0), source.movedim(dim, 0)) if dim else (target, source)
    if not old.dim() or source.shape != (index.numel(), *old.shape[1:]):
        raise Declined
    places, columns, reduction = old.shape[0], math.prod(old.shape[1:]), REDUCTIONS[reduce]
    order, bounds = groups.sort(index, places, check=True)
    new = groups.reduce(source.reshape(index.numel(), columns), order, bounds, reduction).view(old.shape)
    if include_self:
        COMBINE[reduction](new, old, out=new)
    if reduce == "mean" or not include_self:
        counts = bounds.diff().view(places, *[1] * (old.dim() - 1))
    if reduce == "mean":
        terms = counts.add_(1) if include_self else counts.clamp(min=1)
        new.div_(terms, rounding_mode=None if new.is_floating_point() else "floor")
    new = new.to(old.dtype) if include_self else torch.where(counts.bool(), new.to(old.dtype), old)
    return (new.movedim(0, dim) if dim else new).contiguous()


def scatter_product(
    target: torch.Tensor, dim: int, index: torch.Tensor, source: torch.Tensor, reduce: str, *, include_self: bool = True
) -> torch.Tensor:
    if reduce != "prod" or not index.numel():
        raise Declined  # strict mode has the other reductions
    rows = scatter_as_rows(target, dim, index, source)
    return index_reduce(*rows, "prod", include_self=include_self).view(target.shape)


def scatter_as_rows(
    target: torch.Tensor, dim: int, index: torch.Tensor, source: torch.Tensor
) -> tuple[torch.Tensor, int, torch.Tensor, torch.Tensor]:
    """Turns the arguments of a scatter into those of an `index_add`. The target may come back flattened."""
    require_alike(target, index, source)
    old, index, source = (tensor if tensor.dim() else tensor[None] for tensor in (target, index, source))
    if not (old.dim() == index.dim() == source.dim() and -old.dim() <= dim < old.dim()):
        raise Declined
    dim %= old.dim()
    others = [axis for axis in range(old.dim()) if axis != dim]
    if any(index.shape[axis] > old.shape[axis] for axis in others):
        raise Declined
    if index.shape != source.shape:
        if any(wanted > present for wanted, present in zip(index.shape, source.shape, strict=True)):
            raise Declined
        source = source[tuple(map(slice, index.shape))]

    if all(index.stride(axis) == 0 and index.shape[axis] == old.shape[axis] for axis in others):
        # An expanded index moves whole rows, so there is far less to sort.
        return old, dim, index.as_strided((index.shape[dim],), (index.stride(dim),)), source
    # Gathering from the elements' own numbers also checks the index.
    numbers = torch.arange(old.numel(), dtype=torch.int32 if old.numel() < INT32_LIMIT else None, device=old.device)
    return old.reshape(-1), 0, numbers.view(old.shape).gather(dim, index.long()).reshape(-1), source.reshape(-1)


def embedding_bag_backward(
    grad: torch.Tensor,
    indices: torch.Tensor,
    offset2bag: torch.Tensor,
    bag_size: torch.Tensor,
    winners: torch.Tensor,
    rows: int,
    scale_grad_by_freq: bool,
    mode: int,
    per_sample_weights: torch.Tensor | None,
    padding_index: int = -1,
) -> torch.Tensor:
    if mode != BAG_MAX or per_sample_weights is not None:
        raise Declined  # sums and means are deterministic as they are
    return sums.add_up(grad, winners, rows)  # padding never wins, and an empty bag's winner is -1
