"""Fingerprint any Python value by the data in it, without calling the user's code."""

import argparse
import collections
import gc
import pickle
import sys
import types
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ..context import Context
from ..patching import is_imported
from ..user_code import file_of

CODE = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.MethodType, types.GeneratorType)
SEQUENCES = (list, tuple, set, frozenset, collections.deque)
PLAIN_MODULES = ("datetime", "decimal", "fractions", "uuid", "array")  # of values whose `repr` is their content
RECORDS = (argparse.Namespace, types.SimpleNamespace, collections.UserDict, collections.UserList)
ADDRESSES = range(2**44, 2**48)  # an integer in here is taken for an `id`
DEPTH = 8
WRAPPER_ATTRIBUTES = 3  # an object with no more may be only the Python side of one from C or Rust
MADE_AT_RUN_TIME = 1 << 9  # Py_TPFLAGS_HEAPTYPE
MOST_SORTED = 1 << 20  # elements of an array whose order we can tell from its content
SAMPLED_BYTES = 1 << 12  # of each array, once a value's bytes are spent


class Budget(NamedTuple):
    """How much of one value to look at."""

    objects: int
    bytes: int


WHOLE, GLANCE = Budget(20_000, 32 << 20), Budget(100, 64 << 10)


class Hash(NamedTuple):
    value: int
    unordered: int  # the same whatever the order of the elements, if we saw all of them
    has_gradients: bool  # it holds a parameter that has one


def attributes_of(value: object) -> dict[str, Any]:
    """Return an object's `__dict__`, and not what a property or `__getattr__` would give."""
    try:
        found = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return found if isinstance(found, dict) else {}


def hash_of(context: Context, value: object, budget: Budget) -> Hash:
    walk = _Walk(context, budget)
    walk.add(value, DEPTH)
    return Hash(walk.ordered, walk.unordered if walk.is_complete else walk.ordered, walk.has_gradients)


