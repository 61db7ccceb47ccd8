"""The NLL loss over images, which cross-entropy ends in. Only its final sum varies; its backward pass does not."""

from __future__ import annotations

import torch

from .launch import FLOATS, Kernel, accumulator, blocks, empty
from .routing import Declined

KERNEL = Kernel("sum_losses")
BLOCK = 512
NONE, MEAN = 0, 1


def forward(
    log_probs: torch.Tensor, target: torch.Tensor, weight: torch.Tensor | None, reduction: int, ignore_index: int
) -> tuple[torch.Tensor, torch.Tensor]:
    if reduction == NONE:
        raise Declined
    if _suits_kernel(log_probs, target, weight) and abs(ignore_index) < 2**30:
        (batch, classes, height, width), dtype = log_probs.shape, log_probs.dtype
        programs = min(blocks(batch * height * width, BLOCK), BLOCK)
        shares = empty(log_probs, (2 * programs,), accumulator(dtype), (1,))
        results = empty(log_probs, (), dtype, ()), empty(log_probs, (), dtype, ())
        factors = log_probs if weight is None else weight.contiguous()
        tensors = (log_probs.contiguous(), target.contiguous(), factors, shares, *results)
        numbers = (batch * height * width, classes, height * width, ignore_index, programs, int(reduction == MEAN))
        if KERNEL(programs, tensors, numbers, (weight is not None, False, BLOCK)) and KERNEL(
            1, tensors, numbers, (False, True, BLOCK)
        ):
            return results
    return _plain(log_probs, target, weight, reduction, ignore_index)


def _suits_kernel(log_probs: torch.Tensor, target: torch.Tensor, weight: torch.Tensor | None) -> bool:
    shape, dtype, device = log_probs.shape, log_probs.dtype, log_probs.device
    return (
        len(shape) == 4
        and dtype in FLOATS
        and (target.shape, target.dtype, target.device) == ((shape[0], shape[2], shape[3]), torch.int64, device)
        and 0 < target.numel() < 2**30
        and (weight is None or (weight.shape, weight.dtype, weight.device) == ((shape[1],), dtype, device))
    )


def _plain(
    log_probs: torch.Tensor, target: torch.Tensor, weight: torch.Tensor | None, reduction: int, ignore_index: int
) -> tuple[torch.Tensor, torch.Tensor]:
    # Without a reduction the native kernel is deterministic. It also rejects bad arguments.
    losses, _ = torch.ops.aten.nll_loss2d_forward.default(log_probs, target, weight, NONE, ignore_index)
    wide = accumulator(log_probs.dtype)
    counted = target != ignore_index
    if weight is not None:
        counted = torch.where(counted, weight.take(target * counted), 0)
    total, total_weight = losses.sum(dtype=wide), counted.sum(dtype=wide)
    if reduction == MEAN:
        total.div_(total_weight)
    return total.to(log_probs.dtype), total_weight.to(log_probs.dtype)
