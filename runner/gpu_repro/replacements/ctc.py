"""The backward pass of the CTC loss. Its forward pass is deterministic as it is."""

from __future__ import annotations

import itertools
import math

import torch

from . import groups
from .launch import INT32_LIMIT, Kernel, blocks, empty
from .routing import Declined

KERNEL = Kernel("ctc_gradient")
MOST_STATES = 2048  # that one program can hold
BLOCK, FRAME_BLOCK = 1024, 128


def backward(
    grad: torch.Tensor,
    log_probs: torch.Tensor,
    targets: torch.Tensor,
    input_lengths: list[int],
    target_lengths: list[int],
    losses: torch.Tensor,
    log_alpha: torch.Tensor,
    blank: int,
    zero_infinity: bool = False,
) -> torch.Tensor:
    if log_probs.dtype not in (torch.float32, torch.float64):
        raise Declined
    (steps, batch, classes), states = log_probs.shape, log_alpha.shape[2]
    if targets.dim() == 2:
        starts = [sample * targets.shape[1] for sample in range(batch)]
    else:  # the targets are laid end to end
        starts = [0, *itertools.accumulate(target_lengths[:-1])]
    lengths = torch.tensor([input_lengths, target_lengths, starts], device="cpu").to(losses.device, non_blocking=True)
    log_probs, dtype = log_probs.contiguous(), log_probs.dtype
    targets = targets.contiguous() if targets.numel() else lengths  # which gives a masked read something to point at
    if states <= MOST_STATES and (steps + 2) * batch * max(classes, states) < INT32_LIMIT:
        result = empty(losses, (steps, batch, classes), dtype)
        scratch = empty(losses, (batch, 2, states), dtype), empty(losses, (batch, states, steps), dtype)
        tensors = (grad.contiguous(), log_probs, targets, lengths, losses, log_alpha.contiguous(), *scratch, result)
        numbers = (steps, batch, classes, states, blank, int(zero_infinity))
        launches = (
            (batch, max(1 << (states - 1).bit_length(), 128)),
            (blocks(result.numel(), BLOCK), BLOCK),
            (batch * blocks(steps, FRAME_BLOCK), FRAME_BLOCK),
        )
        if all(KERNEL(programs, tensors, numbers, (phase, block)) for phase, (programs, block) in enumerate(launches)):
            return result
    chances = _chances_by_class(log_probs, targets, lengths, losses, log_alpha, blank)
    result = log_probs.exp().sub_(chances).mul_(grad[:, None])
    result.masked_fill_((losses == math.inf)[:, None], 0.0 if zero_infinity else math.nan)
    return result.masked_fill_((torch.arange(steps, device=losses.device)[:, None] >= lengths[0])[:, :, None], 0.0)


def _chances_by_class(
    log_probs: torch.Tensor,
    targets: torch.Tensor,
    lengths: torch.Tensor,
    losses: torch.Tensor,
    log_alpha: torch.Tensor,
    blank: int,
) -> torch.Tensor:
    """The chance that each frame emits each class, given the target, in plain torch.

    That needs the backward variables beta. They are the forward variables of the same problem with time and labels
    reversed, so the native forward kernel can compute them.
    """
    (steps, batch, classes), states, device = log_probs.shape, log_alpha.shape[2], log_probs.device
    frames, letters, starts = lengths[:, :, None]
    time, state = torch.arange(steps, device=device), torch.arange(states, device=device)
    times_back, states_back = frames - 1 - time, 2 * letters - state  # negative in the padding
    unused = states_back < 0
    times_back, states_back = times_back.clamp_(min=0), states_back.clamp_(min=0)
    is_label = (state % 2 == 1) & ~unused  # the other states are the blanks around the labels
    labels = torch.where(is_label, targets.take((starts + state // 2) * is_label), blank)

    reversed_probs = log_probs.gather(0, times_back.T[:, :, None].expand(steps, batch, classes))
    reversed_targets = labels.gather(1, states_back)[:, 1::2].contiguous()
    _, mirrored = torch._ctc_loss(reversed_probs, reversed_targets, *lengths[:2].tolist(), blank)
    samples = torch.arange(batch, device=device)[:, None]
    log_beta = mirrored[samples[:, None], times_back[:, None], states_back[:, :, None]]

    # These are (batch, states, steps). Alpha and beta both count the emission.
    emitted = log_probs.permute(1, 2, 0).gather(1, labels[:, :, None].expand(batch, states, steps))
    chances = log_beta.add_(log_alpha.transpose(1, 2)).add_(losses[:, None, None]).sub_(emitted).exp_()
    chances.masked_fill_(emitted == -math.inf, 0.0)
    keys = labels.add(samples, alpha=classes).masked_fill_(unused, batch * classes)
    by_class = groups.reduce(chances.reshape(batch * states, steps), *groups.sort(keys.view(-1), batch * classes))
    return by_class.view(batch, classes, steps).permute(2, 0, 1)
