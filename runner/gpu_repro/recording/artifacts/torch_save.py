"""Hash the tensors in a file from `torch.save`, in its zip format or the legacy one, without importing torch."""

import math
import os
import re
import struct
import zipfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

from gpu_repro.errors import Unreadable
from gpu_repro.model.metric_kinds import is_result
from gpu_repro.recording.artifacts.parts import Part, hash_part, read_chunks
from gpu_repro.recording.artifacts.safe_unpickle import SafeUnpickler, Storage, Stub

LEGACY_MAGIC = bytes.fromhex("8a0a6cfc9c46f9206aa85019")
ZIP_LOCAL_HEADER = struct.Struct("<26xHH")  # it ends with the lengths of the name and the extra field that follow it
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
NUMPY_CONSTRUCTORS = ("_reconstruct", "_frombuffer")
# A generator that nobody draws from may stay unseeded, and one that matters shows in the weights.
RNG_STATE = re.compile(r"(?<![a-z])(rngs?|random_?states?)(?![a-z])", re.IGNORECASE)
CHECKPOINT_PATH = re.compile(r"/.*\.(ckpt|pth?)$")  # Lightning keys scores by these, which hold the run's name
MODULE_CONTAINERS = ("_modules", "_parameters", "_buffers")  # where a module that was saved whole keeps its tensors

# Yields the bytes of a storage, given an offset and a size. A size of None means the whole storage.
ReadStorage = Callable[[Storage, int, int | None], Iterator[bytes]]


def zip_parts(file: IO[bytes], archive: zipfile.ZipFile, pickle_name: str, run_folder: bytes) -> list[Part]:
    """Return the parts of a checkpoint in the zip format.

    `pickle_name` is a member such as archive/data.pkl, whose storages lie in archive/data/.
    """

    def read_storage(storage: Storage, offset: int, size: int | None) -> Iterator[bytes]:
        member = archive.getinfo(f"{pickle_name.removesuffix('.pkl')}/{storage.key}")
        size = member.file_size if size is None else size
        if member.compress_type != zipfile.ZIP_STORED:
            with archive.open(member) as unpacked:
                unpacked.seek(offset)
                yield from read_chunks(unpacked, size)
            return
        # Not through zipfile, whose seek reads all that it passes: many tensors may share one storage.
        file.seek(member.header_offset)
        name_length, extra_length = ZIP_LOCAL_HEADER.unpack(file.read(ZIP_LOCAL_HEADER.size))
        file.seek(name_length + extra_length + offset, os.SEEK_CUR)
        yield from read_chunks(file, size)

    with archive.open(pickle_name) as member:
        return _checkpoint_parts(SafeUnpickler(member).load(), read_storage, run_folder)


def legacy_parts(file: IO[bytes], run_folder: bytes) -> list[Part]:
    """Return the parts of a checkpoint in the legacy format.

    That is three pickles of preamble, the saved object, the list of its storages' keys, and then each storage after
    its number of elements.
    """
    for _ in ("magic number", "protocol version", "system information"):
        SafeUnpickler(file).load()
    unpickler = SafeUnpickler(file)
    saved = unpickler.load()
    extents: dict[str, tuple[int, int]] = {}  # each storage's start and size
    for key in SafeUnpickler(file).load():
        (element_count,) = struct.unpack("<q", file.read(8))
        size = element_count * _item_size(_dtype(unpickler.storages[key]))
        extents[key] = file.tell(), size
        file.seek(size, os.SEEK_CUR)
    end_of_storages = file.tell()
    if end_of_storages > file.seek(0, os.SEEK_END):
        raise Unreadable("is cut short")

    def read_storage(storage: Storage, offset: int, size: int | None) -> Iterator[bytes]:
        start, whole_size = extents[storage.key]
        file.seek(start + offset)
        yield from read_chunks(file, whole_size if size is None else size)

    return _checkpoint_parts(saved, read_storage, run_folder)


