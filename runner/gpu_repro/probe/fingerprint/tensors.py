"""Find the tensors in whatever a script passes around, and the dense memory behind each."""

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Mapping
from types import GetSetDescriptorType, MemberDescriptorType, SimpleNamespace
from typing import Any

import torch

from .. import torch_compat

PLAIN_TYPES = {torch.Tensor, torch.nn.Parameter}
SCALARS = (str, bytes, int, float, type(None))
COMMON_DTYPES = {torch.float32, torch.bfloat16, torch.float16, torch.int64, torch.int32, torch.bool}
LOWEST_ADDRESS = 1 << 40  # below it may lie an offset into memory that has been freed
MAX_DEPTH = 8
DATA_MODULES = ("torch_geometric.data", "torch.distributions")  # whose classes stand for batches and outputs


def tensors_in(value: Any, depth: int = 0, seen: set[int] | None = None) -> list[torch.Tensor]:
    """Return the tensors in nested lists, tuples, mappings and records, in a repeatable order.

    It runs none of the script's code: asking a lazy mapping for an item could raise, or draw a random number.
    """
    kind: Any = type(value)
    if issubclass(kind, torch.Tensor):
        return [value]
    if issubclass(kind, SCALARS) or depth > MAX_DEPTH:
        return []
    if kind is tuple or kind is list:
        items = value
    elif issubclass(kind, dict):
        items = _values_by_key(value) if dict.__len__(value) else ()
    elif issubclass(kind, list | tuple):
        items = list(list.__iter__(value) if issubclass(kind, list) else tuple.__iter__(value))
    elif _holds_data(kind):
        seen = set() if seen is None else seen
        if id(value) in seen:  # a node of a configuration may refer to its parent
            return []
        seen.add(id(value))
        items = _values_by_key(attributes_of(value))
    else:
        return []
    found = []
    for item in items:
        if type(item) in PLAIN_TYPES:
            found.append(item)
        elif not issubclass(type(item), SCALARS):
            found += tensors_in(item, depth + 1, seen)
    return found


def _values_by_key(mapping: dict[Any, Any]) -> list[Any]:
    """Return a dict's values in the order of its keys, since the order of insertion decides nothing."""
    items = sorted(dict.items(mapping), key=lambda item: str(item[0]) if type(item[0]) in SCALARS else "")
    return [value for _, value in items]


@functools.lru_cache(256)
def _holds_data(kind: type) -> bool:
    """Whether the attributes of such an object are data. Those of any other may lead to caches, or to anything."""
    is_record = issubclass(kind, Mapping | SimpleNamespace) or dataclasses.is_dataclass(kind)
    return is_record or any(base.__module__.startswith(DATA_MODULES) for base in kind.__mro__)


def attributes_of(value: object) -> dict[str, Any]:
    """Return what an object stores in its `__dict__` and its slots, bypassing its properties and `__getattr__`."""
    found: dict[str, Any] = {}
    kind: type = type(value)
    for name, descriptor in _storage_of(kind):
        with contextlib.suppress(AttributeError):  # an empty slot
            found |= descriptor.__get__(value) if name == "__dict__" else {name: descriptor.__get__(value)}
    return found


@functools.lru_cache(256)
def _storage_of(kind: type) -> list[tuple[str, Any]]:
    """Return the interpreter's own descriptors for the `__dict__` and the slots of a class's instances."""
    return [
        (name, member)
        for base in kind.__mro__
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType or (name == "__dict__" and type(member) is GetSetDescriptorType)
    ]


def outputs_in(value: object) -> list[torch.Tensor]:
    """Return the tensors that a model returned. If there are none, look in its own kind of object, or take numbers."""
    if tensors := tensors_in(value):
        return tensors
    items = value if type(value) in (tuple, list) else [value]
    assert isinstance(items, tuple | list)
    numpy = sys.modules.get("numpy")
    for item in items:
        if type(item) in (float, int, bool):
            tensors.append(torch.tensor(float(item), dtype=torch.float64, device="cpu"))
        elif numpy and type(item) is numpy.ndarray and item.size and not item.dtype.hasobject:
            tensors.append(torch.frombuffer(bytearray(item.tobytes()), dtype=torch.uint8))
        elif not issubclass(type(item), (*SCALARS, torch.nn.Module)):
            tensors += tensors_in(attributes_of(item))
    return tensors


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether the values fill one stretch of memory. We then read them in the order they lie."""
    return bool(
        tensor.is_contiguous()
        or tensor.is_contiguous(memory_format=torch.channels_last)
        or tensor.is_contiguous(memory_format=torch.channels_last_3d)
    )


def has_memory(tensor: torch.Tensor) -> bool:
    """Whether the tensor has values to read. FSDP frees a parameter's memory and keeps its shape."""
    return bool(tensor.numel() and tensor.untyped_storage().nbytes() and tensor.data_ptr())


def dense_pieces(tensor: torch.Tensor) -> list[torch.Tensor]:
    """Return dense tensors that together have all of this one's values, or none if it has no values."""
    if (
        type(tensor) in PLAIN_TYPES
        and tensor.is_cuda
        and tensor.dtype in COMMON_DTYPES
        and tensor.layout is torch.strided
    ):
        address = tensor.data_ptr()  # the common case first, in as few calls as can be
        if address >= LOWEST_ADDRESS and not address & 3 and not tensor.is_nested and is_dense(tensor):
            return [tensor] if tensor.numel() else []
    if type(tensor) not in PLAIN_TYPES:
        if torch.nn.parameter.is_lazy(tensor) or type(tensor).__name__ == torch_compat.ASYNC_COLLECTIVE_CLASS:
            return []
        if hasattr(tensor, "__tensor_flatten__"):
            inner = [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
            return [piece for part in tensors_in(inner) for piece in dense_pieces(part)]
        if torch_compat.dispatch_keys_of(tensor).has(torch_compat.DispatchKey.Python):
            return []
    if tensor.is_meta or torch_compat.is_func_wrapper(tensor) or torch_compat.is_zero_tensor(tensor):
        return []
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        return [piece for part in _parts(tensor.detach()) for piece in dense_pieces(part)]
    if not has_memory(tensor):
        return []
    if not (tensor.is_cuda or tensor.is_cpu):
        tensor = tensor.detach().cpu()
    if tensor.is_conj() or tensor.is_neg():
        tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.detach())
    if not is_dense(tensor):
        tensor = _compact(tensor.detach())
    return [tensor.detach().clone() if tensor.data_ptr() % 4 and tensor.is_cuda else tensor]


def _compact(tensor: torch.Tensor) -> torch.Tensor:
    """Make a dense copy of a strided tensor."""
    # An expanded mask can be thousands of times larger than its memory: take each value once.
    shape = [1 if stride == 0 else size for size, stride in zip(tensor.shape, tensor.stride(), strict=True)]
    return tensor.as_strided(shape, tensor.stride()).contiguous()


def _parts(tensor: torch.Tensor) -> list[torch.Tensor]:
    """Take a nested, quantized or sparse tensor apart into ordinary ones."""
    if tensor.is_nested:
        return list(tensor.unbind())
    if tensor.is_quantized:
        return [tensor.dequantize()]
    if tensor.layout is torch.sparse_coo:
        # Not coalesced, since that would wait for the device.
        return [torch_compat.sparse_indices(tensor), torch_compat.sparse_values(tensor)]
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]
    return [tensor.to_dense()]
