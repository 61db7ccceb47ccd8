"""The backward pass of torchvision's `roi_align`, `roi_pool`, `ps_roi_align` and `ps_roi_pool`.

torchvision has every bin add to its pixels, in whatever order the threads arrive. Here every pixel sums the bins that
sampled it, in the order of the boxes. Weights of zero are skipped, so an Inf reaches only the pixels that fed it.
"""

from __future__ import annotations

import enum
import math

import torch

from .launch import FLOATS, INT32_LIMIT, Kernel, accumulator, blocks, empty
from .routing import Declined

PLACE_BINS, SUM_BINS = Kernel("place_bins"), Kernel("sum_bins")
BLOCK = 128
# The tile that a program sums, as (height, width, channels), by the number of channels.
TILES = ((32, (16, 16, 16)), (128, (4, 4, 128)), (math.inf, (4, 4, 256)))
SCAN = 128  # boxes that it looks at at once for those that touch it


class Edges(enum.IntEnum):
    """How an op turns a box into bins. The numbers are those of the kernel."""

    AT_LEAST_A_PIXEL = 0
    HALF_A_PIXEL_BACK = 1
    ROUNDED = 2
    ROUNDED_INCLUSIVE = 3


def align_backward(
    grad: torch.Tensor,
    boxes: torch.Tensor,
    scale: float,
    bins_down: int,
    bins_across: int,
    batch: int,
    channels: int,
    height: int,
    width: int,
    sampling_ratio: int,
    aligned: bool,
) -> torch.Tensor:
    edges = Edges.HALF_A_PIXEL_BACK if aligned else Edges.AT_LEAST_A_PIXEL
    shape = (batch, channels, height, width)
    return _backward(grad, boxes, scale, (bins_down, bins_across), shape, edges, samples=sampling_ratio)


def pool_backward(
    grad: torch.Tensor,
    boxes: torch.Tensor,
    winners: torch.Tensor,
    scale: float,
    bins_down: int,
    bins_across: int,
    *shape: int,
) -> torch.Tensor:
    if (winners.shape, winners.device) != (grad.shape, grad.device):
        raise Declined
    return _backward(grad, boxes, scale, (bins_down, bins_across), shape, Edges.ROUNDED_INCLUSIVE, winners=winners)


def ps_align_backward(
    grad: torch.Tensor,
    boxes: torch.Tensor,
    channel_mapping: torch.Tensor,  # follows from the shapes
    scale: float,
    bins_down: int,
    bins_across: int,
    sampling_ratio: int,
    *shape: int,
) -> torch.Tensor:
    bins = (bins_down, bins_across)
    return _backward(grad, boxes, scale, bins, shape, Edges.HALF_A_PIXEL_BACK, math.prod(bins), sampling_ratio)


def ps_pool_backward(
    grad: torch.Tensor,
    boxes: torch.Tensor,
    channel_mapping: torch.Tensor,
    scale: float,
    bins_down: int,
    bins_across: int,
    *shape: int,
) -> torch.Tensor:
    return _backward(grad, boxes, scale, (bins_down, bins_across), shape, Edges.ROUNDED, bins_down * bins_across)


def _backward(
    grad: torch.Tensor,
    boxes: torch.Tensor,
    scale: float,
    bins: tuple[int, int],
    shape: tuple[int, ...],
    edges: Edges,
    planes: int = 1,
    samples: int = 0,
    winners: torch.Tensor | None = None,
) -> torch.Tensor:
    """The gradient of an image of this shape.

    `planes` is how many of its channels belong to one of `grad`: in a position-sensitive op, each bin reads its own.
    Without a number of `samples` along each axis, a bin takes about one for each pixel.
    """
    (batch, _, height, width), (count, channels) = shape, grad.shape[:2]
    if grad.dtype not in FLOATS or (boxes.dtype, boxes.device) != (grad.dtype, grad.device):
        raise Declined
    if grad.shape[2:] != bins or boxes.shape != (count, 5) or shape[1] != channels * planes:
        raise Declined
    if not grad.numel() or 0 in shape:
        return grad.new_zeros(shape)
    tile = next(tile for most, tile in TILES if channels <= most)
    programs, entries = batch * planes * math.prod(map(blocks, (height, width, channels), tile)), count * 2 * max(bins)
    if max(programs, 3 * entries, height * width) >= INT32_LIMIT:
        raise Declined

    boxes = boxes.contiguous()
    table = empty(grad, (3 * entries,), accumulator(grad.dtype) if edges >= Edges.ROUNDED else grad.dtype, (1,))
    numbers = (entries, *bins, height, width, samples)
    if not PLACE_BINS(blocks(entries, BLOCK), (_corners(boxes, scale, edges), table), numbers, (int(edges), BLOCK)):
        raise Declined
    result, grad = empty(grad, shape, grad.dtype), grad.contiguous()
    tensors = (grad, grad if winners is None else winners.contiguous(), boxes, table, result)
    constants = (winners is not None, *tile, SCAN, 1 << max(*bins, 15).bit_length())
    if not SUM_BINS(programs, tensors, (count, channels, planes, *bins, height, width), constants):
        raise Declined
    return result


def _corners(boxes: torch.Tensor, scale: float, edges: Edges) -> torch.Tensor:
    """The boxes in pixels, rounded as the forward op rounds them. It first rounds the scale to their type."""
    scale = torch.tensor(scale, dtype=boxes.dtype, device="cpu").item()
    if edges != Edges.HALF_A_PIXEL_BACK:
        return boxes if scale == 1 else boxes * scale
    if boxes.is_cuda and boxes.element_size() > 2:  # CUDA fuses the product with the sum, and so does this op
        return torch.rsub(boxes, -0.5, alpha=-scale)
    return boxes * scale - 0.5