def _checkpoint_parts(saved: object, read_storage: ReadStorage, run_folder: bytes) -> list[Part]:
    """Return a part for each tensor in a saved object, and for the other values that count.

    Beside its tensors a checkpoint holds paths, clock times and options, so only arrays and what is named like a result
    count there. In a file without tensors, everything counts but timings and the like.
    """
    leaves = [(name, leaf) for name, leaf in _flatten(saved, "", set()) if not RNG_STATE.search(name)]
    has_tensors = any(_is_tensor(leaf) for _, leaf in leaves)
    parts = []
    for name, leaf in leaves:
        if _is_tensor(leaf):
            parts.append(_tensor_part(name, leaf, read_storage))
        elif not has_tensors or _is_array(leaf) or is_result(name):
            parts.append(hash_part(name, [repr(leaf).encode(errors="replace").replace(run_folder, b"")]))
    return parts


def _is_tensor(value: object) -> bool:
    """Return whether an unpickled value stands for a tensor or a bare storage."""
    if isinstance(value, Stub):
        return value.kind.startswith(("_rebuild_tensor", "_rebuild_qtensor")) and isinstance(value.args[0], Storage)
    return isinstance(value, Storage)


def _is_array(value: object) -> bool:
    """Return whether an unpickled value is a NumPy array or a list of numbers."""
    if isinstance(value, Stub):
        return value.kind in NUMPY_CONSTRUCTORS
    return isinstance(value, list) and bool(value) and all(isinstance(item, int | float) for item in value)


def _is_leaf(value: object) -> bool:
    """Return whether an unpickled value is compared as a whole, and not item by item."""
    if _is_tensor(value) or _is_array(value):
        return True
    if isinstance(value, Stub):
        return value.kind == "scalar"  # NumPy's
    return not isinstance(value, dict | list | tuple)


def _flatten(value: Any, name: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Yield the leaves of an unpickled value, by dotted name. `seen` keeps a cycle from being followed."""
    if isinstance(value, Stub) and value.kind in ("set", "frozenset"):
        yield name, _sorted_text(value.args[0] if value.args else ())
    elif isinstance(value, set | frozenset):
        yield name, _sorted_text(value)
    elif _is_leaf(value):
        yield name, value
    elif id(value) not in seen:
        seen.add(id(value))
        for child_name, child in _children(value, name):
            yield from _flatten(child, child_name, seen)


def _sorted_text(items: Iterable[object]) -> str:
    """Return a set's items as text that does not depend on their hash order."""
    return str(sorted(map(ascii, items)))


def _children(container: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Yield what a container holds, each with its dotted name. An object's arguments and state share its name."""
    entries: Iterable[tuple[Any, Any]]
    if isinstance(container, Stub):
        for argument in container.args:
            yield name, argument
        if container.state is not None:
            yield name, container.state
        entries = container.entries
    else:
        entries = container.items() if isinstance(container, dict) else enumerate(container)
    for position, (key, item) in enumerate(entries):
        is_stable_key = isinstance(key, int) or (isinstance(key, str) and not CHECKPOINT_PATH.search(key))
        label = str(key if is_stable_key else position)
        if label in MODULE_CONTAINERS:  # left out, so that the names are those of a state_dict
            yield name, item
        else:
            yield f"{name}.{label}" if name else label, item


def _dtype(storage: Storage) -> str:
    kind = storage.kind.removesuffix("Storage")
    return DTYPES.get(kind, kind)


def _item_size(dtype: str) -> int:
    """Return the bytes in one element, from the bits in the dtype's name."""
    bits = re.search(r"\d+", dtype)
    return max(int(bits[0]) // 8, 1) if bits else 1


def _tensor_part(name: str, tensor: Stub | Storage, read_storage: ReadStorage) -> Part:
    """Hash a tensor, from the arguments of the `torch._utils._rebuild_*` call that would load it."""
    if isinstance(tensor, Storage):
        return hash_part(name, read_storage(tensor, 0, None), _dtype(tensor))
    storage, offset, shape, strides, *rest = tensor.args
    if tensor.kind == "_rebuild_qtensor":
        scales = [_tensor_part("", item, read_storage) if _is_tensor(item) else item for item in rest[0]]
        return hash_part(name, read_storage(storage, 0, None), _dtype(storage), (offset, shape, strides, scales))
    dtype = rest[2].__name__ if tensor.kind == "_rebuild_tensor_v3" else _dtype(storage)
    item_size = _item_size(dtype)
    # Only the stretch that the tensor covers: the rest of its storage may never have been written.
    span = 0
    if math.prod(shape):
        span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return hash_part(name, read_storage(storage, offset * item_size, span * item_size), dtype, (shape, strides))
