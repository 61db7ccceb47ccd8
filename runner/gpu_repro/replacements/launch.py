"""Start Triton kernels and allocate their outputs, at as little cost on the host as we can."""

from __future__ import annotations

import functools
import importlib
import math
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

Tensors = Sequence[torch.Tensor]

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
INT32_LIMIT = 2**31 - 2**16  # leaves room for the tail of a block
UP_TO_FLOAT32 = (torch.float32, torch.bfloat16, torch.float16)
FLOATS = (*UP_TO_FLOAT32, torch.float64)


class Kernel:
    """The function `name` in `kernels/name.py`, compiled on first use."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._compiled: dict[tuple[Any, ...], Any] = {}
        self._captured: list[Tensors] = []  # a CUDA graph reads its tables long after their owner has dropped them
        self._failed = False

    def __call__(self, programs: int, tensors: Tensors, numbers: Sequence[float], constants: Sequence[int]) -> bool:
        """Runs the kernel with these arguments, in this order. Returns False if Triton does not work here."""
        device = tensors[0].get_device()
        if self._failed or not (device >= 0 or INTERPRETED):
            return False
        if device >= 0 and device != torch._C._cuda_getDevice():
            with torch.cuda.device(device):
                return self(programs, tensors, numbers, constants)
        key = _key(tensors, numbers, constants)
        if (compiled := self._compiled.get(key)) is not None:
            _start(compiled, programs, torch._C._cuda_getCurrentRawStream(device), tensors, (*numbers, *constants))
            return True
        try:
            compiled = self._function[(programs,)](*tensors, *numbers, *constants)
        except Exception as error:  # no Triton, no C compiler, or a GPU that it does not support
            self._failed = True
            warnings.warn(f"gpu-repro cannot run its Triton kernel {self._name}: {error!r}", stacklevel=2)
            return False
        if key and _starts_directly():
            self._compiled[key] = compiled
        return True

    def bind(
        self, programs: int, tables: Tensors, numbers: Sequence[int], constants: Sequence[int]
    ) -> Callable[[Tensors], bool]:
        """For a call that is repeated with only its first tensors changing, in neither type nor device."""
        compiled = None
        rest = (*[table.data_ptr() for table in tables], *numbers, *constants)
        device = tables[0].get_device()

        def launch(tensors: Tensors) -> bool:
            nonlocal compiled
            if device >= 0:
                stream = torch._C._cuda_getCurrentRawStream(device)
                if stream and torch._C._cuda_isCurrentStreamCapturing():  # which the default stream never is
                    self._captured.append(tables)
                if compiled is not None and not self._failed and device == torch._C._cuda_getDevice():
                    _start(compiled, programs, stream, tensors, rest)
                    return True
            started = self(programs, (*tensors, *tables), numbers, constants)
            compiled = self._compiled.get(_key((*tensors, *tables), numbers, constants))
            return started

        return launch

    @functools.cached_property
    def _function(self) -> Any:
        return getattr(importlib.import_module(f".kernels.{self._name}", __package__), self._name)


def _key(tensors: Tensors, numbers: Sequence[float], constants: Sequence[int]) -> tuple[Any, ...]:
    """All that tells two compilations apart, as none depends on values or alignment. Empty for 64-bit sizes."""
    if max(numbers) >= INT32_LIMIT:
        return ()
    return (tensors[0].get_device(), *[tensor.dtype for tensor in tensors], *constants)


def _start(compiled: Any, programs: int, stream: int, tensors: Tensors, rest: Sequence[float]) -> None:
    """Skips Triton's argument binding and hooks, which take longer than most of these kernels."""
    addresses = [tensor.data_ptr() for tensor in tensors]
    compiled.run(
        programs, 1, 1, stream, compiled.function, compiled.packed_metadata, None, None, None, *addresses, *rest
    )


def _starts_directly() -> bool:
    """Whether this Triton is one whose launcher takes the arguments that `_start` gives it."""
    major, minor = importlib.import_module("triton").__version__.split(".")[:2]
    return (3, 3) <= (int(major), int(minor)) <= (3, 7) and not INTERPRETED


def empty(
    like: torch.Tensor, shape: tuple[int, ...], dtype: Any, strides: tuple[int, ...] | None = None
) -> torch.Tensor:
    """An output that a kernel fills completely, so it can do without the NaN fill of strict mode."""
    if strides is None:
        strides = tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])
    if like.is_cuda and like.get_device() == torch._C._cuda_getDevice():
        return torch._C._dynamo.guards._empty_strided_cuda(shape, strides, dtype)
    return torch.empty_strided(shape, strides, dtype=dtype, device=like.device)


def accumulator(dtype: torch.dtype) -> torch.dtype:
    """The type in which values of this type are summed."""
    if dtype in (torch.float16, torch.bfloat16):
        return torch.float32
    return dtype if dtype.is_floating_point or dtype.is_complex else torch.int64


def blocks(count: int, size: int) -> int:
    return -(-count // size)
