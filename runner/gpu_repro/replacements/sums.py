"""Add single values into a table, where several may meet in one slot."""

from __future__ import annotations

import torch

from .launch import INT32_LIMIT, UP_TO_FLOAT32, Kernel, blocks, empty

KERNEL = Kernel("add_as_integers")
BLOCK = 512
MOST_SLOTS = 2**22  # each takes 16 bytes of scratch memory, which a larger table could not spare


def add_up(values: torch.Tensor, rows: torch.Tensor, height: int) -> torch.Tensor:
    """A table with `height` rows, to which `values[n, c]` is added at `[rows[n, c], c]` unless that row is -1."""
    count, columns = values.numel(), values.shape[1]
    slots = height * columns
    if values.dtype in UP_TO_FLOAT32 and 0 < slots <= MOST_SLOTS and 0 < count < INT32_LIMIT:
        result = empty(values, (height, columns), values.dtype, (columns, 1))
        scratch = empty(values, (2 * slots,), torch.int64, (1,)).zero_()
        tensors = (values.contiguous(), rows.contiguous(), scratch, result)
        numbers = (count, columns, slots, 62 - values.shape[0].bit_length())
        launches = enumerate((count, count, slots))
        if all(KERNEL(blocks(size, BLOCK), tensors, numbers, (phase, BLOCK)) for phase, size in launches):
            return result
    result = values.new_zeros(height, columns)
    if slots:  # strict mode sorts for this; a row of -1 adds a zero to the last
        places = torch.arange(columns, device=values.device).add(rows, alpha=columns)
        terms = torch.where(rows >= 0, values, 0)
        torch._index_put_impl_(result.view(-1), (places.reshape(-1),), terms.reshape(-1), accumulate=True, unsafe=True)
    return result
