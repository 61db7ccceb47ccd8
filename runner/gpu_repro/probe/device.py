"""Fingerprint dense CUDA tensors where they lie, without making the host wait."""

import contextlib
import itertools
import operator
import os
from array import array
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch

from . import mixing
from .tensors import has_memory

CACHED_TABLES = 64

_size = operator.attrgetter("nbytes")
_dtype = operator.attrgetter("dtype")


class DeviceHasher:
    def __init__(self, kernel_cache: str) -> None:
        self._kernel_cache = kernel_cache
        self._kernel: ModuleType | None = None
        self._one: dict[int, Any] = {}  # compiled, by device
        self._tables: dict[object, tuple[torch.Tensor, int]] = {}
        self.method = "triton"

    def many(self, tensors: list[torch.Tensor], addresses: tuple[int, ...]) -> torch.Tensor:
        """One number for each tensor. All are dense, aligned and on the current device."""
        if self._triton() is None:
            empty = tensors[0].new_empty(0)
            return torch.stack([mixing.fingerprint(t if has_memory(t) else empty) for t in tensors])
        return self._launch(tensors, addresses)

    def one(self, tensor: torch.Tensor, out: torch.Tensor, index: int) -> None:
        """Add a tensor's fingerprint to `out[index]`."""
        kernel = self._triton()
        if kernel is None:
            out[index] += mixing.fingerprint(tensor)
        else:
            grid = (-(-tensor.nbytes // kernel.BLOCK_BYTES), 1, 1)
            self._one[torch.cuda.current_device()][grid](tensor.data_ptr(), tensor.nbytes, out.data_ptr() + 8 * index)

    def _launch(self, tensors: list[torch.Tensor], addresses: tuple[int, ...]) -> torch.Tensor:
        assert self._kernel is not None
        device = tensors[0].device
        stream = torch._C._cuda_getCurrentRawStream(device.index)
        key = (stream, addresses, tuple(map(_size, tensors)), tuple(map(_dtype, tensors)))
        if key not in self._tables:
            if len(self._tables) >= CACHED_TABLES:
                del self._tables[next(iter(self._tables))]
            self._tables[key] = _table(tensors, addresses, self._kernel.BLOCK_BYTES)
        table, blocks = self._tables[key]
        out = torch.zeros(len(tensors), dtype=torch.int64, device=device)
        self._kernel.fingerprint_many[(blocks,)](table, len(tensors), out, num_warps=8)
        return out

    def _triton(self) -> ModuleType | None:
        """The kernels, once they have matched the plain path on the current device."""
        device = torch.cuda.current_device()
        if device not in self._one and self.method == "triton":
            try:
                with _variable("TRITON_CACHE_DIR", self._kernel_cache):  # compile once for all runs
                    self._try_kernels(device)
            except Exception:  # no Triton, no C compiler, or a card that it does not support
                self._kernel, self.method = None, "torch"
        return self._kernel

    def _try_kernels(self, device: int) -> None:
        from . import kernel

        self._kernel = kernel
        sample = torch.arange(40_001, device=device).to(torch.bfloat16)
        many = self._launch([sample], (sample.data_ptr(),))
        one = torch.zeros_like(many)
        launch = kernel.fingerprint_one[(2,)]
        # Calling the compiled kernel skips Triton's argument binding, the larger part of a launch.
        self._one[device] = launch(sample.data_ptr(), sample.nbytes, one.data_ptr(), num_warps=8)
        if not many.item() == one.item() == mixing.fingerprint(sample).item():
            raise ArithmeticError("the Triton kernel and the plain path disagree")


def _table(tensors: list[torch.Tensor], addresses: tuple[int, ...], block_bytes: int) -> tuple[torch.Tensor, int]:
    sizes = [tensor.nbytes if has_memory(tensor) else 0 for tensor in tensors]
    *firsts, blocks = itertools.accumulate((-(-size // block_bytes) or 1 for size in sizes), initial=0)
    formats = zip(*(mixing.FLOATS.get(tensor.dtype, mixing.NOT_FLOAT) for tensor in tensors), strict=True)
    columns = array("q", itertools.chain(addresses, sizes, firsts, *formats))
    host = torch.frombuffer(columns, dtype=torch.int64).pin_memory()
    return host.to(tensors[0].device, non_blocking=True), blocks


@contextlib.contextmanager
def _variable(name: str, value: str) -> Iterator[None]:
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before
