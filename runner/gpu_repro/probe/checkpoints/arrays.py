"""Take the digest of a tensor or a NumPy array from its dtype, its shape and a checksum of its elements.

The checksum is CRC-32, because torch's zip format already holds that for each storage. The probe can then compare a
checkpoint without reading its tensors again.
"""

import itertools
import math
import re
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO

from .errors import CannotRead
from .parts import Parts, Place
from .streams import CHUNK, read_chunks

MAX_DIMENSIONS = 64
FLOAT_FORMATS = {"float64": "<d", "float32": "<f", "float16": "<e", "bfloat16": "<f"}  # for `struct`
NAN_SAMPLE_BYTES = 1 << 14  # how much of a tensor's start is tested for NaN
NUMPY_KINDS = {"f": "float", "i": "int", "u": "uint", "c": "complex"}
# The states of torch's generators are plain tensors. That of CUDA's is so short that its name must confirm it.
CPU_RNG_STATE, CUDA_RNG_STATE = "uint8 [5056]", "uint8 [16]"
RNG_NAME = re.compile(r"rng|random|generator|cuda", re.IGNORECASE)


@dataclass(frozen=True)
class StoredBytes:
    """Where the bytes of a storage lie."""

    file: IO[bytes]
    start: int
    size: int
    checksum: int = 0  # 0 if it has to be computed


