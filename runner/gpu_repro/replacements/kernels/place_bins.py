"""Where the bins of each box sample the image, for torchvision's ops that pool over boxes.

Edges are worked out in the boxes' own type and in the forward op's order, since they are then rounded to pixels or to
a number of samples. A last bit that differed would give the gradient of another bin.
"""

import triton.language as tl

from . import helper, kernel

HALF_A_PIXEL_BACK, ROUNDED = tl.constexpr(1), tl.constexpr(2)  # see `roi.Edges`


@helper
def widened(value: tl.tensor) -> tl.tensor:
    return value if value.dtype == tl.float64 else value.to(tl.float32)


@helper
def quotient(top: tl.tensor, bottom: tl.tensor) -> tl.tensor:
    """Triton's plain division is approximate in float32, and could make 21 / 7 more than 3."""
    return top / bottom if top.dtype == tl.float64 else tl.div_rn(widened(top), widened(bottom)).to(top.dtype)


@helper
def _nearest(edge: tl.tensor) -> tl.tensor:
    """The forward op rounds in float32, and a half away from zero."""
    exact = edge.to(tl.float32).to(tl.float64)
    return tl.where(exact < 0, tl.ceil(exact - 0.5), tl.floor(exact + 0.5))


@kernel
def place_bins(
    corners: tl.tensor,  # (count, 5): a number that we skip, then left, top, right and bottom, from `roi._corners`
    table: tl.tensor,  # (count, x or y, the larger number of bins, 3): start, size, and a number of samples
    entries: tl.tensor,
    bins_down: tl.tensor,
    bins_across: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    samples: tl.tensor,
    EDGES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Sample `i` of a bin's `count` is at `start + (i + 0.5) * size / count`."""
    entry = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    most, live = tl.maximum(bins_down, bins_across), entry < entries
    number, axis, box = entry % most, entry // most % 2, entry // most // 2
    low = tl.load(corners + 5 * box + 1 + axis, mask=live, other=0.0)
    high = tl.load(corners + 5 * box + 3 + axis, mask=live, other=0.0)
    own = low.dtype
    bins = tl.where(axis == 0, bins_across, bins_down).to(own)
    if EDGES >= ROUNDED:  # a bin is widened to whole pixels and cut to the image, and samples each pixel's centre
        origin, length = _nearest(low), tl.where(axis == 0, width, height).to(tl.float64)
        step = quotient(tl.maximum(_nearest(high) - origin + (EDGES - ROUNDED), 1.0).to(own), bins)
        first = tl.floor((number.to(own) * step).to(tl.float64)) + origin
        end = tl.ceil(((number + 1).to(own) * step).to(tl.float64)) + origin
        first, end = tl.minimum(tl.maximum(first, 0.0), length), tl.minimum(tl.maximum(end, 0.0), length)
        start, size, count = first - 0.5, end - first, end - first
    else:
        size = quotient(high - low if EDGES == HALF_A_PIXEL_BACK else tl.maximum(high - low, 1.0).to(own), bins)
        start = number.to(own) * size
        if own.primitive_bitwidth == 16:  # the forward op rounds this product, so it must not be fused with the sum
            start = tl.where(number > 0, start, 0.0)
        start += low
        count = tl.where(samples > 0, samples, tl.ceil(widened(size)))
    tl.store(table + 3 * entry, start, mask=live)
    tl.store(table + 3 * entry + 1, size, mask=live)
    tl.store(table + 3 * entry + 2, count, mask=live)
