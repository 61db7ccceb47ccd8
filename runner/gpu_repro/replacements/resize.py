"""The backward pass of linear, cubic and antialiased resizing. The forward pass is deterministic as it is."""

from __future__ import annotations

import torch

from . import axis_weights, windows
from .routing import Declined


def backward(
    rule: axis_weights.Rule,
    keeps_layout: bool,
    grad: torch.Tensor,
    output_size: list[int],
    input_size: list[int],
    align_corners: bool,
    *scales: float | None,
) -> torch.Tensor:
    """`keeps_layout` says whether the native op answers a channels-last gradient with one."""
    dims = len(output_size)
    if grad.shape[2:] != tuple(output_size):
        raise Declined
    axes: tuple[windows.Axis, ...]
    if output_size == input_size[2:]:  # the native op copies, whatever the scales
        axes = ((axis_weights.identity, ()),) * dims
    else:  # the dispatcher leaves out the last scales if they are None
        axes = tuple([(rule, (align_corners, scale)) for scale in (*scales, None, None, None)[:dims]])
    return windows.backward(grad, tuple(input_size), axes, keeps_layout and windows.is_channels_last(grad))
