"""Read what `torch.save` wrote, in its zip format or the legacy one, and any other pickle that holds tensors."""

import io
import os
import struct
import zipfile
from collections.abc import Callable
from typing import IO, Any

from . import unpickle
from .archives import stored_bytes
from .arrays import StoredBytes, add_tensor, item_size
from .errors import CannotRead, CannotSplit
from .leaves import Leaves
from .parts import Parts, Place
from .streams import CHUNK, read_exactly, window
from .unpickle import LongString, Node, Pickle, Storage

LEGACY_MAGIC = bytes.fromhex("8a0a6cfc9c46f9206aa85019")
MAX_EMBEDDED_BYTES = 16 << 20  # of a storage that protocol 2 holds as text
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
    "Bool": "bool",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}

Locate = Callable[[Storage], StoredBytes]


def add_zipped(
    parts: Parts, place: Place, file: IO[bytes], archive: zipfile.ZipFile, pickle_name: str, use_checksums: bool
) -> None:
    """Add a checkpoint in the zip format. The storages of a pickle such as archive/data.pkl lie in archive/data/."""

    def locate(storage: Storage) -> StoredBytes:
        return stored_bytes(file, archive, f"{pickle_name.removesuffix('.pkl')}/{storage.key}", use_checksums)

    pickled = stored_bytes(file, archive, pickle_name, use_checksum=False)
    add_pickle(parts, place, unpickle.load(window(pickled.file, pickled.start, pickled.size)), locate)


def add_legacy(parts: Parts, place: Place, file: IO[bytes]) -> None:
    add_pickle(parts, place, *_load_legacy(file))


def _load_legacy(file: IO[bytes], memory: int = unpickle.MAX_MEMORY) -> tuple[Pickle, Locate]:
    """Read a checkpoint in the legacy format.

    That is three pickles of preamble, the saved object, the list of its storages' keys, and then each storage after
    its number of elements.
    """
    for _ in ("magic number", "protocol version", "system information"):
        unpickle.load(file, memory)
    saved = unpickle.load(file, memory)
    stored: dict[str, StoredBytes] = {}
    for key in unpickle.load(file, memory // 4).value:
        if not isinstance(key, str):
            raise TypeError("the key is no text")
        (count,) = struct.unpack("<Q", read_exactly(file, 8))
        size = count * item_size(_dtype(saved.storages[key]))
        stored[key] = StoredBytes(file, file.tell(), size)
        file.seek(size, os.SEEK_CUR)
    if file.tell() > file.seek(0, os.SEEK_END):
        raise CannotRead("is cut short")
    return saved, lambda storage: stored[storage.key]


def _nowhere(storage: Storage) -> StoredBytes:
    raise CannotRead("refers to tensors that it does not hold")


def add_pickle(parts: Parts, place: Place, pickled: Pickle, locate: Locate = _nowhere) -> None:
    """Add every value in a pickle. `locate` finds the bytes of the storages that it refers to."""

    def add_if_tensor(leaves: Leaves, value: Node | Storage, place: Place) -> bool:
        if isinstance(value, Storage) or value.kind == "_load_from_bytes":
            stored, dtype = _storage(value, locate)
            add_tensor(leaves.parts, place, stored, dtype, 0, [stored.size // item_size(dtype)], [1])
        elif value.kind.startswith(("_rebuild_tensor", "_rebuild_qtensor")):
            _add_rebuilt(leaves, place, value, locate)
        elif value.kind.startswith("_rebuild_parameter"):
            leaves.add(value.args[0], place)
            _add_attributes(leaves, place, value.args[3:])
        elif value.kind.startswith("_rebuild_from_type"):  # a subclass of Tensor, or a tensor with attributes
            function, _, args, *state = value.args
            leaves.add(Node(function.name, args), place)
            _add_attributes(leaves, place, state)
        else:
            return False
        return True

    try:
        Leaves(parts, pickled.shared, add_if_tensor).add(pickled.value, place)
    except RecursionError:  # the script saved from deep in its own stack
        raise CannotSplit from None


def _add_attributes(leaves: Leaves, place: Place, states: Any) -> None:
    for state in states:
        if state is not None and not (isinstance(state, Node) and state.kind == "dict" and not state.entries):
            leaves.add(state, place)


def _add_rebuilt(leaves: Leaves, place: Place, call: Node, locate: Locate) -> None:
    """Add a tensor, from the arguments of the `torch._utils._rebuild_*` call that would load it."""
    storage, offset, shape, strides, *rest = call.args
    stored, dtype = _storage(storage, locate)
    if call.kind == "_rebuild_qtensor":
        leaves.add(rest[0], place.key("quantizer"))
        if "x" in dtype:  # several elements share a byte
            offset, shape, strides = 0, [stored.size], [1]
    else:
        if call.kind == "_rebuild_tensor_v3":
            dtype = rest.pop(2).name
        _add_attributes(leaves, place, rest[2:])  # whether it is conjugated or negated
    add_tensor(leaves.parts, place, stored, dtype, offset, shape, strides)


def _storage(value: Any, locate: Locate) -> tuple[StoredBytes, str]:
    """Return where a storage lies, and its dtype. A plain pickle holds it as a whole checkpoint of its own."""
    if not isinstance(value, Storage):
        embedded, locate = _load_legacy(_as_file(value.args[0]), memory=CHUNK)
        value = embedded.value
    return locate(value), _dtype(value)


def _as_file(value: Any) -> IO[bytes]:
    if isinstance(value, LongString):
        return window(value.file, value.start, value.size)
    file = io.BytesIO()
    for chunk in unpickle.as_bytes(value) or ():
        if file.tell() > MAX_EMBEDDED_BYTES:
            raise CannotSplit
        file.write(chunk)
    file.seek(0)
    return file


def _dtype(storage: Storage) -> str:
    kind = storage.kind.removesuffix("Storage")
    return DTYPES.get(kind, kind)
