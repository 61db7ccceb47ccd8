"""Collect the fingerprints of single tensors, which stay on the GPU until a step ends."""

import os
from typing import Any

import torch

from .. import torch_compat
from ..context import Context
from ..fingerprint.fingerprinter import cpu_fingerprint
from ..fingerprint.gpu_hash import DeviceHasher
from ..fingerprint.tensors import dense_pieces
from ..no_tracing import without_tracing
from ..patching import Function
from .script_streams import wait_for_gpu

SLOTS = 1 << 16

HashSlots = list[int]  # indices into the values, one for each piece of a tensor


class HashBuffer:
    """Hashes tensors now and gives the values later: `add` returns indices into the next `take_values`."""

    def __init__(self, context: Context, hasher: DeviceHasher) -> None:
        self._hasher = hasher
        self.adding = False  # hashing calls ops too. Traced, they would take the slot that is being written.
        self._buffers: dict[int, torch.Tensor] = {}
        self._values: list[int] = []
        self._waiting: dict[int, list[int]] = {}  # by device: the places that its slots stand for
        os.register_at_fork(after_in_child=self._waiting.clear)
        context.patch(*torch_compat.START_CUDA_GRAPHS, self._before_graphs)

    def _before_graphs(self, original: Function, manager: object, device_index: int, *args: Any, **kwargs: Any) -> None:
        """Allocate the buffer before Inductor sets up CUDA graphs.

        Later we would be inside the graphs' private memory pool, where nothing of ours may stay.
        """
        without_tracing(self.open, device_index)
        original(manager, device_index, *args, **kwargs)

    def open(self, device: int) -> torch.Tensor:
        """Return a GPU's buffer, which is allocated on first use."""
        if device not in self._buffers:
            with torch.inference_mode(False):
                self._buffers[device] = torch.zeros(SLOTS, dtype=torch.int64, device=device)
            wait_for_gpu(device)  # any stream may add to it
        return self._buffers[device]

    def add(self, tensor: torch.Tensor) -> HashSlots:
        """Start hashing a tensor, and return where its fingerprints will be."""
        self.adding = True
        try:
            with torch_compat.BelowAutograd():
                pieces = dense_pieces(tensor)
            return [self._add_on_gpu(piece) if piece.is_cuda else self._add_on_cpu(piece) for piece in pieces]
        finally:
            self.adding = False

    def _add_on_cpu(self, tensor: torch.Tensor) -> int:
        self._values.append(cpu_fingerprint(tensor))
        return len(self._values) - 1

    def _add_on_gpu(self, tensor: torch.Tensor) -> int:
        """Hash a dense CUDA tensor into the next free slot of its GPU's buffer, and return its value's index."""
        device = tensor.get_device()
        if device != torch_compat.current_gpu():
            with torch.cuda.device(device):
                return self._add_on_gpu(tensor)
        if len(self._waiting.get(device, ())) == SLOTS:
            self._collect()
        places = self._waiting.setdefault(device, [])
        self._hasher.one(tensor, device, self.open(device), len(places))
        places.append(len(self._values))
        self._values.append(0)
        return places[-1]

    def _collect(self) -> None:
        """Wait for the GPUs, move their results into the list of values, and zero their buffers."""
        for device, places in self._waiting.items():
            wait_for_gpu(device)
            buffer = self._buffers[device]
            for place, value in zip(places, buffer[: len(places)].tolist(), strict=True):
                self._values[place] = value
            buffer.zero_()
            wait_for_gpu(device)
        self._waiting.clear()

    def take_values(self) -> list[int]:
        """Return the values that all slots so far point into, and start afresh."""
        self._collect()
        values, self._values = self._values, []
        return values
