"""Sum floats into slots in any order, by adding them as integers. Each slot has a unit of its own."""

import triton.language as tl

from . import helper, kernel

MEASURE, FINISH = tl.constexpr(0), tl.constexpr(2)  # the three launches; the one between them adds
INFINITY = tl.constexpr(0x7F800000)  # its bits; a NaN's are larger


@helper
def _power_of_two(exponent: tl.tensor) -> tl.tensor:
    return ((exponent + 1023) << 52).to(tl.float64, bitcast=True)


@kernel
def add_as_integers(
    values: tl.tensor,  # (count / columns, columns)
    rows: tl.tensor,  # like values: the row of the result that each goes to, or a negative number for none
    scratch: tl.tensor,  # (2, slots), zero at first: the bits of each slot's largest magnitude, and its sum
    result: tl.tensor,  # (slots / columns, columns)
    count: tl.tensor,
    columns: tl.tensor,
    slots: tl.tensor,
    digits: tl.tensor,  # how many bits a term may take, if all terms of a slot are to fit in 63
    PHASE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if PHASE == FINISH:
        largest = tl.load(scratch + at, mask=at < slots, other=0)
        total = tl.load(scratch + slots + at, mask=at < slots, other=0)
        finite = (total.to(tl.float64) * _power_of_two((largest >> 23) - 126 - digits)).to(tl.float32)
        up, down = (total & 0xFFFFFFFF) != 0, (total >> 32) != 0
        infinite = tl.where(up, float("inf"), float("-inf"))
        other = tl.where((largest > INFINITY) | (up & down), float("nan"), infinite)
        tl.store(result + at, tl.where(largest < INFINITY, finite, other), mask=at < slots)
    else:
        row = tl.load(rows + at, mask=at < count, other=0).to(tl.int32)
        live, slot = (at < count) & (row >= 0), row * columns + at % columns
        value = tl.load(values + at, mask=live, other=0.0).to(tl.float32)
        magnitude = (value.to(tl.int32, bitcast=True) & 0x7FFFFFFF).to(tl.int64)
        largest = tl.load(scratch + slot, mask=live, other=0)
        if PHASE == MEASURE:  # a stale `largest` only costs an atomic that was not needed
            tl.atomic_max(scratch + slot, magnitude, mask=live & (magnitude > largest), sem="relaxed")
        else:
            scaled = tl.where(largest < INFINITY, value, 0.0).to(tl.float64) * _power_of_two(
                126 + digits - (largest >> 23)
            )
            term = tl.floor(scaled + 0.5).to(tl.int64)
            # A slot that meets an infinity counts them instead: positive ones in its low half, negative in its high.
            term = tl.where(magnitude == INFINITY, tl.where(value > 0, 1, 2**32), term)
            tl.atomic_add(scratch + slots + slot, term, mask=live, sem="relaxed")
