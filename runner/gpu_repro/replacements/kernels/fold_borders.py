"""Each element of a tensor that was padded by reflection sums the gradients of its copies."""

import triton.language as tl

from . import helper, kernel


@helper
def _copy(
    at: tl.tensor, length: tl.tensor, before: tl.tensor, padded: tl.tensor, COPY: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The position of a copy along one padded axis, and whether it exists. Copies 1 and 2 are the mirrored ones."""
    if COPY == 0:
        place, mirrors = at + before, at >= 0
    elif COPY == 1:
        place, mirrors = before - at, at > 0
    else:
        place, mirrors = before + 2 * (length - 1) - at, at < length - 1
    return place, mirrors & (place >= 0) & (place < padded)


@kernel
def fold_borders(
    grad: tl.tensor,  # (planes, out_d, out_h, out_w)
    result: tl.tensor,  # (planes, in_d, in_h, in_w)
    total: tl.tensor,
    in_d: tl.tensor,
    in_h: tl.tensor,
    in_w: tl.tensor,
    out_d: tl.tensor,
    out_h: tl.tensor,
    out_w: tl.tensor,
    before_d: tl.tensor,
    before_h: tl.tensor,
    before_w: tl.tensor,
    OUTER_COPIES: tl.constexpr,  # along depth and height: 3, or 1 if only the width was padded
    BLOCK: tl.constexpr,
) -> None:
    if OUTER_COPIES == 1:  # what is known to be 1 costs no division
        in_d, in_h, out_d, out_h = 1, 1, 1, 1
    element = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x, rest = element % in_w, element // in_w
    y, rest = rest % in_h, rest // in_h
    z, plane = rest % in_d, rest // in_d
    summed = tl.zeros([BLOCK], tl.float64 if result.dtype.element_ty == tl.float64 else tl.float32)
    for i in tl.static_range(OUTER_COPIES):
        at_d, has_d = _copy(z, in_d, before_d, out_d, i)
        for j in tl.static_range(OUTER_COPIES):
            at_h, has_h = _copy(y, in_h, before_h, out_h, j)
            row = grad + ((plane * out_d + at_d) * out_h + at_h) * out_w
            for k in tl.static_range(3):
                at_w, has_w = _copy(x, in_w, before_w, out_w, k)
                summed += tl.load(row + at_w, mask=(element < total) & has_d & has_h & has_w, other=0).to(summed.dtype)
    tl.store(result + element, summed, mask=element < total)
