"""Each input element of a resize or a pooling sums the gradients of the outputs that read it."""

import triton.language as tl

from . import kernel


@kernel
def sum_windows(
    grad: tl.tensor,  # (planes, out_d, out_h, out_w, inner); `inner` is 1 unless the channels come last
    winners: tl.tensor,  # like grad
    result: tl.tensor,  # (planes, in_d, in_h, in_w, inner)
    first_d: tl.tensor,
    weights_d: tl.tensor,
    first_h: tl.tensor,
    weights_h: tl.tensor,
    first_w: tl.tensor,
    weights_w: tl.tensor,
    total: tl.tensor,
    inner: tl.tensor,
    in_d: tl.tensor,
    in_h: tl.tensor,
    in_w: tl.tensor,
    out_d: tl.tensor,
    out_h: tl.tensor,
    out_w: tl.tensor,
    taps_d: tl.tensor,
    taps_h: tl.tensor,
    taps_w: tl.tensor,
    DIMS: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    MAX: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    # What is known to be 1 costs no division and no loop.
    if not CHANNELS_LAST:
        inner = 1
    if DIMS < 3:
        in_d, out_d, taps_d = 1, 1, 1
    if DIMS < 2:
        in_h, out_h, taps_h = 1, 1, 1
    element = tl.program_id(0).to(total.dtype) * BLOCK + tl.arange(0, BLOCK)
    # Spare lanes repeat the last element, and every tap of a band exists, so no load needs a mask.
    rest = tl.minimum(element, total - 1)
    channel, rest = rest % inner, rest // inner
    x, rest = rest % in_w, rest // in_w
    y, rest = rest % in_h, rest // in_h
    z, plane = rest % in_d, rest // in_d
    corner = (tl.load(first_d + z) * out_h + tl.load(first_h + y)) * out_w + tl.load(first_w + x)
    start = plane.to(tl.int64) * (out_d * out_h * out_w * inner) + (corner * inner + channel)
    place = (z * in_h + y) * in_w + x

    summed = tl.zeros([BLOCK], weights_w.dtype.element_ty)
    for i in range(taps_d):
        weight_d = tl.load(weights_d + i * in_d + z)
        for j in range(taps_h):
            weight_dh = weight_d * tl.load(weights_h + j * in_h + y)
            row = start + (i * out_h + j) * out_w * inner
            row_sum = tl.zeros_like(summed)
            for k in range(taps_w):
                term = tl.load(grad + row + k * inner).to(summed.dtype)
                if MAX:
                    row_sum += tl.where(tl.load(winners + row + k * inner) == place, term, 0.0)
                else:
                    weight_w = tl.load(weights_w + k * in_w + x)
                    row_sum += tl.where(weight_w != 0, term, 0.0) * weight_w
            summed += tl.where(weight_dh != 0, row_sum, 0.0) * weight_dh
    tl.store(result + element, summed, mask=element < total)
