"""`target[index] = source` with a short index, which a detector does dozens of times in a step.

Strict PyTorch sorts the index, in about fifteen launches. One is enough, and gives the same bits: the last value for a
place wins.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch

from . import groups
from .indexing import require_alike
from .launch import FLOATS, INT32_LIMIT, Kernel, blocks
from .routing import Declined

KERNEL = Kernel("put_rows")
BLOCK = 1024
MOST_ENTRIES = 4096  # each row looks through all the entries after its own


def assign(target: torch.Tensor, indices: Sequence[torch.Tensor | None], source: torch.Tensor) -> torch.Tensor:
    """Serves one index on the first axis, with one number from the CPU or with a row for each entry."""
    index = indices[0] if len(indices) == 1 else None
    if index is None or index.dim() != 1 or index.dtype != torch.int64 or not (target.dim() and target.numel()):
        raise Declined
    if not target.is_contiguous() or not (target.dtype in FLOATS or target.dtype in groups.INTEGERS):
        raise Declined
    if source.dim() == 0 and source.is_cpu and source.dtype == target.dtype and index.device == target.device:
        return target.index_fill_(0, index, source)
    require_alike(target, index, source)
    count, places = index.numel(), target.shape[0]
    if not 0 < count <= MOST_ENTRIES or source.shape != (count, *target.shape[1:]) or target.numel() >= INT32_LIMIT:
        raise Declined
    if torch._C._is_alias_of(target, source) or torch._C._is_alias_of(target, index):
        raise Declined
    columns, tensors = target.numel() // places, (source.contiguous(), index.contiguous(), target)
    if not KERNEL(count * blocks(columns, BLOCK), tensors, (count, columns, places), (BLOCK,)):
        raise Declined
    return target
