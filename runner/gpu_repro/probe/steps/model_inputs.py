"""Tell the data that a model is given from what a model computed."""

import weakref
from typing import Any

import torch

from ..fingerprint.tensors import PLAIN_TYPES, tensors_in

LOADER_SAMPLE = 1 << 12  # values per tensor; a whole batch is hashed when it reaches the model
CALLS_TO_TRACK = 16


class ModelInputs:
    """Picks the data out of a model's inputs, by tracking the memory of earlier outputs.

    An output that comes back in is not data, even when it is detached: a hidden state, a fake image.
    """

    def __init__(self) -> None:
        self._outputs: weakref.WeakSet[Any] = weakref.WeakSet()
        self._given: list[Any] = []
        self._calls_left = CALLS_TO_TRACK

    @property
    def is_tracking(self) -> bool:
        """Whether outputs are still tracked. That stops after `CALLS_TO_TRACK` calls in which none came back."""
        return self._calls_left > 0

    def restart_tracking(self) -> None:
        self._calls_left = CALLS_TO_TRACK

    def data_in(self, inputs: object) -> list[torch.Tensor]:
        """Return the input tensors that need no gradient and are no earlier output."""
        tensors = [tensor for tensor in tensors_in(inputs) if not tensor.requires_grad]
        if not self.is_tracking:
            return tensors
        self._given = list(map(_storage, tensors))
        data = [tensor for tensor, storage in zip(tensors, self._given, strict=True) if storage not in self._outputs]
        self._calls_left = self._calls_left - 1 if len(data) == len(tensors) else CALLS_TO_TRACK
        if not self.is_tracking:
            self._given = []
        return data

    def remember_outputs(self, outputs: list[torch.Tensor]) -> None:
        """Remember the memory of a call's outputs, unless it is that of an input which the model passed through."""
        given, self._given = self._given, []
        for storage in map(_storage, outputs if self.is_tracking else ()):
            if storage is not None and not any(storage is other for other in given):
                self._outputs.add(storage)


def sample(tensor: torch.Tensor) -> torch.Tensor:
    """Return enough of a loader's tensor to know it again: evenly spaced values, if it is large and on the CPU."""
    if tensor.is_cuda or _storage(tensor) is None or tensor.is_nested or tensor.numel() <= LOADER_SAMPLE:
        return tensor
    return tensor.detach().reshape(-1)[:: tensor.numel() // LOADER_SAMPLE | 1]


def _storage(tensor: torch.Tensor) -> Any:
    return tensor.untyped_storage() if type(tensor) in PLAIN_TYPES and tensor.layout is torch.strided else None
