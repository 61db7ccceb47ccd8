"""Count float32 values into bins of equal width."""

import triton.language as tl

from . import kernel


@kernel
def count_bins(
    values: tl.tensor,
    counts: tl.tensor,  # (copies, bins), zero at first; with one copy the programs would queue for the same bins
    total: tl.tensor,
    bins: tl.tensor,
    copies: tl.tensor,
    low: tl.tensor,
    high: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(values + at, mask=at < total, other=float("nan"))
    inside = (value >= low) & (value <= high)
    place = tl.div_rn((tl.where(inside, value, low) - low) * bins, tl.zeros_like(value) + high - low).to(tl.int32)
    place = tl.minimum(tl.maximum(place, 0), bins - 1)
    tl.atomic_add(counts + tl.program_id(0) % copies * bins + place, 1, mask=inside, sem="relaxed")
