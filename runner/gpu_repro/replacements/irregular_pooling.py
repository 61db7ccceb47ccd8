"""The backward pass of max poolings whose windows change from call to call: fractional pooling and `roi_pool`."""

from __future__ import annotations

import math

import torch

from . import sums
from .launch import FLOATS
from .routing import Declined


def fractional_backward(
    grad: torch.Tensor, image: torch.Tensor, window: list[int], size: list[int], winners: torch.Tensor
) -> torch.Tensor:
    dims = len(size)
    lead = image.shape[:-dims]
    if grad.dtype != image.dtype or grad.shape != (*lead, *size):
        raise Declined
    _require_alike(grad, winners)
    if not grad.numel():
        return grad.new_zeros(image.shape)
    planes, area = math.prod(lead), math.prod(image.shape[-dims:])
    grad, winners = grad.reshape(1, planes, -1), winners.reshape(1, planes, -1)
    return _add_to_winners(grad, winners, None, 1, area).view(image.shape)


def roi_backward(
    grad: torch.Tensor,
    boxes: torch.Tensor,
    winners: torch.Tensor,
    scale: float,
    bins_down: int,
    bins_across: int,
    *shape: int,
) -> torch.Tensor:
    batch, channels, height, width = shape
    if grad.shape != (len(boxes), channels, bins_down, bins_across) or boxes.device != grad.device:
        raise Declined
    _require_alike(grad, winners)
    if not grad.numel() or 0 in shape:
        return grad.new_zeros(shape)
    samples = boxes[:, 0].long().view(-1, 1, 1)
    return _add_to_winners(grad.flatten(2), winners.flatten(2), samples, batch, height * width).view(shape)


def _require_alike(grad: torch.Tensor, winners: torch.Tensor) -> None:
    if grad.dtype not in FLOATS or winners.shape != grad.shape or winners.device != grad.device:
        raise Declined


def _add_to_winners(
    grad: torch.Tensor, winners: torch.Tensor, samples: torch.Tensor | None, batch: int, area: int
) -> torch.Tensor:
    """Adds `grad[n, c, i]` at `[samples[n], c, winners[n, c, i]]`. Without `samples`, all go to the first sample.

    With them, a winner of -1 marks an empty bin. A few channels go at a time, so that `add_up` need not sort.
    """
    step, parts = max(sums.MOST_SLOTS // (batch * area), 1), []
    for values, pixels in zip(grad.split(step, 1), winners.split(step, 1), strict=True):
        channels = values.shape[1]
        starts = torch.arange(0, channels * area, area, device=grad.device)[:, None]
        if samples is None:
            places = starts + pixels
        else:
            places = starts.add(samples, alpha=channels * area) + pixels
            places = torch.where((pixels >= 0) & ((samples >= 0) & (samples < batch)), places, -1)
        part = sums.add_up(values.reshape(-1, 1), places.reshape(-1, 1), batch * channels * area)
        parts.append(part.view(batch, channels, area))
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)
