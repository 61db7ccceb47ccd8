"""One 64-bit number for each tensor of any kind, which arrives when the device gets to it."""

import ctypes
import hashlib
from collections import defaultdict
from collections.abc import Callable
from typing import Generic, TypeVar

import torch

from . import mixing
from .device import DeviceHasher
from .tensors import PLAIN, is_dense, pieces

T = TypeVar("T")
MASK = (1 << 64) - 1
FLAGS = mixing.NON_FINITE | mixing.HAS_NAN


class Later(Generic[T]):
    """A value that can be read without waiting once all of its CUDA events are done."""

    def __init__(self, read: Callable[[], T], events: list[torch.cuda.Event] | None = None) -> None:
        self.read = read
        self.events = events or []

    def ready(self) -> bool:
        return all(event.query() for event in self.events)

    def result(self) -> T:
        for event in self.events:
            event.synchronize()
        return self.read()


def to_host(tensor: torch.Tensor) -> Later[torch.Tensor]:
    """A copy of the tensor as it is now."""
    if not tensor.is_cuda:
        copy = tensor.to("cpu", copy=True)
        return Later(lambda: copy)
    copy = tensor.to("cpu", non_blocking=True)
    done = torch.cuda.Event()
    done.record(torch.cuda.current_stream(tensor.device))
    return Later(lambda: copy, [done])


def host_fingerprint(tensor: torch.Tensor) -> int:
    memory = (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())
    return int.from_bytes(hashlib.sha1(memory, usedforsecurity=False).digest()[:8], "little") & ~FLAGS


class Fingerprinter:
    def __init__(self, kernel_cache: str) -> None:
        self.device = DeviceHasher(kernel_cache)
        self.gpu: int | None = None  # the card on which we last saw tensors

    def take(self, tensors: list[torch.Tensor], flags: bool = False) -> Later[list[int]]:
        """`flags` asks for the non-finite bits on the CPU too. On a GPU they cost nothing."""
        if addresses := _direct_addresses(tensors):
            return self._on_gpu(tensors, addresses)
        found: list[tuple[int, int]] = []
        by_gpu: defaultdict[int, list[tuple[int, torch.Tensor]]] = defaultdict(list)
        for index, tensor in enumerate(tensors):
            for piece in pieces(tensor):
                if piece.is_cuda:
                    by_gpu[piece.get_device()].append((index, piece))
                else:
                    bits = int(mixing.flags_of(piece.detach())) if flags else 0
                    found.append((index, host_fingerprint(piece) | bits))
        waiting = []
        for group in by_gpu.values():
            dense = [piece for _, piece in group]
            launched = self._on_gpu(dense, tuple(piece.data_ptr() for piece in dense))
            waiting.append(([index for index, _ in group], launched))
        count = len(tensors)

        def combine() -> list[int]:
            totals = [0] * count
            arrived = [pair for owners, later in waiting for pair in zip(owners, later.read(), strict=True)]
            for index, value in found + arrived:
                total = (totals[index] & ~FLAGS) * mixing.FIRST + (value & ~FLAGS)
                totals[index] = (total | (totals[index] | value) & FLAGS) & MASK
            return totals

        return Later(combine, [event for _, later in waiting for event in later.events])

    def _on_gpu(self, tensors: list[torch.Tensor], addresses: tuple[int, ...]) -> Later[list[int]]:
        self.gpu = tensors[0].get_device()
        with torch.cuda.device(self.gpu):
            copied = to_host(self.device.many(tensors, addresses))
        return Later(lambda: [value & MASK for value in copied.read().tolist()], copied.events)


def _direct_addresses(tensors: list[torch.Tensor]) -> tuple[int, ...]:
    """The usual case, tested in bulk because it is on every step's path: dense, and on one card."""
    if not tensors or not tensors[0].is_cuda or not PLAIN.issuperset(map(type, tensors)):
        return ()
    try:
        addresses = tuple(map(torch.Tensor.data_ptr, tensors))
        dense = all(map(torch.Tensor.is_contiguous, tensors)) or all(map(is_dense, tensors))
    except RuntimeError:  # a sparse tensor has no address
        return ()
    one_card = len(set(map(torch.Tensor.get_device, tensors))) == 1
    special = any(map(torch.Tensor.is_complex, tensors)) or tensors[0].is_nested
    aligned = not any(address & 3 for address in addresses)
    return addresses if dense and one_card and aligned and not special else ()
