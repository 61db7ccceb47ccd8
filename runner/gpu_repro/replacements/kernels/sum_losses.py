"""The NLL loss over images, in two launches: a sum for each share of the pixels, then the sum of those."""

import triton.language as tl

from . import checked_kernel


@checked_kernel
def sum_losses(
    log_probs: tl.tensor,  # (batch, classes, area)
    target: tl.tensor,  # (batch, area)
    weight: tl.tensor,
    shares: tl.tensor,  # (programs, 2): the loss and the weight
    loss: tl.tensor,
    total_weight: tl.tensor,
    pixels: tl.tensor,
    classes: tl.tensor,
    area: tl.tensor,
    ignored: tl.tensor,
    programs: tl.tensor,  # of the first launch; at most BLOCK
    mean: tl.tensor,
    WEIGHTED: tl.constexpr,
    FINISH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    lane = tl.arange(0, BLOCK)
    if FINISH:
        total = tl.sum(tl.load(shares + 2 * lane, mask=lane < programs, other=0.0))
        counted = tl.sum(tl.load(shares + 2 * lane + 1, mask=lane < programs, other=0.0))
        tl.store(loss, tl.where(mean != 0, total / counted, total))
        tl.store(total_weight, counted)
    else:
        losses = tl.zeros([BLOCK], shares.dtype.element_ty)
        weights = tl.zeros_like(losses)
        for start in range(tl.program_id(0) * BLOCK, pixels, programs * BLOCK):
            pixel = start + lane
            label = tl.load(target + pixel, mask=pixel < pixels, other=0)
            live = (pixel < pixels) & (label != ignored)
            known = (label >= 0) & (label < classes)
            tl.device_assert(known | ~live, "nll_loss: a target is neither a class nor ignore_index")
            live = live & known
            factor = live.to(losses.dtype)
            if WEIGHTED:
                factor = tl.load(weight + label, mask=live, other=0.0).to(losses.dtype)
            place = ((pixel // area).to(tl.int64) * classes + label) * area + pixel % area
            losses -= tl.load(log_probs + place, mask=live, other=0.0).to(losses.dtype) * factor
            weights += factor
        tl.store(shares + 2 * tl.program_id(0), tl.sum(losses))
        tl.store(shares + 2 * tl.program_id(0) + 1, tl.sum(weights))
