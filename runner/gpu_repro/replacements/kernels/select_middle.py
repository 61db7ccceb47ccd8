"""The median of each row, found one bit at a time with the row held in registers."""

import triton.language as tl

from . import kernel

LAST = tl.constexpr(2**31 - 1)  # the key of a NaN


@kernel
def select_middle(
    values: tl.tensor,  # (rows, length), of at most 32 bits
    middles: tl.tensor,
    indices: tl.tensor,
    rows: tl.tensor,
    length: tl.tensor,
    skip_nan: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,  # at least `length`
) -> None:
    row = tl.program_id(0).to(tl.int64) * HEIGHT + tl.arange(0, HEIGHT)
    place = tl.arange(0, WIDTH)[None, :]
    live = (row[:, None] < rows) & (place < length)
    value = tl.load(values + row[:, None] * length + place, mask=live, other=float("nan")).to(tl.float32)
    # Integers in the order of the floats, with the two zeros equal.
    bits = value.to(tl.int32, bitcast=True)
    key = tl.where(value != value, LAST, tl.where(bits < 0, -(bits & LAST), bits))

    numbers = tl.sum((key != LAST).to(tl.int32), 1)
    rank = tl.where((numbers == length) | (skip_nan != 0), tl.maximum(numbers - 1, 0) // 2, numbers)
    found = tl.where(tl.sum((key < 0).to(tl.int32), 1) <= rank, 0, -(2**31))
    for bit in range(31):
        trial = found + (2**30 >> bit)
        found = tl.where(tl.sum((key < trial[:, None]).to(tl.int32), 1) <= rank, trial, found)

    among_equals = rank - tl.sum((key < found[:, None]).to(tl.int32), 1)
    index = tl.sum((tl.cumsum((key == found[:, None]).to(tl.int32), 1) <= among_equals[:, None]).to(tl.int32), 1)
    tl.store(indices + row, index, mask=row < rows)
    tl.store(middles + row, tl.load(values + row * length + index, mask=row < rows), mask=row < rows)
