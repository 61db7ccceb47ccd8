"""Put each value at its index within its plane. Of several for one place, the last wins."""

import triton.language as tl

from . import checked_kernel


@checked_kernel
def keep_last(
    values: tl.tensor,  # (planes, count / planes)
    indices: tl.tensor,  # like values
    winners: tl.tensor,  # like result, and zero at first: one more than the number of the place's value
    result: tl.tensor,  # (planes, area)
    count: tl.tensor,
    each: tl.tensor,  # values in a plane
    area: tl.tensor,
    FINISH: tl.constexpr,  # the second of two launches
    BLOCK: tl.constexpr,
) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if FINISH:
        live = at < count // each * area
        winner = tl.load(winners + at, mask=live, other=0)
        tl.store(result + at, tl.load(values + winner - 1, mask=winner > 0, other=0), mask=live)
    else:
        index = tl.load(indices + at, mask=at < count, other=0)
        inside = (index >= 0) & (index < area)
        tl.device_assert(inside, "max_unpool: an index is out of bounds")
        tl.atomic_max(winners + at // each * area + index, at + 1, mask=(at < count) & inside, sem="relaxed")
