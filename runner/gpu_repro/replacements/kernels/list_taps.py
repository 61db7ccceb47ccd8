"""For each point of a sampling grid: the pixels that it read, their weights, and the point's own gradient."""

import triton.language as tl

from . import helper, kernel

ZEROS, REFLECTION = tl.constexpr(0), tl.constexpr(2)
NEAREST, BILINEAR, BICUBIC = tl.constexpr(1), tl.constexpr(2), tl.constexpr(4)  # taps along one axis


@helper
def _pad(x: tl.tensor, size: tl.tensor, padding: tl.tensor, aligned: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Brings a position back into the image as the padding mode says. Also returns the slope of that map."""
    slope = tl.zeros_like(x) + 1
    if padding == REFLECTION:
        low, span = (aligned - 1).to(x.dtype) * 0.5, tl.maximum(size - aligned, 1).to(x.dtype)
        distance = tl.abs(x - low)
        # The division is rounded, so the remainder may come out just below 0 or reach a whole period.
        phase = tl.abs(distance - tl.floor(distance / (2 * span)) * (2 * span))
        slope = tl.where((x < low) != (phase >= span), -slope, slope)
        x = tl.where(phase >= span, tl.abs(2 * span - phase), phase) + low
    if padding != ZEROS:
        edge = (size - 1).to(x.dtype)
        slope = tl.where((x <= 0) | (x >= edge), 0.0, slope)
        x = tl.where(x <= 0, 0.0, tl.where(x >= edge, edge, x))
    return x, slope


@helper
def _tap(
    coordinate: tl.tensor, size: tl.tensor, tap: tl.tensor, padding: tl.tensor, aligned: tl.tensor, TAPS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """One tap on one axis: its index, whether it is in the image, its weight, and the weight's derivative."""
    scale = (size - aligned).to(coordinate.dtype) * 0.5
    x = (coordinate + 1) * scale + (aligned - 1).to(coordinate.dtype) * 0.5
    if TAPS == BICUBIC:  # pads each tap, where the other modes pad the point
        offset = x - tl.floor(x) + (1 - tap)
        d = tl.abs(offset)
        near = (tap == 1) | (tap == 2)
        weight = tl.where(near, (1.25 * d - 2.25) * d * d + 1, ((-0.75 * d + 3.75) * d - 6) * d + 3)
        change = tl.where(near, (3.75 * d - 4.5) * d, (-2.25 * d + 7.5) * d - 6) * tl.where(tap < 2, scale, -scale)
        index, _ = _pad(tl.floor(x) + (tap - 1), size, padding, aligned)
    else:
        x, slope = _pad(x, size, padding, aligned)
        below = tl.floor(x)
        if TAPS == BILINEAR:
            index = below + tap
            weight = tl.where(tap == 0, below + 1 - x, x - below)
            change = slope * tl.where(tap == 0, -scale, scale)
        else:  # a half rounds to the even side
            odd = below != 2 * tl.floor(below * 0.5)
            index = tl.where((x - below > 0.5) | ((x - below == 0.5) & odd), below + 1, below)
            weight, change = tl.zeros_like(x) + 1, tl.zeros_like(x)
    inside = (index >= 0) & (index < size)  # false for a NaN
    return tl.where(inside, index, 0.0).to(tl.int32), inside, weight, change


@kernel
def list_taps(
    grad: tl.tensor,  # (batch, channels, points)
    image: tl.tensor,  # (batch, channels, depth, height, width)
    grid: tl.tensor,  # (batch, points, DIMS)
    keys: tl.tensor,  # (batch, points, taps): the pixel's number in the batch, or one past the last for none
    weights: tl.tensor,  # like keys
    grid_grad: tl.tensor,
    batch: tl.tensor,
    channels: tl.tensor,
    points: tl.tensor,
    depth: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    padding: tl.tensor,
    aligned: tl.tensor,
    DIMS: tl.constexpr,
    TAPS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    point = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = point < batch * points
    sample, pixels = point // points, depth * height * width
    grads = grad + sample.to(tl.int64) * channels * points + point % points
    planes = image + sample.to(tl.int64) * channels * pixels
    zero = tl.zeros([BLOCK], weights.dtype.element_ty)
    x = tl.load(grid + point * DIMS, mask=live, other=0.0).to(zero.dtype)
    y = tl.load(grid + point * DIMS + 1, mask=live, other=0.0).to(zero.dtype)
    z = tl.load(grid + point * DIMS + DIMS - 1, mask=live, other=0.0).to(zero.dtype)

    taps: tl.constexpr = TAPS * TAPS * (TAPS if DIMS == 3 else 1)
    by_x, by_y, by_z = zero, zero, zero
    for tap in range(taps):
        ix, in_x, weight_x, change_x = _tap(x, width, tap % TAPS, padding, aligned, TAPS)
        iy, in_y, weight_y, change_y = _tap(y, height, tap // TAPS % TAPS, padding, aligned, TAPS)
        pixel, inside = iy * width + ix, live & in_x & in_y
        weight_z, change_z = zero + 1, zero
        if DIMS == 3:
            iz, in_z, weight_z, change_z = _tap(z, depth, tap // (TAPS * TAPS), padding, aligned, TAPS)
            pixel, inside = pixel + iz * height * width, inside & in_z
        tl.store(keys + point * taps + tap, tl.where(inside, sample * pixels + pixel, batch * pixels), mask=live)
        tl.store(weights + point * taps + tap, weight_x * weight_y * weight_z, mask=live)
        if TAPS != NEAREST:
            pull, next_grad, next_value = zero, grads, planes + pixel
            for _ in range(channels):
                value = tl.load(next_value, mask=inside, other=0.0).to(zero.dtype)
                pull += value * tl.load(next_grad, mask=inside, other=0.0).to(zero.dtype)
                next_grad, next_value = next_grad + points, next_value + pixels
            by_x += tl.where(inside, pull * change_x * weight_y * weight_z, 0.0)
            by_y += tl.where(inside, pull * weight_x * change_y * weight_z, 0.0)
            by_z += tl.where(inside, pull * weight_x * weight_y * change_z, 0.0)
    tl.store(grid_grad + point * DIMS, by_x, mask=live)
    tl.store(grid_grad + point * DIMS + 1, by_y, mask=live)
    if DIMS == 3:
        tl.store(grid_grad + point * DIMS + 2, by_z, mask=live)
