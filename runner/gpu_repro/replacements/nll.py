"""The NLL loss over images, which cross-entropy ends in. Only its final sum varies; its backward pass does not."""

from __future__ import annotations

import torch

from .launch import accumulator
from .routing import Declined

NONE, MEAN = 0, 1


def forward(
    log_probs: torch.Tensor, target: torch.Tensor, weight: torch.Tensor | None, reduction: int, ignore_index: int
) -> tuple[torch.Tensor, torch.Tensor]:
    if reduction == NONE:
        raise Declined
    # The native kernel, as it runs without a reduction. It also checks the arguments.
    losses, _ = torch.ops.aten.nll_loss2d_forward.default(log_probs, target, weight, NONE, ignore_index)
    wide = accumulator(log_probs.dtype)
    counted = target != ignore_index
    if weight is not None:
        counted = torch.where(counted, weight.take(target * counted), 0)
    total, total_weight = losses.sum(dtype=wide), counted.sum(dtype=wide)
    if reduction == MEAN:
        total.div_(total_weight)
    return total.to(log_probs.dtype), total_weight.to(log_probs.dtype)
