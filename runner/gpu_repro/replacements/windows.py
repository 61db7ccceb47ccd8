"""The backward pass shared by resizes and poolings.

PyTorch has every output add to its inputs, in whatever order the threads arrive. Here every input sums the outputs
that read it, in a fixed order. Weights of zero are skipped, so an Inf reaches only the inputs that fed it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._prims_common import make_channels_last_strides_for, make_contiguous_strides_for, suggest_memory_format

from . import axis_weights
from .launch import FLOATS, INT32_LIMIT, Kernel, Tensors, accumulator, blocks, empty
from .routing import Declined

Axis = tuple[axis_weights.Rule, tuple[Any, ...]]  # a rule and its options

KERNEL = Kernel("sum_windows")
BLOCK = 512
MOST_TAPS = 100  # with more outputs than this for each input, one pass for each axis is less work
CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
MOST_CACHED_BYTES = 2**27  # signals of ever new lengths would otherwise fill the GPU with tables

_cached_bytes = 0


@dataclass(frozen=True, eq=False)
class Pass:
    """One launch of the kernel, with all that can be worked out ahead."""

    bands: tuple[axis_weights.Band, ...]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    launch: Callable[[Tensors], bool]


def is_channels_last(tensor: torch.Tensor) -> bool:
    layout = CHANNELS_LAST.get(tensor.dim())
    if layout is None or tensor.is_contiguous():
        return False
    return bool(tensor.is_contiguous(memory_format=layout) or suggest_memory_format(tensor) == layout)


def backward(
    grad: torch.Tensor,
    shape: tuple[int, ...],
    axes: tuple[Axis, ...],
    channels_last: bool,
    winners: torch.Tensor | None = None,
) -> torch.Tensor:
    """The gradient of an input of this shape. `winners` are the indices that a max pooling returned."""
    passes = _plan(grad.shape, shape, axes, channels_last, winners is None, grad.dtype, grad.device)
    if not passes:
        return grad.new_zeros(shape)
    layout = CHANNELS_LAST[len(shape)] if channels_last else torch.contiguous_format
    grad = grad.contiguous(memory_format=layout) if channels_last else grad.contiguous()
    if winners is not None:
        if winners.shape != grad.shape or winners.device != grad.device:
            raise Declined
        winners = winners.contiguous(memory_format=layout)
    for step in passes:
        result = empty(grad, step.shape, step.dtype, step.strides)
        if not step.launch((grad, grad if winners is None else winners, result)):
            result.copy_(_plain_sum(grad, step) if winners is None else _plain_max(grad, winners, step))
        grad = result
    return grad


@functools.lru_cache(maxsize=1024)
def _plan(
    source: Sequence[int],
    target: tuple[int, ...],
    axes: tuple[Axis, ...],
    channels_last: bool,
    separable: bool,
    dtype: torch.dtype,
    device: torch.device,
) -> tuple[Pass, ...]:
    source, lead = tuple(source), len(target) - len(axes)
    if dtype not in FLOATS or len(source) != len(target) or source[:lead] != target[:lead]:
        raise Declined
    if 0 in source or 0 in target:
        return ()
    wide = accumulator(dtype)

    def make_pass(before: tuple[int, ...], after: tuple[int, ...], rules: Sequence[Axis], dtype: Any) -> Pass:
        missing = 3 - len(rules)  # the kernel always has three axes
        inputs, outputs = (1,) * missing + after[lead:], (1,) * missing + before[lead:]
        padded = [(axis_weights.identity, ())] * missing + list(rules)
        used = [
            axis_weights.band(rule, inputs[n], outputs[n], options, wide, device)
            for n, (rule, options) in enumerate(padded)
        ]
        inner = after[1] if channels_last else 1
        if inner * math.prod(outputs) >= INT32_LIMIT or max(band.weights.numel() for band in used) >= INT32_LIMIT:
            raise Declined
        strides = (make_channels_last_strides_for if channels_last else make_contiguous_strides_for)(after)
        tables = tuple(table for band in used for table in (band.first, band.weights))
        sizes = (math.prod(after), inner, *inputs, *outputs, *(band.width for band in used))
        launch = KERNEL.bind(blocks(sizes[0], BLOCK), tables, sizes, (len(rules), channels_last, not separable, BLOCK))
        return Pass(tuple(used[missing:]), after, tuple(strides), dtype, launch)

    whole = make_pass(source, target, axes, dtype)
    _charge(sum(band.first.nbytes + band.weights.nbytes for band in whole.bands))
    if not separable or len(axes) == 1 or math.prod(band.width for band in whole.bands) <= MOST_TAPS:
        return (whole,)
    passes = []
    for axis in range(len(axes)):  # outermost first, so that the largest tensor is read in whole rows
        after = target[: lead + axis + 1] + source[lead + axis + 1 :]
        rules = [axes[n] if n == axis else (axis_weights.identity, ()) for n in range(len(axes))]
        passes.append(make_pass(source, after, rules, dtype if axis == len(axes) - 1 else wide))
        source = after
    return tuple(passes)


def _charge(size: int) -> None:
    global _cached_bytes
    if _cached_bytes > MOST_CACHED_BYTES:
        _plan.cache_clear()
        axis_weights.band.cache_clear()
        _cached_bytes = 0
    _cached_bytes += size


def _plain_sum(grad: torch.Tensor, step: Pass) -> torch.Tensor:
    for dim, band in enumerate(step.bands, -len(step.bands)):
        grad, total = grad.movedim(dim, -1), 0
        for tap, weights in enumerate(band.weights):
            total = total + torch.where(weights != 0, grad.index_select(-1, band.first + tap) * weights, 0)
        grad = torch.movedim(total, -1, dim)
    return grad


def _plain_max(grad: torch.Tensor, winners: torch.Tensor, step: Pass) -> torch.Tensor:
    start = -len(step.bands)
    total = grad.new_zeros(step.shape, dtype=accumulator(grad.dtype))
    total.flatten(start).scatter_add_(-1, winners.flatten(start), grad.flatten(start).to(total.dtype))
    return total
