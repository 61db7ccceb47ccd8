"""Fingerprint dense CUDA tensors in place, without making the CPU wait.

Many training loops are CPU-bound, so what counts here is microseconds of Python: the kernels take plain addresses, and
are launched without Triton's argument binding.
"""

import contextlib
import functools
import itertools
import operator
import os
from array import array
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from ..torch_compat import raw_stream
from . import reference_hash
from .reference_hash import BLOCK_BYTES
from .tensors import LOWEST_ADDRESS, has_memory

ASYNCHRONOUS_BYTES = 1 << 16  # CUDA uploads this much from ordinary memory without waiting

size_of = operator.attrgetter("nbytes")
dtype_of = operator.attrgetter("dtype")


class TensorTable(NamedTuple):
    """The addresses, sizes and formats of a list of tensors, uploaded for the kernel that hashes them all."""

    columns: torch.Tensor
    address: int
    device: int
    rows: int
    blocks: int


class Kernels(NamedTuple):
    """The two Triton kernels, compiled for one device."""

    one: Any
    many: Any


class DeviceHasher:
    """Launches the hash kernels, or plain torch ops where Triton fails. Each method works on the current device."""

    def __init__(self, kernel_cache: str) -> None:
        self._kernel_cache = kernel_cache
        self._kernels: dict[int, Kernels | None] = {}
        self.method = "triton"

    def one(self, tensor: torch.Tensor, device: int, out: torch.Tensor, slot: int) -> None:
        """Hash one tensor into `out[slot]`, which must be zero. It leaves out the flags, and needs no table."""
        if kernels := self.kernels(device):
            size = tensor.nbytes
            launch = kernels.one[-(-size // BLOCK_BYTES), 1, 1]
            launch(tensor.data_ptr(), size, out.data_ptr() + 8 * slot, stream=raw_stream(device))
        else:
            out[slot] = reference_hash.fingerprint(tensor) >> reference_hash.FLAG_BITS << reference_hash.FLAG_BITS

    def many(self, tensors: list[torch.Tensor], table: TensorTable, out: torch.Tensor, slot: int) -> None:
        """Hash each tensor, with the flags, into the slots of `out` from `slot` on, which must be zero."""
        if kernels := self.kernels(table.device):
            launch = kernels.many[table.blocks, 1, 1]
            launch(table.address, table.rows, out.data_ptr() + 8 * slot, stream=raw_stream(table.device))
        else:
            for index, tensor in enumerate(tensors, slot):
                if has_memory(tensor):
                    out[index] = reference_hash.fingerprint(tensor)

    def kernels(self, device: int) -> Kernels | None:
        """Return the device's kernels, which are compiled on first use, or None if they do not work there."""
        if device not in self._kernels:
            try:
                with _environment_variable("TRITON_CACHE_DIR", self._kernel_cache):  # compile once for all runs
                    self._compile_and_verify(device)
            except Exception:  # no Triton, no C compiler, or a GPU that it does not support
                self._kernels[device], self.method = None, "torch"
        return self._kernels[device]

    def _compile_and_verify(self, device: int) -> None:
        """Compile the kernels, and check them against the reference hash."""
        from . import triton_kernels

        sample = torch.arange(40_001, device=device).to(torch.bfloat16)
        table = make_table([sample], (sample.data_ptr(),), (sample.nbytes,))
        out = torch.zeros(3, dtype=torch.int64, device=device)
        self._kernels[device] = Kernels(
            triton_kernels.fingerprint_one[1,](sample.data_ptr(), 4, out.data_ptr(), num_warps=4),
            triton_kernels.fingerprint_many[1,](table.address, 1, out.data_ptr(), num_warps=4),
        )
        self.one(sample, device, out, 1)
        self.many([sample], table, out, 2)
        if out[1:].tolist() != [reference_hash.fingerprint(sample).item()] * 2:
            raise ArithmeticError("the Triton kernels and the plain path disagree")


def make_table(tensors: list[torch.Tensor], addresses: tuple[int, ...], sizes: tuple[int, ...]) -> TensorTable:
    """Build the table for dense tensors on one GPU, and upload it without waiting."""
    if min(addresses) < LOWEST_ADDRESS:
        sizes = tuple(size if has_memory(tensor) else 0 for size, tensor in zip(sizes, tensors, strict=True))
    rest, blocks = _other_columns(sizes, tuple(map(dtype_of, tensors)))
    on_cpu = torch.frombuffer(array("q", addresses) + rest, dtype=torch.int64)
    if on_cpu.nbytes > ASYNCHRONOUS_BYTES:
        on_cpu = on_cpu.pin_memory()
    columns = on_cpu.to(tensors[0].device, non_blocking=True)
    return TensorTable(columns, columns.data_ptr(), columns.get_device(), len(tensors), blocks)


@functools.lru_cache(64)
def _other_columns(sizes: tuple[int, ...], dtypes: tuple[torch.dtype, ...]) -> tuple["array[int]", int]:
    """Return the table's columns after the addresses, and the number of blocks.

    They are cached, because gradients change their addresses from step to step and keep all else.
    """
    *firsts, blocks = itertools.accumulate((-(-size // BLOCK_BYTES) or 1 for size in sizes), initial=0)
    formats = zip(*(reference_hash.FLOATS.get(dtype, reference_hash.NOT_FLOAT) for dtype in dtypes), strict=True)
    return array("q", itertools.chain(sizes, firsts, *formats)), blocks


@contextlib.contextmanager
def _environment_variable(name: str, value: str) -> Iterator[None]:
    """Set a variable for the duration of a `with` block."""
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before
