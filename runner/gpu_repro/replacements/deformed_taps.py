"""What a deformable convolution sampled, and the gradients of its offsets and its mask.

A *point* is one sample of the batch, output position, element of the window and offset group, in that order. It reads
four pixels, its *taps*, in each of the group's channels.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import torch

from .launch import Kernel, accumulator, blocks, empty

KERNEL = Kernel("list_deformed_taps")
TAPS = 4
# What a program holds at once. With fewer points than threads, Triton has many threads repeat each point's arithmetic.
POINTS, CHANNELS = 128, 8

Pair = tuple[int, int]


@dataclass(frozen=True)
class Window:
    size: Pair
    stride: Pair
    padding: Pair
    dilation: Pair


class Taps(NamedTuple):
    keys: torch.Tensor  # for each tap, its number among the image's pixels and groups, or one past the last for none
    weights: torch.Tensor  # for each tap, with the mask applied
    columns: torch.Tensor  # for each point, the values that were multiplied by the convolution's weight
    offset_grad: torch.Tensor
    mask_grad: torch.Tensor | None


def list_taps(
    column_grad: torch.Tensor, image: torch.Tensor, offset: torch.Tensor, mask: torch.Tensor | None, window: Window
) -> Taps:
    """`column_grad` is (points, channels) and `image` is (batch, height, width, groups, channels), both contiguous."""
    (batch, height, width, groups, channels), points = image.shape, len(column_grad)
    keys = empty(image, (points * TAPS,), torch.int32)
    weights = empty(image, (points * TAPS,), accumulator(image.dtype))
    columns, offset_grad = (empty(image, tuple(like.shape), image.dtype) for like in (column_grad, offset))
    mask_grad = None if mask is None else empty(image, tuple(mask.shape), image.dtype)
    inputs = (column_grad, image, offset.contiguous(), image if mask is None else mask.contiguous())
    outputs = (keys, weights, columns, offset_grad, offset_grad if mask_grad is None else mask_grad)
    sizes = (batch, groups, channels, height, width, *offset.shape[2:])
    geometry = (*window.size, *window.stride, *window.padding, *window.dilation)
    constants = (mask is not None, POINTS, CHANNELS)
    if KERNEL(blocks(points, POINTS), (*inputs, *outputs), (*sizes, *geometry), constants):
        return Taps(keys, weights, columns, offset_grad, mask_grad)
    return _plain(column_grad, image, offset, mask, window)


def _plain(
    column_grad: torch.Tensor, image: torch.Tensor, offset: torch.Tensor, mask: torch.Tensor | None, window: Window
) -> Taps:
    (batch, height, width, groups, channels), wide = image.shape, accumulator(image.dtype)
    planes = (batch, groups, *window.size)
    offsets = offset.reshape(*planes, 2, *offset.shape[2:]).unbind(4)

    def count(length: int, dim: int) -> torch.Tensor:
        return torch.arange(length, device=image.device).view(length, *[1] * (5 - dim))

    def by_point(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.expand_as(offsets[0]).permute(0, 4, 5, 2, 3, 1).reshape(-1)

    def by_plane(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.view(batch, *offset.shape[2:], *window.size, groups).permute(0, 5, 3, 4, 1, 2).to(image.dtype)

    def position(axis: int) -> torch.Tensor:
        starts = count(offset.shape[2 + axis], 4 + axis) * window.stride[axis] - window.padding[axis]
        return by_point(starts + count(window.size[axis], 2 + axis) * window.dilation[axis] + offsets[axis]).to(wide)

    y, x, rows = position(0), position(1), image.view(-1, channels)
    top, left, first_row = y.floor(), x.floor(), by_point(count(batch, 0) * height * width * groups + count(groups, 1))
    factor = torch.ones_like(y) if mask is None else by_point(mask.reshape(offsets[0].shape)).to(wide)
    columns, (by_y, by_x, by_mask) = torch.zeros_like(column_grad, dtype=wide), y.new_zeros(3, len(y))
    keys, weights = [], []
    for i, j in itertools.product(range(2), repeat=2):
        inside = (top + i >= 0) & (top + i < height) & (left + j >= 0) & (left + j < width)
        pixel = torch.where(inside, top + i, 0).long() * width + torch.where(inside, left + j, 0).long()
        row = first_row + pixel * groups
        weight_y, weight_x = y - top if i else 1 - (y - top), x - left if j else 1 - (x - left)
        weight = torch.where(inside, weight_y * weight_x, 0)
        values = torch.where(inside[:, None], rows.index_select(0, row), 0).to(wide)
        pull = torch.where(inside, (values * column_grad).sum(1), 0)
        columns += values * (weight * factor)[:, None]
        by_y += pull * weight_x * (2 * i - 1)
        by_x += pull * weight_y * (2 * j - 1)
        by_mask += pull * weight
        keys.append(torch.where(weight != 0, row, len(rows)))
        weights.append(weight * factor)
    return Taps(
        torch.stack(keys, 1).view(-1),
        torch.stack(weights, 1).view(-1),
        columns.to(image.dtype),
        torch.stack([by_plane(by_y * factor), by_plane(by_x * factor)], 4).reshape(offset.shape).contiguous(),
        None if mask is None else by_plane(by_mask).reshape(mask.shape).contiguous(),
    )
