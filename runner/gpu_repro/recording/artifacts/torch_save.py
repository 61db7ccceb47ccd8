"""The tensors in what `torch.save` wrote, in its zip format and in the older one."""

import math
import os
import re
import struct
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any

from gpu_repro.errors import Unreadable
from gpu_repro.model.metric_names import is_result, is_volatile
from gpu_repro.recording.artifacts.parts import Part, part_of, pieces
from gpu_repro.recording.artifacts.safe_unpickle import Placeholder, Reader, Storage

LEGACY_MARK = bytes.fromhex("8a0a6cfc9c46f9206aa85019")
LOCAL_HEADER = struct.Struct("<26xHH")
DTYPES = {
    "Double": "float64",
    "Float": "float32",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Bool": "bool8",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
NUMPY_ARRAYS = ("_reconstruct", "_frombuffer")
# A generator that nobody draws from may stay unseeded, and one that matters shows in the weights.
GENERATOR = re.compile(r"(?<![a-z])(rngs?|random_?states?)(?![a-z])", re.IGNORECASE)
CHECKPOINT_PATH = re.compile(r"/.*\.(ckpt|pth?)$")  # Lightning keys scores by these, which hold the run's name

Content = Callable[[Storage, int, int | None], Iterator[bytes]]  # from an offset, so many bytes or all of them


def zip_parts(file: IO[bytes], archive: zipfile.ZipFile, pickled: str, own_folder: bytes) -> list[Part]:
    """`pickled` names a member such as archive/data.pkl, whose tensors lie in archive/data/."""

    def content(storage: Storage, offset: int, size: int | None) -> Iterator[bytes]:
        member = archive.getinfo(f"{pickled.removesuffix('.pkl')}/{storage.key}")
        size = member.file_size if size is None else size
        if member.compress_type != zipfile.ZIP_STORED:
            with archive.open(member) as unpacked:
                unpacked.seek(offset)
                yield from pieces(unpacked, size)
            return
        # Not through zipfile, whose seek reads all that it passes: many tensors may share one storage.
        file.seek(member.header_offset)
        file.seek(sum(LOCAL_HEADER.unpack(file.read(LOCAL_HEADER.size))) + offset, 1)
        yield from pieces(file, size)

    with archive.open(pickled) as member:
        return _parts(Reader(member).load(), content, own_folder)


def legacy_parts(file: IO[bytes], own_folder: bytes) -> list[Part]:
    for _ in ("mark", "protocol", "system"):
        Reader(file).load()
    reader, places = Reader(file), {}
    saved = reader.load()
    for key in Reader(file).load():
        size = struct.unpack("<q", file.read(8))[0] * _width(_dtype(reader.storages[key]))
        places[key] = file.tell(), size
        file.seek(size, 1)
    if file.tell() > file.seek(0, os.SEEK_END):
        raise Unreadable("is cut short")

    def content(storage: Storage, offset: int, size: int | None) -> Iterator[bytes]:
        file.seek(places[storage.key][0] + offset)
        yield from pieces(file, places[storage.key][1] if size is None else size)

    return _parts(saved, content, own_folder)


def _parts(saved: object, content: Content, own_folder: bytes) -> list[Part]:
    """Beside tensors, a checkpoint holds paths, clocks and options. Of those, only what looks like a result counts."""
    leaves = [(name, leaf) for name, leaf in _leaves(saved, "", set()) if not GENERATOR.search(name)]
    has_tensors = any(_is_tensor(leaf) for _, leaf in leaves)
    parts = []
    for name, leaf in leaves:
        if _is_tensor(leaf):
            parts.append(_tensor(name, leaf, content))
        elif not is_volatile(name) and (not has_tensors or _is_array(leaf) or is_result(name)):
            parts.append(part_of(name, [repr(leaf).encode(errors="replace").replace(own_folder, b"")]))
    return parts


def _is_tensor(value: object) -> bool:
    if isinstance(value, Placeholder):
        return value.kind.startswith(("_rebuild_tensor", "_rebuild_qtensor")) and isinstance(value.args[0], Storage)
    return isinstance(value, Storage)


def _is_array(value: object) -> bool:
    if isinstance(value, Placeholder):
        return value.kind in NUMPY_ARRAYS
    return isinstance(value, list) and bool(value) and all(isinstance(item, int | float) for item in value)


def _leaves(value: Any, name: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    kind = value.kind if isinstance(value, Placeholder) else ""
    if kind in ("set", "frozenset") or isinstance(value, set | frozenset):
        yield name, str(sorted(map(ascii, (value.args or [()])[0] if kind else value)))
    elif (
        _is_tensor(value)
        or _is_array(value)
        or kind == "scalar"
        or not isinstance(value, Placeholder | dict | list | tuple)
    ):
        yield name, value
    elif id(value) not in seen:
        seen.add(id(value))
        if isinstance(value, Placeholder):
            for inner in (*value.args, value.state) if value.state is not None else value.args:
                yield from _leaves(inner, name, seen)
            entries = value.entries
        else:
            entries = list(value.items() if isinstance(value, dict) else enumerate(value))
        for position, (key, item) in enumerate(entries):
            is_name = isinstance(key, int) or (isinstance(key, str) and not CHECKPOINT_PATH.search(key))
            label = key if is_name else position
            inside = label in ("_modules", "_parameters", "_buffers")  # of a module that was saved whole
            yield from _leaves(item, name if inside else f"{name}.{label}" if name else str(label), seen)


def _dtype(storage: Storage) -> str:
    kind = storage.kind.removesuffix("Storage")
    return DTYPES.get(kind, kind)


def _width(dtype: str) -> int:
    bits = re.search(r"\d+", dtype)
    return max(int(bits[0]) // 8, 1) if bits else 1


def _tensor(name: str, tensor: Placeholder | Storage, content: Content) -> Part:
    if isinstance(tensor, Storage):
        return part_of(name, content(tensor, 0, None), _dtype(tensor))
    storage, offset, shape, strides, *rest = tensor.args
    if tensor.kind == "_rebuild_qtensor":
        scales = [_tensor("", item, content) if _is_tensor(item) else item for item in rest[0]]
        return part_of(name, content(storage, 0, None), _dtype(storage), (offset, shape, strides, scales))
    dtype = rest[2].__name__ if tensor.kind == "_rebuild_tensor_v3" else _dtype(storage)
    width = _width(dtype)
    # Only the stretch that the tensor covers: the rest of its storage may never have been written.
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) if math.prod(shape) else 0
    return part_of(name, content(storage, offset * width, span * width), dtype, (shape, strides))
