"""How one axis of a resize or a pooling reads its input.

Each rule takes the input's length and the outputs' numbers as a float64 column. It returns two tensors with a row for
each output: the positions that it reads, and their weights. `band` turns that around for the backward pass.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

Taps = tuple[torch.Tensor, torch.Tensor]
Rule = Callable[..., Taps]

LONG = 4096  # a shorter axis is worked out sooner on the CPU


@dataclass(frozen=True, eq=False)
class Band:
    """Input `i` fed the outputs `first[i] + k`, with weight `weights[k, i]`. All of those outputs exist."""

    first: torch.Tensor
    weights: torch.Tensor
    width: int


@functools.lru_cache(maxsize=4096)
def band(rule: Rule, inputs: int, outputs: int, options: tuple[Any, ...], dtype: Any, device: Any) -> Band:
    numbers = torch.arange(outputs, device=device if max(inputs, outputs) > LONG else "cpu")[:, None]
    positions, weights = torch.broadcast_tensors(*rule(inputs, numbers.double(), *options))
    read = weights != 0
    readers = numbers.expand_as(read)[read]
    positions, weights = positions[read].long(), weights[read]
    first = readers.new_full((inputs,), outputs).scatter_reduce_(0, positions, readers, "amin")
    width = int((readers - first[positions]).max()) + 1 if len(readers) else 1
    first.clamp_(max=outputs - width)
    table = weights.new_zeros(width * inputs).index_add_(0, (readers - first[positions]) * inputs + positions, weights)
    result = Band(first.to(device, torch.int32), table.view(width, inputs).to(device, dtype), width)
    if table.is_cuda:  # the next call may come on another stream
        torch.cuda.current_stream(device).synchronize()
    return result


def _count(length: int, like: torch.Tensor) -> torch.Tensor:
    return torch.arange(length, dtype=like.dtype, device=like.device)


def identity(inputs: int, outputs: torch.Tensor) -> Taps:
    return outputs, torch.ones_like(outputs)


def _step(inputs: int, outputs: torch.Tensor, align_corners: bool, scale: float | None) -> float:
    """The distance between neighbouring outputs, in inputs."""
    if align_corners:
        return (inputs - 1) / (len(outputs) - 1) if len(outputs) > 1 else 0.0
    return 1 / scale if scale is not None and scale > 0 else inputs / len(outputs)


def _centres(inputs: int, outputs: torch.Tensor, align_corners: bool, scale: float | None) -> torch.Tensor:
    shift = 0.0 if align_corners else 0.5
    return (outputs + shift) * _step(inputs, outputs, align_corners, scale) - shift


def _triangle(distance: torch.Tensor) -> torch.Tensor:
    return (1 - distance.abs()).clamp(min=0)


def _keys_cubic(distance: torch.Tensor, a: float) -> torch.Tensor:
    x = distance.abs().clamp(max=2)
    return torch.where(x < 1, ((a + 2) * x - (a + 3)) * x * x + 1, (((x - 5) * x + 8) * x - 4) * a)


def linear(inputs: int, outputs: torch.Tensor, align_corners: bool, scale: float | None) -> Taps:
    centres = _centres(inputs, outputs, align_corners, scale).clamp(min=0)
    positions = centres.floor() + _count(2, outputs)
    return positions.clamp(max=inputs - 1), _triangle(positions - centres)


def cubic(inputs: int, outputs: torch.Tensor, align_corners: bool, scale: float | None) -> Taps:
    centres = _centres(inputs, outputs, align_corners, scale)
    positions = centres.floor() - 1 + _count(4, outputs)
    return positions.clamp(0, inputs - 1), _keys_cubic(positions - centres, -0.75)


def _antialiased(
    curve: Callable[[torch.Tensor], torch.Tensor], radius: int, inputs: int, outputs: torch.Tensor, step: float
) -> Taps:
    stretch = max(step, 1.0)
    centres = (outputs + 0.5) * step
    positions = (centres - radius * stretch + 0.5).floor().clamp(min=0) + _count(int(2 * radius * stretch) + 2, outputs)
    weights = curve((positions + 0.5 - centres) / stretch) * (positions < inputs)
    total = weights.sum(1, keepdim=True)
    return positions, weights / torch.where(total == 0, 1.0, total)


def antialiased_linear(inputs: int, outputs: torch.Tensor, align_corners: bool, scale: float | None) -> Taps:
    return _antialiased(_triangle, 1, inputs, outputs, _step(inputs, outputs, align_corners, scale))


def antialiased_cubic(inputs: int, outputs: torch.Tensor, align_corners: bool, scale: float | None) -> Taps:
    curve = functools.partial(_keys_cubic, a=-0.5)
    return _antialiased(curve, 2, inputs, outputs, _step(inputs, outputs, align_corners, scale))


def adaptive(inputs: int, outputs: torch.Tensor, average: bool) -> Taps:
    edges, count = outputs.long() * inputs, len(outputs)
    start, end = edges // count, (edges + inputs + count - 1) // count
    positions = start + _count(inputs // count + 2, start)
    inside = (positions < end).double()
    return positions, inside / (end - start) if average else inside


def sliding_max(inputs: int, outputs: torch.Tensor, size: int, stride: int, padding: int, dilation: int) -> Taps:
    positions = outputs * stride - padding + _count(size, outputs) * dilation
    return positions, ((positions >= 0) & (positions < inputs)).double()


def fractional_max(inputs: int, outputs: torch.Tensor, size: int) -> Taps:
    """All that a window may read. Chance moves it by one at most, and rounding by one more either way."""
    step = (inputs - size) / max(len(outputs) - 1, 1)
    starts = torch.where(outputs == len(outputs) - 1, inputs - size, (outputs * step).floor())
    return sliding_max(inputs, starts, size + 3, stride=1, padding=1, dilation=1)


def sliding_average(
    inputs: int, outputs: torch.Tensor, size: int, stride: int, padding: int, count_padding: bool, divisor: int | None
) -> Taps:
    positions, inside = sliding_max(inputs, outputs, size, stride, padding, 1)
    counted = positions < inputs + padding if count_padding else inside
    return positions, inside / (divisor or counted.sum(1, keepdim=True).clamp(min=1))
