"""For each point that a deformable convolution sampled: its four pixels, its values, and its own gradients."""

import triton.language as tl

from . import helper, kernel


@helper
def _position(regular: tl.tensor, offset: tl.tensor, TYPE: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The pixel below a position, and the distance from it. The sum has the offset's type, as in the forward pass."""
    at = (regular.to(TYPE).to(offset.dtype).to(TYPE) + offset.to(TYPE)).to(offset.dtype).to(TYPE)
    return tl.floor(at), at - tl.floor(at)


@kernel
def list_deformed_taps(
    column_grad: tl.tensor,  # (points, channels); a point is (sample, output, element of the window, offset group)
    image: tl.tensor,  # (batch, height, width, groups, channels)
    offset: tl.tensor,  # (batch, groups, window, 2, outputs), with y before x
    mask: tl.tensor,  # (batch, groups, window, outputs)
    keys: tl.tensor,  # (points, 4): the row of `image`, or one past the last for none
    weights: tl.tensor,  # like keys
    columns: tl.tensor,  # like column_grad
    offset_grad: tl.tensor,
    mask_grad: tl.tensor,
    batch: tl.tensor,
    groups: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    out_h: tl.tensor,
    out_w: tl.tensor,
    window_h: tl.tensor,
    window_w: tl.tensor,
    stride_h: tl.tensor,
    stride_w: tl.tensor,
    pad_h: tl.tensor,
    pad_w: tl.tensor,
    dilation_h: tl.tensor,
    dilation_w: tl.tensor,
    MASKED: tl.constexpr,
    POINTS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    outputs, window = out_h * out_w, window_h * window_w
    point = tl.program_id(0) * POINTS + tl.arange(0, POINTS)
    live = point < batch * outputs * window * groups
    group, rest = point % groups, point // groups
    element, rest = rest % window, rest // window
    output, sample = rest % outputs, rest // outputs
    plane = (sample * groups + group) * window + element
    at_y, at_mask = 2 * plane * outputs + output, plane * outputs + output

    zero = tl.zeros([POINTS], weights.dtype.element_ty)
    regular_y = output // out_w * stride_h - pad_h + element // window_w * dilation_h
    regular_x = output % out_w * stride_w - pad_w + element % window_w * dilation_w
    top, down = _position(regular_y, tl.load(offset + at_y, mask=live, other=0.0), zero.dtype)
    left, across = _position(regular_x, tl.load(offset + at_y + outputs, mask=live, other=0.0), zero.dtype)
    factor = zero + 1
    if MASKED:
        factor = tl.load(mask + at_mask, mask=live, other=0.0).to(zero.dtype)

    # From here on, the first axis is the tap: top left, top right, bottom left, bottom right.
    tap = tl.arange(0, 4)[:, None]
    y, x = top[None, :] + tap // 2, left[None, :] + tap % 2
    inside = live[None, :] & (y >= 0) & (y < height) & (x >= 0) & (x < width)  # false for a NaN
    pixel = tl.where(inside, y, 0.0).to(tl.int32) * width + tl.where(inside, x, 0.0).to(tl.int32)
    row = (sample[None, :] * height * width + pixel) * groups + group[None, :]
    weight_y = tl.where(tap // 2 == 0, 1 - down[None, :], down[None, :])
    weight_x = tl.where(tap % 2 == 0, 1 - across[None, :], across[None, :])
    weight = tl.where(inside, weight_y * weight_x, 0.0)
    entry = point[None, :] * 4 + tap
    tl.store(keys + entry, tl.where(weight != 0, row, batch * height * width * groups), mask=live[None, :])
    tl.store(weights + entry, weight * factor[None, :], mask=live[None, :])

    products = tl.zeros([4, POINTS, CHANNELS], zero.dtype)
    for first in range(0, channels, CHANNELS):
        channel = first + tl.arange(0, CHANNELS)[None, :]
        place, wanted = point[:, None].to(tl.int64) * channels + channel, live[:, None] & (channel < channels)
        source = image + row[:, :, None].to(tl.int64) * channels + channel[None, :, :]
        values = tl.load(source, mask=inside[:, :, None] & wanted[None, :, :], other=0.0).to(zero.dtype)
        tl.store(columns + place, tl.sum(values * weight[:, :, None], 0) * factor[:, None], mask=wanted)
        products += values * tl.load(column_grad + place, mask=wanted, other=0.0).to(zero.dtype)[None, :, :]
    pull = tl.where(inside, tl.sum(products, 2), 0.0)  # the gradient of each tap's weight

    by_y = tl.sum(tl.where(tap // 2 == 0, -pull, pull) * weight_x, 0)
    by_x = tl.sum(tl.where(tap % 2 == 0, -pull, pull) * weight_y, 0)
    tl.store(offset_grad + at_y, by_y * factor, mask=live)
    tl.store(offset_grad + at_y + outputs, by_x * factor, mask=live)
    if MASKED:
        tl.store(mask_grad + at_mask, tl.sum(pull * weight, 0), mask=live)
