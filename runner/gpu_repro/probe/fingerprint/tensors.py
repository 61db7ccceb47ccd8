"""Find the tensors in whatever a script passes around, and the dense memory behind each."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch

from .. import torch_compat

PLAIN_TYPES = {torch.Tensor, torch.nn.Parameter}
SCALARS = (str, bytes, int, float, type(None))
COMMON_DTYPES = {torch.float32, torch.bfloat16, torch.float16, torch.int64, torch.int32, torch.bool}
LOWEST_ADDRESS = 1 << 40  # below it may lie an offset into memory that has been freed
MAX_DEPTH = 8


def tensors_in(value: Any, depth: int = 0) -> list[torch.Tensor]:
    """Return the tensors in nested lists, tuples, mappings and dataclasses, in a repeatable order."""
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, SCALARS) or depth > MAX_DEPTH:
        return []
    if isinstance(value, list | tuple):
        items = list(value)
    elif type(value) is dict or isinstance(value, Mapping):
        items = [value[key] for key in sorted(value, key=str)]  # the order of keys decides nothing
    elif dataclasses.is_dataclass(value):
        items = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    elif type(value).__module__.startswith("torch_geometric") and hasattr(value, "to_dict"):
        items = [value.to_dict()]
    else:
        return []
    found = []
    for item in items:
        if type(item) in PLAIN_TYPES:
            found.append(item)
        elif not isinstance(item, SCALARS):
            found += tensors_in(item, depth + 1)
    return found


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
