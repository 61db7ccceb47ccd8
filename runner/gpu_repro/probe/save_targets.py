"""Get at the bytes of a save, wherever the script sends them: a path, an open file, a buffer or any other stream."""

import contextlib
import io
import os
import stat
import threading
from collections.abc import Iterator
from typing import IO, Any

from .checkpoints.errors import CannotRead
from .checkpoints.streams import open_binary, window

PLAIN_FILES = (io.FileIO, io.BufferedWriter, io.BufferedRandom)


class Target:
    """Where a save goes. This base is a path."""

    def __init__(self, given: Any, path: str) -> None:
        self.given = given  # to be passed to the function that saves
        self.path = path  # empty if there is none

    @contextlib.contextmanager
    def written(self) -> Iterator[IO[bytes]]:
        """Open what was written. Raises CannotRead if that is gone, or changes while it is read."""
        if not os.path.isfile(self.path):  # reading a pipe would take the data from its reader
            raise CannotRead("is not a regular file")
        with open_binary(self.path) as file:
            before = _state(file)
            yield file
            if _state(file) != before:
                raise CannotRead("was written again while we read it")

    def close(self) -> None:
        """Release what we hold. The script's own file stays open."""


def _state(file: IO[bytes]) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns


class _Buffer(Target):
    def __init__(self, buffer: io.BytesIO) -> None:
        super().__init__(buffer, "")
        self._start = buffer.tell()

    @contextlib.contextmanager
    def written(self) -> Iterator[IO[bytes]]:
        # `getvalue` shares the buffer's memory.
        yield window(io.BytesIO(self.given.getvalue()), self._start, self.given.tell() - self._start)


class _OpenFile(Target):
    """A regular file that the script has opened, usually only for writing."""

    def __init__(self, file: Any) -> None:
        super().__init__(file, _path_of(file.name))
        self._start = file.tell()
        self._reader = open_binary(f"/proc/self/fd/{file.fileno()}")

    @contextlib.contextmanager
    def written(self) -> Iterator[IO[bytes]]:
        yield window(self._reader, self._start, self.given.tell() - self._start)

    def close(self) -> None:
        self._reader.close()


class _Stream(Target):
    """A stream that cannot be read back, such as a zip member. What it gets is also written to a file of ours."""

    def __init__(self, stream: object, folder: str) -> None:
        path = os.path.join(folder, f"{os.getpid()}-{threading.get_ident()}-{id(self)}.copy")
        self._copy = io.FileIO(path, "w+")
        os.unlink(path)
        # Only a plain attribute, since a property is the user's code.
        name = _attributes(stream).get("name")
        super().__init__(_Tee(stream, self._copy), _path_of(name))

    @contextlib.contextmanager
    def written(self) -> Iterator[IO[bytes]]:
        if self._copy.closed:
            raise CannotRead("could not be copied to the temporary folder")
        yield window(self._copy, 0, self._copy.tell())

    def close(self) -> None:
        self._copy.close()


def _attributes(value: object) -> dict[str, Any]:
    try:
        return dict(object.__getattribute__(value, "__dict__"))
    except AttributeError:
        return {}


class _Tee:
    """Passes everything on to a stream, and copies what is written."""

    def __init__(self, stream: Any, copy: io.FileIO) -> None:
        self._stream, self._copy = stream, copy

    def write(self, data: Any) -> Any:
        try:
            rest = memoryview(data).cast("B")
            while rest:
                rest = rest[self._copy.write(rest) :]
        except (OSError, ValueError, TypeError):  # a full disk must not stop the script's save
            self._copy.close()
        return self._stream.write(data)

    def __getattr__(self, name: str) -> Any:
        if name == "fileno":  # the legacy format would write to the descriptor, past us
            raise AttributeError(name)
        return getattr(self._stream, name)


def _path_of(name: object) -> str:
    return os.path.abspath(os.fsdecode(name)) if isinstance(name, str | bytes | os.PathLike) else ""


def target_for(given: Any, folder: str) -> Target:
    """Prepare to read what is about to be saved to `given`. A copy, if one is needed, is kept in `folder`."""
    if isinstance(given, str | bytes | os.PathLike):
        return Target(given, _path_of(given))
    with contextlib.suppress(OSError, ValueError):  # if it is closed, the save itself will say so
        if type(given) is io.BytesIO:
            return _Buffer(given)
        if type(given) in PLAIN_FILES and stat.S_ISREG(os.fstat(given.fileno()).st_mode):
            return _OpenFile(given)
    with contextlib.suppress(OSError):
        if hasattr(given, "write"):
            return _Stream(given, folder)
    return Target(given, "")
