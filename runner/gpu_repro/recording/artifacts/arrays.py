"""Hash the tensors in safetensors and NumPy files."""

import json
import re
import struct
from pathlib import Path
from typing import IO

from gpu_repro.errors import Unreadable
from gpu_repro.recording.artifacts.parts import CHUNK, Part, hash_part, read_chunks

MAX_HEADER_BYTES = 16 << 20
HEADER_LENGTH = struct.Struct("<Q")  # a safetensors file starts with this, then a JSON header, then the data
SAFETENSORS_FLOATS = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}
NUMPY_MAGIC = b"\x93NUMPY"
NUMPY_PREAMBLE_BYTES = 10  # the magic, the version and the header's length


def is_safetensors(path: Path, head: bytes) -> bool:
    """Tell a safetensors file by its suffix, or by a small length followed by a JSON object: it has no magic number."""
    return path.suffix.lower() == ".safetensors" or (head[4:8] == bytes(4) and head[8:10] == b'{"')


def safetensors_parts(file: IO[bytes]) -> list[Part]:
    """Return a part for each tensor in a safetensors file. Its metadata is left out."""
    (header_length,) = HEADER_LENGTH.unpack(file.read(HEADER_LENGTH.size))
    if header_length > MAX_HEADER_BYTES:
        raise Unreadable(f"is not a safetensors file, or its header is larger than {MAX_HEADER_BYTES >> 20} MiB")
    data_start = HEADER_LENGTH.size + header_length
    parts = []
    for name, tensor in json.loads(file.read(header_length)).items():
        if name != "__metadata__":
            begin, end = tensor["data_offsets"]
            file.seek(data_start + begin)
            dtype = SAFETENSORS_FLOATS.get(tensor["dtype"], tensor["dtype"])
            parts.append(hash_part(name, read_chunks(file, end - begin), dtype, tensor["shape"]))
    return parts


def numpy_part(name: str, file: IO[bytes]) -> Part:
    """Return the part for the array in a .npy file."""
    header = file.read(NUMPY_PREAMBLE_BYTES)  # read apart, since a byte of the length may look like a line break
    header += file.readline(CHUNK)
    float_bytes = re.search(rb"'descr': '<f([248])'", header)
    dtype = f"float{8 * int(float_bytes[1])}" if float_bytes else ""
    return hash_part(name, iter(lambda: file.read(CHUNK), b""), dtype, header)