class _Walk:
    """What tells runs apart without being data is left out: paths, addresses, and a library's private numbers."""

    def __init__(self, context: Context, budget: Budget) -> None:
        self._context = context
        self._objects, self._bytes = budget
        self._seen: dict[int, object] = {}
        self.ordered = self.unordered = 0
        self.is_complete, self.has_gradients = True, False

    def add(self, value: Any, depth: int) -> None:
        kind = type(value)
        self._objects -= 1
        if self._objects < 0 or depth < 0:
            self.is_complete &= depth < 0
        elif kind in (bool, float, complex, range) or value is None:
            self._leaf(repr(value).encode())
        elif kind is int:
            self._leaf(b"" if value in ADDRESSES else hex(value).encode())
        elif kind is str:
            self._leaf(b"" if self._context.settings.scratch in value[:4096] else value.encode(errors="replace"))
        elif kind in (bytes, bytearray):
            self._leaf(value)
        elif not issubclass(kind, CODE) and id(value) not in self._seen:
            self._seen[id(value)] = value
            for part in self._parts(value, kind):
                if self._objects < 0:
                    self.is_complete = False
                    break
                self.add(part, depth - 1)

    def _leaf(self, data: bytes, in_any_order: bytes | None = None) -> None:
        self._bytes -= len(data)
        self.ordered = zlib.crc32(data, zlib.crc32(b",", self.ordered))
        self.unordered = (self.unordered + zlib.crc32(data if in_any_order is None else in_any_order)) % 2**32

    def _parts(self, value: Any, kind: type) -> Iterable[object]:
        """Return the values within a container or an object. One that holds raw data is hashed here."""
        numpy, module = sys.modules.get("numpy"), str(kind.__module__)
        if sequence := next((base for base in SEQUENCES if issubclass(kind, base)), None):
            return self._spread(list(sequence.__iter__(value)))
        if issubclass(kind, dict):
            return (part for item in self._spread(list(dict.items(value))) for part in item)
        if numpy and issubclass(kind, (numpy.ndarray, numpy.generic)):
            return self._array(numpy.asarray(value))
        if is_imported("torch") and issubclass(kind, sys.modules["torch"].Tensor):
            return self._tensor(value)
        if module in PLAIN_MODULES:
            return [repr(value)]
        if issubclass(kind, RECORDS) or self._context.sites[file_of(sys.modules.get(module))] or module == "__main__":
            return list(attributes_of(value).values())
        return () if _is_pythons_own(kind) else self._library_object(value)

    def _spread(self, items: list[Any]) -> list[Any]:
        """Of a long container, take items from all along it."""
        stride = 2 * len(items) // max(self._objects, 1) + 1
        self.is_complete &= stride == 1
        return items[::stride]

    def _library_object(self, value: object) -> Iterator[object]:
        attributes = dict(attributes_of(value))
        is_wrapper = len(attributes) <= WRAPPER_ATTRIBUTES and any(map(_is_opaque, attributes.values()))
        if (is_wrapper or _is_opaque(value)) and (pickled := self._pickled(value)):
            yield pickled
            return
        known = {id(attributes_of(value)), *map(id, attributes.values())}
        in_c = [part for part in gc.get_referents(value) if id(part) not in known and not isinstance(part, CODE)]
        yield from (part for name, part in attributes.items() if not _is_private_number(name, part))
        yield from in_c

    def _pickled(self, value: object) -> bytes:
        """Ask an object from C or Rust, such as a table, for its data."""
        try:
            return pickle.dumps(value) if sys.getsizeof(value) < self._bytes else b""
        except Exception:  # it cannot be pickled, and each library has its own way to say so
            return b""

    def _stride(self, size: int, item_bytes: int) -> int:
        stride = size * item_bytes // max(self._bytes, SAMPLED_BYTES) + 1
        self.is_complete &= stride == 1 and size <= MOST_SORTED
        return stride

    def _array(self, array: Any) -> Iterable[object]:
        stride = self._stride(array.size, array.itemsize)
        flat = array.reshape(-1) if stride == 1 else array.flat[::stride]
        if array.dtype.kind not in "biufcmMSU":
            return self._spread(flat.tolist())
        self._leaf(flat.tobytes(), sys.modules["numpy"].sort(flat).tobytes() if self.is_complete else None)
        return ()

    def _tensor(self, tensor: Any) -> Iterable[object]:
        from ..no_tracing import without_tracing

        without_tracing(self._hash_tensor, tensor)
        return ()

    def _hash_tensor(self, tensor: Any) -> None:
        import ctypes

        import torch

        from .. import no_tracing
        from ..fingerprint.tensors import PLAIN_TYPES, has_memory

        def bytes_of(dense: torch.Tensor) -> bytes:
            return ctypes.string_at(dense.data_ptr(), dense.nbytes)

        is_plain = type(tensor) in PLAIN_TYPES and tensor.layout is torch.strided and not tensor.is_nested
        if not is_plain or tensor.is_quantized or no_tracing.tracing() or not has_memory(tensor):
            return
        if tensor.is_cuda and (self._context.record.is_forked or torch.cuda.is_current_stream_capturing()):
            return
        self.has_gradients |= tensor.is_leaf and tensor.grad is not None
        stride = self._stride(tensor.numel(), tensor.itemsize)
        flat = tensor.detach().reshape(-1)[::stride].cpu().contiguous()
        integers = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}.get(flat.itemsize)
        can_sort = self.is_complete and integers is not None and not flat.is_conj() and not flat.is_neg()
        self._leaf(bytes_of(flat), bytes_of(flat.view(integers).sort().values) if can_sort else None)


def _is_pythons_own(kind: type) -> bool:
    """Classes written in Rust often claim to be built in, and unlike those are made at run time."""
    package = str(kind.__module__).partition(".")[0]
    return package in sys.stdlib_module_names and not (package == "builtins" and kind.__flags__ & MADE_AT_RUN_TIME)


def _is_opaque(value: object) -> bool:
    """Whether a library's object keeps its data where Python cannot see it."""
    kind = type(value)
    if _is_pythons_own(kind) or str(kind.__module__).partition(".")[0] in ("numpy", "torch") or attributes_of(value):
        return False
    return all(isinstance(part, CODE) or part is attributes_of(value) for part in gc.get_referents(value))


def _is_private_number(name: object, value: object) -> bool:
    """Whether a library's attribute is such as a process id or a file descriptor."""
    return str(name).startswith("_") and type(value) in (int, float, str)
