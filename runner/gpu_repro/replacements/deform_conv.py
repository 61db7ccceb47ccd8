"""The backward pass of `deform_conv2d`.

Only the image's gradient varies natively, but one op returns all five. As for `grid_sample`, sorting the taps by pixel
lets each pixel sum its gradient in a fixed order.
"""

from __future__ import annotations

import math

import torch

from . import groups
from .deformed_taps import TAPS, Window, list_taps
from .launch import FLOATS, INT32_LIMIT, accumulator, empty
from .routing import Declined

MOST_SCRATCH = 2**27  # elements in the columns of the samples that go at once
SORT_SCRATCH = 16  # sorting a point's taps takes about as much memory as this many channels


def backward(
    grad: torch.Tensor,
    image: torch.Tensor,
    weight: torch.Tensor,
    offset: torch.Tensor,
    mask: torch.Tensor,
    bias: torch.Tensor,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    weight_groups: int,
    offset_groups: int,
    masked: bool,
) -> tuple[torch.Tensor, ...]:
    """Returns the gradients of the image, the weight, the offsets, the mask and the bias."""
    used = (image, weight, offset, *([mask] if masked else []))
    if grad.dtype not in FLOATS or any(
        (one.dtype, one.device, one.dim()) != (grad.dtype, grad.device, 4) for one in used
    ):
        raise Declined
    window = Window((weight.shape[2], weight.shape[3]), (stride_h, stride_w), (pad_h, pad_w), (dilation_h, dilation_w))
    (batch, channels, height, width), extent = image.shape, offset.shape[2:]
    planes = offset_groups * math.prod(window.size)
    if grad.shape != (batch, len(weight), *extent) or offset.shape != (batch, 2 * planes, *extent):
        raise Declined
    if weight.shape[1] * weight_groups != channels or len(weight) % weight_groups or channels % offset_groups:
        raise Declined
    if masked and mask.shape != (batch, planes, *extent):
        raise Declined
    bias_grad = grad.sum((0, 2, 3), dtype=grad.dtype).to(bias.dtype)
    if not grad.numel() or not image.numel():
        return *(one.new_zeros(one.shape) for one in (image, weight, offset, mask)), bias_grad

    points = planes * math.prod(extent)  # of one sample
    fitting = (INT32_LIMIT - 1) // max(points * TAPS, height * width * offset_groups)
    if not fitting:
        raise Declined
    step = min(fitting, max(MOST_SCRATCH // (points * (channels // offset_groups + SORT_SCRATCH)), 1))
    # For each weight group, a matrix from its output channels to the window's elements and its input channels.
    matrices = weight.permute(0, 2, 3, 1).reshape(weight_groups, len(weight) // weight_groups, -1)
    image_grad = empty(image, tuple(image.shape), image.dtype)
    matrix_grad, offset_grads, mask_grads = None, [], []
    for start in range(0, batch, step):
        part = slice(start, start + step)
        by_output = grad[part].transpose(0, 1).reshape(*matrices.shape[:2], -1)
        outputs = by_output.shape[2]
        column_grad = _product(by_output.mT, matrices).view(weight_groups, outputs, -1, weight.shape[1])
        column_grad = column_grad.permute(1, 2, 0, 3).contiguous().view(-1, channels // offset_groups)
        pixels = image[part].permute(0, 2, 3, 1).contiguous().unflatten(3, (offset_groups, -1))
        taps = list_taps(column_grad, pixels, offset[part], mask[part] if masked else None, window)

        order, bounds = groups.sort(taps.keys, math.prod(pixels.shape[:4]))
        by_pixel = groups.reduce(column_grad, order, bounds, weights=taps.weights, taps=TAPS)
        image_grad[part].copy_(by_pixel.view(-1, height, width, channels).permute(0, 3, 1, 2))
        columns = taps.columns.view(outputs, -1, weight_groups, weight.shape[1]).permute(2, 0, 1, 3).flatten(2)
        share = _product(by_output, columns).to(accumulator(grad.dtype))
        matrix_grad = share if matrix_grad is None else matrix_grad.add_(share)
        offset_grads.append(taps.offset_grad)
        mask_grads.append(taps.mask_grad)
        del column_grad, columns, taps, order  # before the next part allocates its own

    assert matrix_grad is not None
    weight_grad = empty(weight, tuple(weight.shape), weight.dtype)
    weight_grad.copy_(matrix_grad.view(len(weight), *window.size, -1).permute(0, 3, 1, 2))
    mask_grad = _joined(mask_grads) if masked else mask.new_zeros(mask.shape)
    return image_grad, weight_grad, _joined(offset_grads), mask_grad, bias_grad


def _product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """With `out`, so that a backward pass under autocast keeps the tensors' own type."""
    return torch.bmm(left, right, out=empty(left, (*left.shape[:2], right.shape[2]), left.dtype))


def _joined(parts: list[torch.Tensor]) -> torch.Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)
