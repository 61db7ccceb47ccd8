"""Each pixel sums the gradients of the bins that sampled it, box by box.

A bin's weight on a pixel is the product of its shares along the two axes. So a row of bins is first summed along x,
and then spread along y. Channels are the last axis of a program's tile: Triton then gives each thread whole channels,
so that no sum runs across threads.
"""

import triton.language as tl

from . import helper, kernel
from .place_bins import quotient, widened


@helper
def _touch(first: tl.tensor, last: tl.tensor, live: tl.tensor, pixel: tl.tensor, SIDE: tl.constexpr) -> tl.tensor:
    """Whether the bins from `first` to `last` may sample any of SIDE pixels along one axis. False for a NaN."""
    start = widened(tl.load(first, mask=live, other=0.0))
    end = widened(tl.load(last, mask=live, other=0.0) + tl.load(last + 1, mask=live, other=0.0))
    reaches = (start >= pixel - 1) | (end >= pixel - 1)  # an inverted box ends before its start
    return live & reaches & ((start <= pixel + SIDE) | (end <= pixel + SIDE))


@helper
def _touching(
    axis: tl.tensor, first: tl.tensor, last: tl.tensor, pixel: tl.tensor, SIDE: tl.constexpr, BINS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The range of those bins from `first` to `last` that may sample any of these pixels."""
    bins = first + tl.arange(0, BINS)
    touches = _touch(axis + 3 * bins, axis + 3 * bins, bins <= last, pixel, SIDE)
    return tl.min(tl.where(touches, bins, last + 1)), tl.max(tl.where(touches, bins + 1, first))


@helper
def _shares(entry: tl.tensor, pixel: tl.tensor, length: tl.tensor) -> tl.tensor:
    """The share of each pixel along one axis in one bin. A sample up to one pixel outside reads the edge."""
    start, size, count = tl.load(entry), tl.load(entry + 1), tl.load(entry + 2)
    total = widened(tl.zeros(pixel.shape, start.dtype))
    edge, centre = (length - 1).to(total.dtype), pixel.to(total.dtype)
    for sample in range(tl.where(count > 0, count, 0.0).to(tl.int32)):
        at = widened(start + quotient((tl.cast(sample, start.dtype) + 0.5) * size, count))  # as the forward op rounds
        if (at >= -1) & (at <= edge + 1):
            total += tl.maximum(1 - tl.abs(tl.minimum(tl.maximum(at, 0.0), edge) - centre), 0.0)
    return total * (1 / tl.where(count > 0, widened(count), 1.0))


@kernel
def sum_bins(
    grad: tl.tensor,  # (count, channels, bins_down, bins_across)
    winners: tl.tensor,  # like grad: for MAX, the pixel that each bin took
    boxes: tl.tensor,  # (count, 5), each starting with the number of its image
    table: tl.tensor,  # (count, 2, the larger number of bins, 3), from `place_bins`
    result: tl.tensor,  # (batch, channels, planes, height, width)
    count: tl.tensor,
    channels: tl.tensor,
    planes: tl.tensor,  # one for each bin, or one for all
    bins_down: tl.tensor,
    bins_across: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    MAX: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    CHANNELS: tl.constexpr,
    SCAN: tl.constexpr,
    BINS: tl.constexpr,  # a power of two, and no fewer than the bins along an axis
) -> None:
    rest = tl.program_id(0)
    left, rest = rest % tl.cdiv(width, WIDTH) * WIDTH, rest // tl.cdiv(width, WIDTH)
    top, rest = rest % tl.cdiv(height, HEIGHT) * HEIGHT, rest // tl.cdiv(height, HEIGHT)
    plane, rest = rest % planes, rest // planes
    strip, image = rest % tl.cdiv(channels, CHANNELS), rest // tl.cdiv(channels, CHANNELS)
    y, x = top + tl.arange(0, HEIGHT)[:, None, None], left + tl.arange(0, WIDTH)[None, :, None]
    channel = strip * CHANNELS + tl.arange(0, CHANNELS)[None, None, :]

    # The bins that read this plane.
    first_row, first_column = plane // bins_across, plane % bins_across
    last_row = tl.where(planes == 1, bins_down - 1, first_row)
    last_column = tl.where(planes == 1, bins_across - 1, first_column)
    axis_size, lane = 3 * tl.maximum(bins_down, bins_across), tl.arange(0, SCAN)
    summed = widened(tl.zeros([HEIGHT, WIDTH, CHANNELS], table.dtype.element_ty))
    for first in range(0, count, SCAN):
        waiting = first + lane < count
        images = tl.load(boxes + (first + lane).to(tl.int64) * 5, mask=waiting, other=0.0).to(summed.dtype)
        waiting, axes = waiting & (images.to(tl.int32) == image), table + 2 * (first + lane) * axis_size
        waiting = _touch(axes + 3 * first_column, axes + 3 * last_column, waiting, left, WIDTH)
        waiting = _touch(axes + axis_size + 3 * first_row, axes + axis_size + 3 * last_row, waiting, top, HEIGHT)
        for _ in range(tl.sum(waiting.to(tl.int32))):
            turn = tl.min(tl.where(waiting, lane, SCAN))
            waiting, box = waiting & (lane != turn), first + turn
            x_axis, y_axis = table + 2 * box * axis_size, table + (2 * box + 1) * axis_size
            source = (box.to(tl.int64) * channels + channel) * bins_down * bins_across
            from_row, to_row = _touching(y_axis, first_row, last_row, top, HEIGHT, BINS)
            from_column, to_column = _touching(x_axis, first_column, last_column, left, WIDTH, BINS)
            for row in range(from_row, to_row):
                line = tl.zeros([1, WIDTH, CHANNELS], summed.dtype)
                for column in range(from_column, to_column):
                    at, wanted = source + row * bins_across + column, channel < channels
                    terms = tl.load(grad + at, mask=wanted, other=0.0).to(summed.dtype)
                    if MAX:
                        is_winner = tl.load(winners + at, mask=wanted, other=-1) == y * width + x
                        summed = tl.where(is_winner, summed + terms, summed)
                    else:
                        across = _shares(x_axis + 3 * column, x, width)
                        line = tl.where(across != 0, line + terms * across, line)
                if not MAX:
                    down = _shares(y_axis + 3 * row, y, height)
                    summed = tl.where(down != 0, summed + line * down, summed)
    place = (((image.to(tl.int64) * channels + channel) * planes + plane) * height + y) * width + x
    tl.store(result + place, summed, mask=(channel < channels) & (y < height) & (x < width))