def item_size(dtype: str) -> int:
    """Return the bytes in one element, from the bits in the dtype's name."""
    bits = re.search(r"\d+", dtype)
    return max(int(bits[0]) // 8, 1) if bits else 1


def checked_sizes(sizes: Sequence[int]) -> tuple[int, ...]:
    """Return a shape or strides from a file as a tuple, or raise if they are anything else."""
    if len(sizes) > MAX_DIMENSIONS or not all(isinstance(size, int) and 0 <= size < 1 << 63 for size in sizes):
        raise CannotRead("is damaged: a tensor has no valid shape")
    return tuple(sizes)


def add_array(
    parts: Parts, place: Place, dtype: str, shape: Sequence[int], chunks: Iterable[bytes], order: str = ""
) -> None:
    """Add an array, given the bytes of its elements. `order` says how they are arranged, unless that is by rows."""
    checksum, all_nan = 0, False
    for index, chunk in enumerate(chunks):
        if index == 0:
            all_nan = _is_all_nan(chunk[:NAN_SAMPLE_BYTES], dtype)
        checksum = zlib.crc32(chunk, checksum)
    _add(parts, place, dtype, shape, f"{order} {checksum}", all_nan)


def _add(parts: Parts, place: Place, dtype: str, shape: Sequence[int], content: str, all_nan: bool = False) -> None:
    layout = f"{dtype} {list(checked_sizes(shape))}"
    is_rng = layout == CPU_RNG_STATE or (layout == CUDA_RNG_STATE and bool(RNG_NAME.search(place.name)))
    parts.add_array(place, layout, content, all_nan, is_rng)


def add_numpy_array(
    parts: Parts, place: Place, descr: str, shape: Sequence[int], by_columns: bool, chunks: Iterable[bytes]
) -> None:
    """Add an array whose dtype is given as NumPy writes it, such as `<f4`."""
    if (text := re.fullmatch(r"<U([1-9]\d{0,4})", descr)) is not None:  # these may be paths into the run's folder
        parts.add(place, f"texts {checked_sizes(shape)} {by_columns}")
        for index, item in enumerate(_split(chunks, 4 * int(text[1]))):
            parts.add_text(place.item(index), item.decode("utf-32-le", "surrogatepass").rstrip("\0"))
        return
    number = re.fullmatch(r"[<|]([fiuc])(\d+)", descr)
    dtype = f"{NUMPY_KINDS[number[1]]}{8 * int(number[2])}" if number else "bool" if descr == "|b1" else descr
    add_array(parts, place, dtype, shape, chunks, "by columns" if by_columns else "")


def _split(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        data = rest + chunk
        end = len(data) - len(data) % size
        yield from (data[at : at + size] for at in range(0, end, size))
        rest = data[end:]
    if rest:
        raise CannotRead("is cut short")


def add_tensor(
    parts: Parts,
    place: Place,
    stored: StoredBytes,
    dtype: str,
    offset: int,
    shape: Sequence[int],
    strides: Sequence[int],
) -> None:
    """Add a view of a storage. Only its own elements count: the rest of the storage may never have been written."""
    sized = zip(checked_sizes(strides), checked_sizes(shape), strict=True)
    dimensions = [(stride, size) for stride, size in sized if size != 1]
    if not math.prod(shape):
        add_array(parts, place, dtype, shape, [])
        return
    # The elements are read in the order in which they are stored, and an expanded dimension only once.
    axes = sorted((axis for axis, (stride, _) in enumerate(dimensions) if stride), key=lambda a: -dimensions[a][0])
    order = "" if axes == list(range(len(dimensions))) else str(axes)
    dimensions = [dimensions[axis] for axis in axes]
    item = item_size(dtype)
    count, span = math.prod(size for _, size in dimensions), 1 + sum((size - 1) * stride for stride, size in dimensions)
    if offset < 0 or (offset + span) * item > stored.size:
        raise CannotRead("is damaged: a tensor is larger than its storage")
    if count > span:  # its elements overlap, as after `unfold`
        order, count = str(tuple(strides)), span
    start = stored.start + offset * item
    if count < span:
        add_array(parts, place, dtype, shape, _joined(_elements(stored.file, start, item, dimensions)), order)
    elif stored.checksum and span * item == stored.size:
        _add(parts, place, dtype, shape, f"{order} {stored.checksum}")
    else:
        add_array(parts, place, dtype, shape, read_chunks(stored.file, start, span * item), order)


def _elements(file: IO[bytes], start: int, item: int, dimensions: list[tuple[int, int]]) -> Iterator[bytes]:
    """Return the elements of a view that has gaps. `dimensions` has its strides and sizes, the widest stride first."""
    block, outer = item, [(stride * item, size) for stride, size in dimensions]
    while outer and outer[-1][0] == block:  # inner dimensions without gaps are read in one piece
        block *= outer.pop()[1]
    return _blocks(file, start, block, outer)


def _blocks(file: IO[bytes], start: int, block: int, dimensions: list[tuple[int, int]]) -> Iterator[bytes]:
    """Yield stretches of `block` bytes, at strides that are given in bytes."""
    if not dimensions:
        yield from read_chunks(file, start, block)
        return
    (stride, size), *inner = dimensions
    if inner or max(stride, block) > CHUNK:
        for index in range(size):
            yield from _blocks(file, start + index * stride, block, inner)
        return
    at_once = CHUNK // max(stride, block, 16)
    for first in range(0, size, at_once):
        count = min(at_once, size - first)
        data = b"".join(read_chunks(file, start + first * stride, (count - 1) * stride + block))
        yield b"".join([data[at : at + block] for at in range(0, count * stride, stride)])


def _joined(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Join the first pieces, so that the test for NaN sees more than one row."""
    first = bytearray()
    while len(first) < NAN_SAMPLE_BYTES and (piece := next(pieces, None)):
        first += piece
    return itertools.chain([bytes(first)], pieces)


def _is_all_nan(data: bytes, dtype: str) -> bool:
    """Return whether `data` holds floats that are all NaN.

    Training that breaks down leaves whole tensors NaN, whereas some NaN may be padding, and infinities a mask.
    """
    if dtype not in FLOAT_FORMATS or len(data) < item_size(dtype):
        return False
    padding = b"\0\0" if dtype == "bfloat16" else b""  # it is the upper half of a float32
    items = _split([data[: len(data) - len(data) % item_size(dtype)]], item_size(dtype))
    return all(math.isnan(struct.unpack(FLOAT_FORMATS[dtype], padding + item)[0]) for item in items)
