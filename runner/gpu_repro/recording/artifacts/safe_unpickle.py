"""Read the structure of a pickle without importing or calling anything that it names."""

import pickle
from collections.abc import Iterable
from dataclasses import dataclass
from typing import IO, Any

from gpu_repro.errors import Unreadable

MAX_BYTES = 8 << 20  # tensors lie outside the pickle, and each takes about 150 bytes of it


class Stub:
    """Takes the place of every class and function that a pickle names, and only records what it is given."""

    args: tuple[Any, ...]
    state: Any
    entries: list[tuple[Any, Any]]  # the items of a mapping, or those of a list by index

    def __new__(cls, *args: Any, **kwargs: Any) -> "Stub":
        self = super().__new__(cls)
        self.args = (*args, *kwargs.values())
        self.state = None
        self.entries = []
        return self

    def __call__(self, *args: Any) -> "Stub":
        return type(self)(*args)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries.append((key, value))

    def extend(self, items: Iterable[Any]) -> None:
        self.entries += enumerate(items, len(self.entries))

    def __repr__(self) -> str:
        return f"{self.kind}{(self.args, self.state, self.entries)!r}"

    @property
    def kind(self) -> str:
        """The name of the class or function that this stands for."""
        return type(self).__name__


@dataclass(frozen=True)
class Storage:
    """A reference to a torch storage, whose bytes lie outside the pickle."""

    kind: str  # such as FloatStorage
    key: str


class PickleTooLarge(Unreadable):
    """The pickle is larger than MAX_BYTES."""


class _SizeLimitedFile:
    """A file that raises PickleTooLarge before more than MAX_BYTES are read from it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._bytes_left = MAX_BYTES

    def read(self, size: int) -> bytes:
        self._bytes_left -= size
        if self._bytes_left < 0:
            advice = "save it in torch's zip format"
            raise PickleTooLarge(f"holds more than {MAX_BYTES >> 20} MiB besides its tensors; {advice}")
        return self._file.read(size)

    def readline(self) -> bytes:
        return self._file.readline(4096)


class SafeUnpickler(pickle.Unpickler):
    """Loads a pickle with a `Stub` for every object, and a `Storage` for every torch storage."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(_SizeLimitedFile(file), encoding="latin-1")
        self._classes: dict[str, type[Stub]] = {}
        self.storages: dict[str, Storage] = {}

    def find_class(self, module: str, name: str) -> type[Stub]:
        """Return a subclass of `Stub` with this name, instead of importing anything."""
        if name not in self._classes:
            # A class's repr goes into digests, which must not depend on where this module lives.
            self._classes[name] = type(name, (Stub,), {"__module__": "stub"})
        return self._classes[name]

    def persistent_load(self, identity: Any) -> object:
        """Resolve one of torch's persistent ids, which for a storage is ("storage", its class, its key, ...)."""
        if identity[0] != "storage":  # the old format also keeps the source of a module's class
            return identity[1]
        return self.storages.setdefault(identity[2], Storage(identity[1].__name__, identity[2]))
