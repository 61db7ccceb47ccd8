"""Compute one 64-bit fingerprint for each tensor of any kind, to be read later, when the GPU has got to it."""

import ctypes
import functools
import hashlib
import operator
import struct
from array import array
from collections import defaultdict
from collections.abc import Callable

import torch

from ..torch_compat import current_gpu, raw_stream
from . import reference_hash
from .device_buffers import DeviceBuffers
from .gpu_hash import DeviceHasher, TensorTable, make_table, size_of
from .tensors import PLAIN_TYPES, dense_pieces, is_dense

MASK = (1 << 64) - 1
FLAGS = reference_hash.NON_FINITE | reference_hash.HAS_NAN
CACHED_TABLES = 64

# The stream, the addresses, the sizes, and one type, since a cast from one half precision to the other keeps the rest.
TableKey = tuple[int, tuple[int, ...], tuple[int, ...], torch.dtype]
PendingHashes = Callable[[], bytes]  # eight bytes for each tensor; it waits if they have not arrived


class Fingerprinter:
    """Hashes tensors on their own device. Each method returns a function that reads the result.

    The flags are the two lowest bits of a fingerprint, which say whether the tensor has a NaN or an infinity.
    """

    def __init__(self, kernel_cache: str) -> None:
        self.hasher = DeviceHasher(kernel_cache)
        self.buffers = DeviceBuffers()
        self.gpu: int | None = None  # the GPU on which we last saw tensors
        self._tables: dict[object, TensorTable] = {}

    def one(self, tensor: torch.Tensor) -> PendingHashes:
        """Hash one tensor, without the flags. It uploads no table, which suits tensors that last only a step."""
        parts = [self._one_dense(piece) if piece.is_cuda else _on_cpu(piece, False) for piece in dense_pieces(tensor)]
        return parts[0] if len(parts) == 1 else lambda: _combined(b"".join(part() for part in parts))

    def _one_dense(self, tensor: torch.Tensor) -> PendingHashes:
        """Hash one dense CUDA tensor, on its GPU."""
        device = self.gpu = tensor.get_device()
        if device != current_gpu():
            with torch.cuda.device(device):
                return self._one_dense(tensor)
        buffer, slot = self.buffers.reserve(device, 1)
        self.hasher.one(tensor, device, buffer.numbers, slot)
        return functools.partial(buffer.read, slot, 1)

    def many(self, tensors: list[torch.Tensor]) -> PendingHashes:
        """Hash a list of tensors, with the flags, in one launch for each GPU."""
        if table := self._table_for(tensors):
            return self._launch(tensors, table)
        found = [dense_pieces(tensor) for tensor in tensors]
        by_gpu: defaultdict[int, list[torch.Tensor]] = defaultdict(list)
        # For each piece of each tensor: its hash if it is on the CPU, else its GPU and its offset in that GPU's result.
        places: list[list[PendingHashes | tuple[int, int]]] = []
        for parts in found:
            places.append([])
            for piece in parts:
                if piece.is_cuda:
                    by_gpu[piece.get_device()].append(piece)
                    places[-1].append((piece.get_device(), 8 * (len(by_gpu[piece.get_device()]) - 1)))
                else:
                    places[-1].append(_on_cpu(piece, True))
        launched = {}
        for gpu, dense in by_gpu.items():
            key = _key(dense)
            launched[gpu] = self._launch(dense, self._tables.get(key) or self._new_table(dense, key))

        def read() -> bytes:
            arrived = {gpu: later() for gpu, later in launched.items()}
            return b"".join(
                _combined(b"".join(arrived[p[0]][p[1] : p[1] + 8] if isinstance(p, tuple) else p() for p in parts))
                for parts in places
            )

        return read

    def value(self, scalar: torch.Tensor) -> Callable[[], float]:
        """Copy a scalar's present value, to be read later."""
        if not scalar.is_cuda:
            number: float = scalar.item()
            return lambda: number
        self.gpu = scalar.get_device()
        buffer, slot = self.buffers.reserve(scalar.get_device(), 1)
        buffer.floats[slot] = scalar.detach()
        return lambda: struct.unpack("d", buffer.read(slot, 1))[0]

    def _table_for(self, tensors: list[torch.Tensor]) -> TensorTable | None:
        """Return the kernel's table if all tensors are dense and on one GPU, which is the common case.

        It is cached for as long as they keep their addresses.
        """
        if not tensors or not tensors[0].is_cuda:
            return None
        try:
            key = _key(tensors)
        except (RuntimeError, ValueError):  # a sparse tensor has no address
            return None
        if table := self._tables.get(key):
            return table
        simple = (
            PLAIN_TYPES.issuperset(map(type, tensors))
            and not functools.reduce(operator.or_, key[1]) & 3
            and len(set(map(torch.Tensor.get_device, tensors))) == 1
            and (all(map(torch.Tensor.is_contiguous, tensors)) or all(map(is_dense, tensors)))
        )
        return self._new_table(tensors, key) if simple else None

    def _new_table(self, tensors: list[torch.Tensor], key: TableKey) -> TensorTable:
        if len(self._tables) >= CACHED_TABLES:
            self._tables.clear()
        table = self._tables[key] = make_table(tensors, key[1], key[2])
        return table

    def _launch(self, tensors: list[torch.Tensor], table: TensorTable) -> PendingHashes:
        """Hash the tensors of one table, on its GPU."""
        self.gpu = table.device
        if table.device != current_gpu():
            with torch.cuda.device(table.device):
                return self._launch(tensors, table)
        buffer, slot = self.buffers.reserve(table.device, table.rows)
        self.hasher.many(tensors, table, buffer.numbers, slot)
        return functools.partial(buffer.read, slot, table.rows)


def _key(tensors: list[torch.Tensor]) -> TableKey:
    stream = raw_stream(tensors[0].get_device())
    return stream, tuple(map(torch.Tensor.data_ptr, tensors)), tuple(map(size_of, tensors)), tensors[0].dtype


def cpu_fingerprint(tensor: torch.Tensor) -> int:
    """Hash the memory of a dense CPU tensor with SHA-1, leaving the flags zero."""
    memory = (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())
    return int.from_bytes(hashlib.sha1(memory, usedforsecurity=False).digest()[:8], "little") & ~FLAGS


def _on_cpu(tensor: torch.Tensor, flags: bool) -> PendingHashes:
    data = struct.pack("Q", cpu_fingerprint(tensor) | (int(reference_hash.flags_of(tensor.detach())) if flags else 0))
    return lambda: data


def _combined(parts: bytes) -> bytes:
    """Combine the fingerprints of a tensor's pieces into one."""
    total = flags = 0
    for value in array("Q", parts):
        total, flags = total * reference_hash.FIRST + (value & ~FLAGS), flags | value & FLAGS
    return struct.pack("Q", total & MASK | flags)
