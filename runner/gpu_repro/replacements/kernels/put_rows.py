"""Copy each row to its index, unless a later row has the same index."""

import triton.language as tl

from . import checked_kernel


@checked_kernel
def put_rows(
    rows: tl.tensor,  # (count, columns)
    indices: tl.tensor,  # (count,), each from -places to places - 1
    target: tl.tensor,  # (places, columns)
    count: tl.tensor,
    columns: tl.tensor,
    places: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    row, strip = tl.program_id(0) % count, tl.program_id(0) // count
    lane = tl.arange(0, BLOCK)
    index = tl.load(indices + row).to(tl.int64)
    wanted = (index >= -places) & (index < places)
    tl.device_assert(wanted, "index_put_: an index is out of bounds")
    place = tl.where(index < 0, index + places, index)
    for first in range(row + 1, count, BLOCK):
        later = tl.load(indices + first + lane, mask=first + lane < count, other=places)
        wanted &= tl.max(((later == place) | (later == place - places)).to(tl.int32)) == 0
    column = strip * BLOCK + lane
    live = wanted & (column < columns)
    values = tl.load(rows + row.to(tl.int64) * columns + column, mask=live)
    tl.store(target + place * columns + column, values, mask=live)
