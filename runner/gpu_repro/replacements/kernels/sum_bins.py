"""Each pixel sums the gradients of the bins that sampled it, box by box.

A bin's weight on a pixel is the product of its shares along the two axes. So a row of bins is first summed along x,
and then spread along y.
"""

import triton.language as tl

from . import helper, kernel


@helper
def _touch(first: tl.tensor, last: tl.tensor, live: tl.tensor, pixel: tl.tensor, SIDE: tl.constexpr) -> tl.tensor:
    """Whether the bins from `first` to `last` may sample any of SIDE pixels along one axis. False for a NaN."""
    start = tl.load(first, mask=live, other=0.0)
    end = tl.load(last, mask=live, other=0.0) + tl.load(last + 1, mask=live, other=0.0)
    reaches = (start >= pixel - 2) | (end >= pixel - 2)  # an inverted box ends before its start
    return live & reaches & ((start <= pixel + SIDE + 1) | (end <= pixel + SIDE + 1))


@helper
def _shares(axis: tl.tensor, bins: tl.tensor, live: tl.tensor, pixel: tl.tensor, length: tl.tensor) -> tl.tensor:
    """The share of each pixel along one axis in each of these bins. A sample up to one pixel outside reads the edge."""
    rows, wanted = axis + 3 * bins[:, None], live[:, None]
    start, size = tl.load(rows, mask=wanted, other=0.0), tl.load(rows + 1, mask=wanted, other=0.0)
    count = tl.load(rows + 2, mask=wanted, other=0.0)
    edge, centre = (length - 1).to(start.dtype), pixel[None, :].to(start.dtype)
    total, steps = tl.zeros_like(start + centre), tl.zeros_like(start) + 0.5
    for _ in range(tl.max(tl.where(count > 0, count, 0.0).to(tl.int32))):
        # The plain division is approximate in float32, and a sample at a pixel's centre must stay there.
        at = start + (tl.div_rn(steps * size, count) if start.dtype == tl.float32 else steps * size / count)
        share = 1 - tl.abs(tl.minimum(tl.maximum(at, 0.0), edge) - centre)
        total += tl.where((share > 0) & (steps < count) & (at >= -1) & (at <= edge + 1), share, 0.0)
        steps += 1
    return tl.where(total != 0, total / count, 0.0)


@kernel
def sum_bins(
    grad: tl.tensor,  # (count, channels, bins_down, bins_across)
    boxes: tl.tensor,  # (count, 5), each starting with the number of its image
    table: tl.tensor,  # (count, 2, the larger number of bins, 3), from `roi_bins`
    result: tl.tensor,  # (batch, channels, planes, height, width)
    count: tl.tensor,
    channels: tl.tensor,
    planes: tl.tensor,  # one for each bin, or one for all
    bins_down: tl.tensor,
    bins_across: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    SIDE: tl.constexpr,
    CHANNELS: tl.constexpr,
    SCAN: tl.constexpr,
    ACROSS: tl.constexpr,
) -> None:
    rest = tl.program_id(0)
    left, rest = rest % tl.cdiv(width, SIDE) * SIDE, rest // tl.cdiv(width, SIDE)
    top, rest = rest % tl.cdiv(height, SIDE) * SIDE, rest // tl.cdiv(height, SIDE)
    plane, rest = rest % planes, rest // planes
    strip, image = rest % tl.cdiv(channels, CHANNELS), rest // tl.cdiv(channels, CHANNELS)
    channel = strip * CHANNELS + tl.arange(0, CHANNELS)
    y, x = top + tl.arange(0, SIDE), left + tl.arange(0, SIDE)

    # The bins that read this plane.
    first_row, first_column = plane // bins_across, plane % bins_across
    last_row = tl.where(planes == 1, bins_down - 1, first_row)
    last_column = tl.where(planes == 1, bins_across - 1, first_column)
    axis_size, lane = 3 * tl.maximum(bins_down, bins_across), tl.arange(0, SCAN)
    summed = tl.zeros([CHANNELS, SIDE, SIDE], table.dtype.element_ty)
    for first in range(0, count, SCAN):
        waiting = first + lane < count
        images = tl.load(boxes + (first + lane).to(tl.int64) * 5, mask=waiting, other=0.0).to(summed.dtype)
        waiting, axes = waiting & (images.to(tl.int32) == image), table + 2 * (first + lane) * axis_size
        waiting = _touch(axes + 3 * first_column, axes + 3 * last_column, waiting, left, SIDE)
        waiting = _touch(axes + axis_size + 3 * first_row, axes + axis_size + 3 * last_row, waiting, top, SIDE)
        for _ in range(tl.sum(waiting.to(tl.int32))):
            turn = tl.min(tl.where(waiting, lane, SCAN))
            waiting, box = waiting & (lane != turn), first + turn
            x_axis, y_axis = table + 2 * box * axis_size, table + (2 * box + 1) * axis_size
            source = grad + (box.to(tl.int64) * channels + channel[:, None]) * bins_down * bins_across
            for start in range(first_column, last_column + 1, ACROSS):
                columns = start + tl.arange(0, ACROSS)
                across = _shares(x_axis, columns, columns <= last_column, x, width)[None, :, :]
                wanted = (channel[:, None] < channels) & (columns[None, :] <= last_column)
                for row in range(first_row, last_row + 1):
                    if _touch(y_axis + 3 * row, y_axis + 3 * row, box < count, top, SIDE):
                        rows = row + tl.arange(0, 1)
                        down = _shares(y_axis, rows, rows <= last_row, y, height)[:, :, None]
                        terms = tl.load(source + row * bins_across + columns[None, :], mask=wanted, other=0.0)
                        line = tl.sum(tl.where(across != 0, terms.to(summed.dtype)[:, :, None] * across, 0.0), 1)
                        summed += tl.where(down != 0, line[:, None, :] * down, 0.0)
    channel, y, x = channel[:, None, None], y[None, :, None], x[None, None, :]
    place = (((image.to(tl.int64) * channels + channel) * planes + plane) * height + y) * width + x
    tl.store(result + place, summed, mask=(channel < channels) & (y < height) & (x < width))
