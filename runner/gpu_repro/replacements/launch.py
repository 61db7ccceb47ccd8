"""Start Triton kernels and allocate their outputs, at as little cost on the host as we can."""

from __future__ import annotations

import functools
import importlib
import os
import warnings
from collections.abc import Sequence
from typing import Any

import torch

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
INT32_LIMIT = 2**31 - 2**16  # leaves room for the tail of a block
FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


class Kernel:
    """The function `name` in `kernels/name.py`, compiled on first use."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._compiled: dict[tuple[Any, ...], Any] = {}
        self._failed = False

    def usable(self, tensor: torch.Tensor) -> bool:
        return (tensor.is_cuda or INTERPRETED) and not self._failed

    def __call__(
        self, programs: int, tensors: Sequence[torch.Tensor], sizes: Sequence[int], constants: Sequence[int]
    ) -> bool:
        """Runs the kernel with these arguments, in this order. Returns False if Triton does not work here."""
        device = tensors[0].get_device()
        if device >= 0 and device != torch._C._cuda_getDevice():
            with torch.cuda.device(device):
                return self(programs, tensors, sizes, constants)
        # No kernel is specialised on values or alignment, so this is all that tells two compilations apart.
        key = (device, *[tensor.dtype for tensor in tensors], *constants)
        narrow = max(sizes) < INT32_LIMIT
        if narrow and (compiled := self._compiled.get(key)) is not None:
            compiled[programs, 1, 1](*tensors, *sizes, *constants, stream=torch._C._cuda_getCurrentRawStream(device))
            return True
        try:
            compiled = self._function[(programs,)](*tensors, *sizes, *constants)
        except Exception as error:  # no Triton, no C compiler, or a card that it does not support
            self._failed = True
            warnings.warn(f"gpu-repro cannot run its Triton kernel {self._name}: {error!r}", stacklevel=2)
            return False
        if narrow and self._launches_directly:
            self._compiled[key] = compiled
        return True

    @functools.cached_property
    def _function(self) -> Any:
        return getattr(importlib.import_module(f".kernels.{self._name}", __package__), self._name)

    @functools.cached_property
    def _launches_directly(self) -> bool:
        """Before Triton 3.3 a compiled kernel took other arguments than its function, so there we keep to that."""
        major, minor = importlib.import_module("triton").__version__.split(".")[:2]
        return (int(major), int(minor)) >= (3, 3) and not INTERPRETED


def empty(shape: Sequence[int], like: torch.Tensor, dtype: torch.dtype, strides: Sequence[int]) -> torch.Tensor:
    """An output that a kernel fills completely, so it can do without the NaN fill of strict mode."""
    if like.is_cuda and like.get_device() == torch._C._cuda_getDevice():
        return torch._C._dynamo.guards._empty_strided_cuda(tuple(shape), tuple(strides), dtype)
    return torch.empty_strided(shape, strides, dtype=dtype, device=like.device)


def accumulator(dtype: torch.dtype) -> torch.dtype:
    """The type in which values of this type are summed."""
    if dtype in (torch.float16, torch.bfloat16):
        return torch.float32
    return dtype if dtype.is_floating_point or dtype.is_complex else torch.int64


def blocks(count: int, size: int) -> int:
    return -(-count // size)
