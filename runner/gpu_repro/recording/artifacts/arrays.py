"""The tensors in safetensors and NumPy files."""

import json
import re
import struct
from typing import IO

from gpu_repro.errors import Unreadable
from gpu_repro.recording.artifacts.parts import CHUNK, Part, part_of, pieces

MAX_HEADER = 16 << 20
SAFETENSORS_FLOATS = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}
NUMPY_MARK = b"\x93NUMPY"


def safetensors_parts(file: IO[bytes]) -> list[Part]:
    (length,) = struct.unpack("<Q", file.read(8))
    if length > MAX_HEADER:
        raise Unreadable(f"is not a safetensors file, or its header is larger than {MAX_HEADER >> 20} MiB")
    parts = []
    for name, tensor in json.loads(file.read(length)).items():
        if name != "__metadata__":
            begin, end = tensor["data_offsets"]
            file.seek(8 + length + begin)
            dtype = SAFETENSORS_FLOATS.get(tensor["dtype"], tensor["dtype"])
            parts.append(part_of(name, pieces(file, end - begin), dtype, tensor["shape"]))
    return parts


def numpy_part(name: str, file: IO[bytes]) -> Part:
    header = file.read(10)  # its length may hold a line break
    header += file.readline(CHUNK)
    width = re.search(rb"'descr': '<f([248])'", header)
    dtype = f"float{8 * int(width[1])}" if width else ""
    return part_of(name, iter(lambda: file.read(CHUNK), b""), dtype, header)
