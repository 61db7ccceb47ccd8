"""The backward pass of the CTC loss.

The gradient needs the forward variables alpha and the backward variables beta. Beta is the alpha of the same problem
with time and labels reversed, so the native forward kernel, which is deterministic, computes it.
"""

from __future__ import annotations

import math

import torch

from . import groups
from .routing import Declined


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
    (steps, batch, classes), device = log_probs.shape, log_probs.device
    states = log_alpha.shape[2]  # the labels of the longest target, with a blank before, between and after them
    lengths = torch.tensor([input_lengths, target_lengths], device="cpu").to(device, non_blocking=True)
    frames, letters = lengths[:, :, None]
    time, state = torch.arange(steps, device=device), torch.arange(states, device=device)
    times_back, states_back = frames - 1 - time, 2 * letters - state  # negative in the padding
    past_end, unused = times_back < 0, states_back < 0
    times_back, states_back = times_back.clamp_(min=0), states_back.clamp_(min=0)

    labels = _labels_of_states(targets, letters, state, blank).masked_fill_(unused, blank)
    reversed_probs = log_probs.gather(0, times_back.T[:, :, None].expand(steps, batch, classes))
    reversed_targets = labels.gather(1, states_back)[:, 1::2].contiguous()
    _, mirrored = torch._ctc_loss(reversed_probs, reversed_targets, input_lengths, target_lengths, blank)
    samples = torch.arange(batch, device=device)[:, None]
    log_beta = mirrored[samples[:, None], times_back[:, None], states_back[:, :, None]]

    # The chance of being in each state at each time, as (batch, states, steps). Alpha and beta both count the emission.
    emitted = log_probs.permute(1, 2, 0).gather(1, labels[:, :, None].expand(batch, states, steps))
    chances = log_beta.add_(log_alpha.transpose(1, 2)).add_(losses[:, None, None]).sub_(emitted).exp_()
    keys = labels.add(samples, alpha=classes).masked_fill_(unused, batch * classes)
    by_class = groups.reduce(chances.reshape(batch * states, steps), *groups.sort(keys.view(-1), batch * classes))

    result = log_probs.exp().sub_(by_class.view(batch, classes, steps).permute(2, 0, 1)).mul_(grad[:, None])
    result.masked_fill_((losses == math.inf)[:, None], 0.0 if zero_infinity else math.nan)
    return result.masked_fill_(past_end.T[:, :, None], 0.0).contiguous()


def _labels_of_states(targets: torch.Tensor, letters: torch.Tensor, state: torch.Tensor, blank: int) -> torch.Tensor:
    """Even states are blanks and odd ones are the target's labels. States beyond a target's end hold anything."""
    labels = state.new_full((len(letters), len(state)), blank)
    longest = len(state) // 2
    if targets.dim() == 2:
        labels[:, 1::2] = targets[:, :longest]
    elif longest:  # the targets are laid end to end
        labels[:, 1::2] = targets[(letters.cumsum(0) - letters + state[:longest]).clamp_(max=len(targets) - 1)]
    return labels
