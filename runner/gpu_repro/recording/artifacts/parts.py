"""The parts of an output file, each with a digest that is taken a piece at a time."""

import hashlib
import math
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO

from gpu_repro.errors import Unreadable

CHUNK = 1 << 20
FLOATS = {"float64": "<d", "float32": "<f", "float16": "<e", "bfloat16": "<f"}
LOOKED_AT = 1 << 14


@dataclass(frozen=True, slots=True)
class Part:
    name: str  # empty for a whole file
    digest: bytes
    all_nan: bool = False
    counts: bool = True  # false where its name suggests a fact about the machine


def pieces(file: IO[bytes], size: int) -> Iterator[bytes]:
    while size > 0:
        if not (piece := file.read(min(size, CHUNK))):
            raise Unreadable("is cut short")
        size -= len(piece)
        yield piece


def part_of(name: str, content: Iterable[bytes], dtype: str = "", layout: object = None) -> Part:
    digest, all_nan = hashlib.sha256(ascii((dtype, layout)).encode()), None
    for piece in content:
        all_nan = _all_nan(piece[:LOOKED_AT], dtype) if all_nan is None else all_nan
        digest.update(piece)
    return Part(name, digest.digest(), bool(all_nan))


def _all_nan(data: bytes, dtype: str) -> bool:
    """Some NaN may be padding, and infinities a mask. Training that breaks down leaves whole tensors NaN."""
    if dtype not in FLOATS:
        return False
    if dtype == "bfloat16":  # the upper half of a float32
        values = (struct.unpack("<f", b"\0\0" + data[at : at + 2]) for at in range(0, len(data) - 1, 2))
        return all(math.isnan(value) for (value,) in values)
    whole = len(data) - len(data) % struct.calcsize(FLOATS[dtype])
    return whole > 0 and all(math.isnan(value) for (value,) in struct.iter_unpack(FLOATS[dtype], data[:whole]))


@dataclass(frozen=True)
class OutputFile:
    name: str
    parts: tuple[Part, ...]
    uncounted: tuple[Part, ...] = ()


@dataclass(frozen=True)
class Output:
    """What one entry of the spec's `outputs` stands for, or why there is nothing."""

    files: tuple[OutputFile, ...] = ()
    missing: str = ""
