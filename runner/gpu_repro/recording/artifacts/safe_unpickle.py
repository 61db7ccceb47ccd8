"""Read the structure of a pickle without importing or calling anything that it names."""

import pickle
from collections.abc import Iterable
from dataclasses import dataclass
from typing import IO, Any

from gpu_repro.errors import Unreadable

MAX_BYTES = 8 << 20  # tensors lie outside the pickle, and each takes about 150 bytes of it


class Placeholder:
    """Stands for every class and function, and only keeps what it is given."""

    args: tuple[Any, ...]
    state: Any
    entries: list[tuple[Any, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> "Placeholder":
        self = super().__new__(cls)
        self.args, self.state, self.entries = (*args, *kwargs.values()), None, []
        return self

    def __call__(self, *args: Any) -> "Placeholder":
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
        return type(self).__name__


@dataclass(frozen=True)
class Storage:
    kind: str  # such as FloatStorage
    key: str


class TooLarge(Unreadable):
    pass


class _Limited:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._left = file, MAX_BYTES

    def read(self, size: int) -> bytes:
        self._left -= size
        if self._left < 0:
            raise TooLarge(f"holds more than {MAX_BYTES >> 20} MiB besides its tensors; save it in torch's zip format")
        return self._file.read(size)

    def readline(self) -> bytes:
        return self._file.readline(4096)


class Reader(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(_Limited(file), encoding="latin-1")
        self._classes: dict[str, type[Placeholder]] = {}
        self.storages: dict[str, Storage] = {}

    def find_class(self, module: str, name: str) -> type[Placeholder]:
        if name not in self._classes:
            self._classes[name] = type(name, (Placeholder,), {})
        return self._classes[name]

    def persistent_load(self, identity: Any) -> object:
        if identity[0] != "storage":  # the old format also keeps the source of a module's class
            return identity[1]
        return self.storages.setdefault(identity[2], Storage(identity[1].__name__, identity[2]))
