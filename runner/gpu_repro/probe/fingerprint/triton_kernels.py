"""Triton kernels for the fingerprint that `reference_hash.py` defines."""

import ctypes
from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl

from . import reference_hash

jit: Callable[..., Callable[[Any], Any]] = triton.jit

WORDS = tl.constexpr(reference_hash.BLOCK_BYTES // 4)
TILE = tl.constexpr(512)  # four words for each thread of four warps: more would take registers from other programs
# The first product is multiplied out, so that a word's position costs an addition.
STRIDE = tl.constexpr(ctypes.c_int64(reference_hash.POSITION * reference_hash.FIRST).value)
FIRST = tl.constexpr(reference_hash.FIRST)
SECOND = tl.constexpr(reference_hash.SECOND)
FLAG_BITS = tl.constexpr(reference_hash.FLAG_BITS)


@jit()
def _fold(value: tl.tensor) -> tl.tensor:
    return value ^ (value.to(tl.uint64, bitcast=True) >> 32).to(tl.int64, bitcast=True)


@jit()
def _mix(words: tl.tensor, positions: tl.tensor) -> tl.tensor:
    """`positions` is `(at + 1) * STRIDE` for the words at `at`."""
    return _fold(_fold(words.to(tl.int64) * FIRST + positions) * SECOND)


@jit()
def _magnitude(words: tl.tensor, upper: tl.tensor, lower: tl.tensor) -> tl.tensor:
    """Return each word's float bits without the sign, to compare with those of infinity."""
    return tl.maximum(words & upper, (words << 16) & lower)


@jit()
def _block(
    address: tl.tensor, size: tl.tensor, block: tl.tensor, upper: tl.tensor, lower: tl.tensor, even: tl.tensor
) -> tl.tensor:
    """Return the sum of one block's mixed words, and the largest magnitude among them."""
    first = block.to(tl.int64) * WORDS
    count = tl.minimum(size // 4 - first, WORDS).to(tl.int32)
    start = (address + first * 4).to(tl.pointer_type(tl.int32))
    lane = tl.arange(0, TILE)
    positions = (first + lane + 1) * STRIDE
    step = tl.full([], TILE, tl.int64) * STRIDE
    sums = tl.zeros([TILE], tl.int64)
    peaks = tl.zeros([TILE], tl.int32)
    if (count == WORDS) & (address % 16 == 0):
        aligned = tl.multiple_of((address + first * 4).to(tl.pointer_type(tl.int32)), 16)
        for offset in range(0, WORDS, TILE):
            words = tl.load(aligned + offset + lane)
            sums += _mix(words, positions)
            peaks = tl.maximum(peaks, _magnitude(words, upper, lower))
            positions += step
    else:
        for offset in range(0, count, TILE):
            words = tl.load(start + offset + lane, offset + lane < count, 0)
            sums += tl.where(offset + lane < count, _mix(words, positions), 0)
            peaks = tl.maximum(peaks, _magnitude(words, upper, lower))
            positions += step
    total = tl.sum(sums)
    peak = tl.max(peaks * ((lane | even) & 1))
    if (block == 0) & (size % 4 != 0):  # the last one to three bytes, padded with zeros
        byte = tl.arange(0, 4)
        tail = tl.load(address.to(tl.pointer_type(tl.uint8)) + size // 4 * 4 + byte, byte < size % 4, 0)
        word = tl.sum(tail.to(tl.int32) << (8 * byte))
        total += _mix(word, (size // 4 + 1) * STRIDE)
        peak = tl.maximum(peak, _magnitude(word, upper, lower))
    return total, peak


@jit(do_not_specialize=["table_address", "rows", "out_address"])
def fingerprint_many(table_address: tl.int64, rows: tl.int32, out_address: tl.int64) -> None:
    """Hash the tensors of a table, one block in each program, into one zeroed number for each row.

    The table has seven columns of `rows` numbers: addresses, sizes, first blocks, and the four of
    `reference_hash.FLOATS`.
    """
    table = table_address.to(tl.pointer_type(tl.int64))
    out = out_address.to(tl.pointer_type(tl.int64))
    program = tl.program_id(0)
    row = program * 0
    end = row + rows
    while end - row > 1:
        middle = (row + end) // 2
        reached = tl.load(table + 2 * rows + middle) <= program
        row = tl.where(reached, middle, row)
        end = tl.where(reached, end, middle)
    entry = table + row
    total, peak = _block(
        tl.load(entry),
        tl.load(entry + rows),
        program - tl.load(entry + 2 * rows),
        tl.load(entry + 3 * rows).to(tl.int32),
        tl.load(entry + 4 * rows).to(tl.int32),
        tl.load(entry + 6 * rows).to(tl.int32),
    )
    tl.atomic_add(out + row, total << FLAG_BITS, sem="relaxed")
    infinity = tl.load(entry + 5 * rows)
    if peak >= infinity:
        tl.atomic_or(out + row, tl.where(peak > infinity, 3, 1).to(tl.int64), sem="relaxed")


@jit(do_not_specialize=["address", "size", "slot"])
def fingerprint_one(address: tl.int64, size: tl.int64, slot: tl.int64) -> None:
    """Hash one tensor into the zeroed number at the address `slot`, without the flags. It needs no table."""
    zero = tl.program_id(0) * 0
    total, _ = _block(address, size, tl.program_id(0), zero, zero, zero)
    tl.atomic_add(slot.to(tl.pointer_type(tl.int64)), total << FLAG_BITS, sem="relaxed")
