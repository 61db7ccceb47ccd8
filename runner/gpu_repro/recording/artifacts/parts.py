"""What is kept of an output file: its parts, such as tensors or columns, each with a digest."""

import hashlib
import math
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO

from gpu_repro.errors import Unreadable

CHUNK = 1 << 20
FLOAT_FORMATS = {"float64": "<d", "float32": "<f", "float16": "<e", "bfloat16": "<f"}  # for `struct`
NAN_SAMPLE_BYTES = 1 << 14  # how much of a tensor's start is tested for NaN


@dataclass(frozen=True, slots=True)
class Part:
    """One tensor, key or zip member of an output file, or the whole file."""

    name: str  # empty for a whole file
    digest: bytes
    all_nan: bool = False


@dataclass(frozen=True)
class OutputFile:
    """One file that a run wrote."""

    name: str
    parts: tuple[Part, ...]


@dataclass(frozen=True)
class Output:
    """The files that one entry of the spec's `outputs` stands for, or why there are none."""

    files: tuple[OutputFile, ...] = ()
    missing: str = ""


def read_chunks(file: IO[bytes], size: int) -> Iterator[bytes]:
    """Yield the next `size` bytes of a file in chunks. Raises Unreadable if it ends before that."""
    while size > 0:
        chunk = file.read(min(size, CHUNK))
        if not chunk:
            raise Unreadable("is cut short")
        size -= len(chunk)
        yield chunk


def hash_part(name: str, chunks: Iterable[bytes], dtype: str = "", layout: object = None) -> Part:
    """Hash some content into a part. A tensor's dtype and layout, such as its shape, are part of the digest."""
    digest = hashlib.sha256(ascii((dtype, layout)).encode())
    all_nan = False
    for index, chunk in enumerate(chunks):
        if index == 0:
            all_nan = _is_all_nan(chunk[:NAN_SAMPLE_BYTES], dtype)
        digest.update(chunk)
    return Part(name, digest.digest(), all_nan)


def _is_all_nan(data: bytes, dtype: str) -> bool:
    """Return whether `data` holds floats that are all NaN.

    Training that breaks down leaves whole tensors NaN, whereas some NaN may be padding, and infinities a mask.
    """
    if dtype not in FLOAT_FORMATS:
        return False
    if dtype == "bfloat16":  # the upper half of a float32
        values = (struct.unpack("<f", b"\0\0" + data[at : at + 2]) for at in range(0, len(data) - 1, 2))
        return all(math.isnan(value) for (value,) in values)
    float_format = FLOAT_FORMATS[dtype]
    length = len(data) - len(data) % struct.calcsize(float_format)
    return length > 0 and all(math.isnan(value) for (value,) in struct.iter_unpack(float_format, data[:length]))
