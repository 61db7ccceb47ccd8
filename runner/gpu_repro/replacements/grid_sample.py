"""The backward pass of `grid_sample`.

A kernel lists the pixels that each grid point read, with their weights, and finds the grid's gradient on the way.
Sorting that list by pixel lets each pixel sum its gradient in a fixed order.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from . import groups
from .launch import FLOATS, INT32_LIMIT, Kernel, accumulator, blocks, empty
from .routing import Declined, refuse

KERNEL = Kernel("list_taps")
BLOCK = 128
BILINEAR, ZEROS = 0, 0
TAPS_PER_AXIS = (2, 1, 4)  # bilinear, nearest, bicubic

Gradients = tuple[torch.Tensor | None, torch.Tensor]


def backward(
    grad: torch.Tensor,
    image: torch.Tensor,
    grid: torch.Tensor,
    mode: int,
    padding: int,
    align_corners: bool,
    wanted: Sequence[bool],
) -> Gradients:
    (batch, channels, *extent), dims = image.shape, image.dim() - 2
    points, pixels, taps = math.prod(grid.shape[1:-1]), math.prod(extent), TAPS_PER_AXIS[mode] ** dims
    if image.dtype not in FLOATS or not grad.dtype == image.dtype == grid.dtype:
        raise Declined
    if grad.shape != (batch, channels, *grid.shape[1:-1]) or grid.shape[0] != batch or grid.shape[-1] != dims:
        raise Declined
    if not grad.numel():
        return image.new_zeros(image.shape) if wanted[0] else None, grid.new_zeros(grid.shape)
    if batch * max(pixels, points * max(taps, dims)) >= INT32_LIMIT:
        raise Declined

    grad, grid, entries = grad.contiguous(), grid.contiguous(), batch * points * taps
    keys = empty(grid, (entries,), torch.int32, (1,))
    weights = empty(grid, (entries,), accumulator(grid.dtype), (1,))
    grid_grad = empty(grid, tuple(grid.shape), grid.dtype, grid.stride())
    tensors = (grad, image.contiguous(), grid, keys, weights, grid_grad)
    sizes = (batch, channels, points, *[1, *extent][-3:], padding, int(align_corners))
    if not KERNEL(blocks(batch * points, BLOCK), tensors, sizes, (dims, TAPS_PER_AXIS[mode], BLOCK)):
        raise Declined
    if not wanted[0]:
        return None, grid_grad

    order, bounds = groups.sort(keys, batch * pixels)
    by_point = empty(grad, (batch, points, channels), grad.dtype).copy_(grad.view(batch, channels, points).mT)
    by_pixel = groups.reduce(by_point.view(-1, channels), order, bounds, weights=weights, taps=taps)
    image_grad = empty(image, tuple(image.shape), image.dtype)
    return image_grad.copy_(by_pixel.view(batch, *extent, channels).movedim(-1, 1)), grid_grad


def cudnn_backward(image: torch.Tensor, grid: torch.Tensor, grad: torch.Tensor) -> Gradients:
    """PyTorch hands bilinear sampling with zero padding and aligned corners to cuDNN."""
    try:
        return backward(grad, image, grid, BILINEAR, ZEROS, True, (True, True))
    except Declined:
        refuse("cudnn_grid_sampler_backward")
        raise
