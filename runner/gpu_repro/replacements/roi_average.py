"""The backward pass of `roi_align`, `ps_roi_align` and `ps_roi_pool`.

torchvision has every bin add to its pixels, in whatever order the threads arrive. Here every pixel sums the bins that
sampled it, in the order of the boxes. Weights of zero are skipped, so an Inf reaches only the pixels that fed it.
"""

from __future__ import annotations

import itertools
import math

import torch

from . import roi_bins
from .launch import FLOATS, INT32_LIMIT, Kernel, blocks, empty
from .routing import Declined

KERNEL = Kernel("sum_bins")
# The tile that a program sums, as (height, width, channels), by the number of channels.
TILES = ((32, (16, 16, 16)), (math.inf, (4, 8, 128)))
SCAN = 128  # boxes that it looks at at once for those that touch it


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
    bins, shape = (bins_down, bins_across), (batch, channels, height, width)
    table = roi_bins.fractional(boxes, scale, bins, sampling_ratio, aligned)
    return _backward(grad, boxes, table, bins, shape, position_sensitive=False)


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
    table = roi_bins.fractional(boxes, scale, (bins_down, bins_across), sampling_ratio)
    return _backward(grad, boxes, table, (bins_down, bins_across), shape, position_sensitive=True)


def ps_pool_backward(
    grad: torch.Tensor,
    boxes: torch.Tensor,
    channel_mapping: torch.Tensor,
    scale: float,
    bins_down: int,
    bins_across: int,
    *shape: int,
) -> torch.Tensor:
    table = roi_bins.rounded(boxes, scale, (bins_down, bins_across), (shape[2], shape[3]))
    return _backward(grad, boxes, table, (bins_down, bins_across), shape, position_sensitive=True)


def _backward(
    grad: torch.Tensor,
    boxes: torch.Tensor,
    table: torch.Tensor,
    bins: tuple[int, int],
    shape: tuple[int, ...],
    *,
    position_sensitive: bool,
) -> torch.Tensor:
    """The gradient of an image of this shape, given a table from `roi_bins`.

    If `position_sensitive`, each bin has read channels of its own. Otherwise all have read the same, as in `roi_align`.
    """
    (batch, _, height, width), channels = shape, grad.shape[1]
    planes = bins[0] * bins[1] if position_sensitive else 1  # of the image, for each channel of `grad`
    if grad.dtype not in FLOATS or (boxes.dtype, boxes.device) != (grad.dtype, grad.device):
        raise Declined
    if grad.shape != (len(boxes), channels, *bins) or shape[1] != channels * planes:
        raise Declined
    if not grad.numel() or 0 in shape:
        return grad.new_zeros(shape)
    tile = next(tile for most, tile in TILES if channels <= most)
    programs = batch * planes * math.prod(map(blocks, (height, width, channels), tile))
    if max(programs, table.numel()) >= INT32_LIMIT:
        raise Declined
    result = empty(grad, shape, grad.dtype)
    tensors = (grad.contiguous(), boxes.contiguous(), table.contiguous(), result)
    sizes = (len(boxes), channels, planes, *bins, height, width)
    if not KERNEL(programs, tensors, sizes, (*tile, SCAN, 1 << max(*bins, 15).bit_length())):
        result.copy_(_plain(grad, boxes[:, 0].long(), table, planes, shape))
    return result


def _plain(
    grad: torch.Tensor, samples: torch.Tensor, table: torch.Tensor, planes: int, shape: tuple[int, ...]
) -> torch.Tensor:
    (batch, _, height, width), (_, channels, bins_down, bins_across) = shape, grad.shape
    across, down = _axis_weights(table[:, 0], width), _axis_weights(table[:, 1], height)
    down = down * ((samples >= 0) & (samples < batch))[:, None, None]
    total = table.new_zeros(planes, batch * height * width, channels, dtype=torch.float64)
    for number, (i, j) in enumerate(itertools.product(range(bins_down), range(bins_across))):
        weights = down[:, i, :, None] * across[:, j, None, :]
        box, y, x = weights.nonzero(as_tuple=True)
        terms = grad[box, :, i, j].double() * weights[box, y, x, None]
        total[number % planes].index_add_(0, (samples[box] * height + y) * width + x, terms)
    return total.view(planes, batch, height, width, channels).permute(1, 4, 0, 2, 3).reshape(shape)


def _axis_weights(table: torch.Tensor, length: int) -> torch.Tensor:
    """The share of each pixel along one axis in each bin of each box."""
    start, size, count = table[..., None].unbind(-2)
    pixels = torch.arange(length, dtype=table.dtype, device=table.device)
    weights = table.new_zeros(*table.shape[:2], length)
    for sample in range(int(count.nan_to_num(0, 0, 0).max())):
        at = start + (sample + 0.5) * size / count
        share = (1 - (at.clamp(0, length - 1) - pixels).abs()).clamp(min=0) / count
        weights += torch.where((sample < count) & (at >= -1) & (at <= length), share, 0)
    return weights
