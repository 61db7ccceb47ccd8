"""The forward pass of `max_unpool`. Its backward pass only gathers, so it is deterministic as it is."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F

from . import windows
from .launch import FLOATS, INT32_LIMIT, INTERPRETED, Kernel, blocks, empty
from .routing import Declined

KERNEL = Kernel("keep_last")
BLOCK = 512


def forward_2d(pooled: torch.Tensor, indices: torch.Tensor, size: list[int]) -> torch.Tensor:
    result = _unpool(2, pooled, indices, size)
    keeps_layout = pooled.is_cpu and windows.is_channels_last(pooled)  # as the native ops do
    return result.contiguous(memory_format=torch.channels_last) if keeps_layout else result


def forward_3d(
    pooled: torch.Tensor, indices: torch.Tensor, size: list[int], stride: list[int], padding: list[int]
) -> torch.Tensor:
    if len(stride) != 3 or len(padding) != 3 or min(stride) <= 0:
        raise Declined
    return _unpool(3, pooled, indices, size)


def _unpool(dims: int, pooled: torch.Tensor, indices: torch.Tensor, size: list[int]) -> torch.Tensor:
    """Of several values for one place, the last wins. Finding it as a maximum of integers needs no sort."""
    if indices.dtype != torch.int64 or indices.shape != pooled.shape or indices.device != pooled.device:
        raise Declined
    if len(size) != dims or min(size) < 0 or pooled.dim() - dims not in (1, 2) or 0 in pooled.shape[1:]:
        raise Declined
    lead = pooled.shape[:-dims]
    count, area, places = pooled.numel(), math.prod(size), math.prod((*lead, *size))
    if (pooled.is_cuda or INTERPRETED) and pooled.dtype in FLOATS and places and max(count, places) < INT32_LIMIT:
        result = empty(pooled, (*lead, *size), pooled.dtype)
        tensors = (
            pooled.contiguous(),
            indices.contiguous(),
            empty(pooled, (places,), torch.int32, (1,)).zero_(),
            result,
        )
        numbers, launches = (count, count // math.prod(lead), area), ((False, count), (True, places))
        if all(KERNEL(blocks(length, BLOCK), tensors, numbers, (finish, BLOCK)) for finish, length in launches):
            return result
    indices = indices.flatten(-dims)
    numbers = torch.arange(1, indices.shape[-1] + 1, device=indices.device).expand_as(indices)
    winners = indices.new_zeros(*lead, area).scatter_reduce_(-1, indices, numbers, "amax")
    values = F.pad(pooled.flatten(-dims), (1, 0))  # number 0 is the zero for places that no index names
    return values.gather(-1, winners).view(*lead, *size)
