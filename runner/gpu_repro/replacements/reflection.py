"""The backward pass of reflection padding: the gradient of each border is added, reversed, to the part it mirrors.

A table of weights, as for a resize, would have two rows for each element of padding, and `stft` pads by hundreds.
"""

from __future__ import annotations

import math

import torch

from .launch import FLOATS, INT32_LIMIT, Kernel, blocks, empty
from .routing import Declined

KERNEL = Kernel("fold_borders")
BLOCK = 512


def backward(grad: torch.Tensor, unpadded: torch.Tensor, padding: list[int]) -> torch.Tensor:
    """`padding` has a pair for each axis, starting with the last. A negative one crops."""
    shape = list(unpadded.shape)
    if grad.dtype != unpadded.dtype or len(shape) - len(padding) // 2 not in (1, 2):
        raise Declined
    axes = [(-1 - n, before, after) for n, (before, after) in enumerate(zip(padding[::2], padding[1::2], strict=True))]
    for dim, before, after in axes:
        if max(before, after) >= shape[dim]:
            raise Declined
        shape[dim] += before + after
    if list(grad.shape) != shape:
        raise Declined
    total = unpadded.numel()
    if grad.dtype in FLOATS and total and max(total, math.prod(shape)) < INT32_LIMIT:
        result, count = empty(grad, tuple(unpadded.shape), grad.dtype), len(axes)
        ones, befores = (1,) * (3 - count), (*(0,) * (3 - count), *padding[-2::-2])
        sizes = (total, *ones, *unpadded.shape[-count:], *ones, *shape[-count:], *befores)
        if KERNEL(blocks(total, BLOCK), (grad.contiguous(), result), sizes, (1 if count == 1 else 3, BLOCK)):
            return result
    for dim, before, after in axes:
        grad = _fold_borders(grad, dim, unpadded.shape[dim], before, after)
    return grad


def _fold_borders(grad: torch.Tensor, dim: int, length: int, before: int, after: int) -> torch.Tensor:
    first, end = -before, length + after  # the span of `grad`, in positions of the input
    if min(before, after) >= 0:
        result = grad.narrow(dim, before, length).clone(memory_format=torch.contiguous_format)
    else:
        shape = list(grad.shape)
        shape[dim] = length
        result, low, high = grad.new_zeros(shape), max(first, 0), min(end, length)
        if low < high:
            result.narrow(dim, low, high - low).copy_(grad.narrow(dim, low - first, high - low))
    for low, high, edge in ((first, min(end, 0), 0), (max(first, length), end, length - 1)):
        if low < high:
            border = grad.narrow(dim, low - first, high - low)
            result.narrow(dim, 2 * edge - high + 1, high - low).add_(border.flip(dim) if high - low > 1 else border)
    return result
