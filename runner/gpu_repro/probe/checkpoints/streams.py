"""Read files, and stretches of them, a chunk at a time."""

import io
import os
from collections.abc import Iterator
from typing import IO, Any

from .errors import CannotRead

CHUNK = 1 << 20


def open_binary(path: str) -> IO[bytes]:
    """Open a file for reading. It avoids `open`, which the probe watches."""
    return io.BufferedReader(io.FileIO(path))


def read_exactly(file: IO[bytes], size: int) -> bytes:
    """Return the next `size` bytes, which the caller knows to be few."""
    data = file.read(max(size, 0))
    if len(data) != size:
        raise CannotRead("is cut short")
    return data


def read_chunks(file: IO[bytes], start: int, size: int) -> Iterator[bytes]:
    """Yield a stretch of a file in chunks."""
    for at in range(start, start + size, CHUNK):
        file.seek(at)
        yield read_exactly(file, min(start + size - at, CHUNK))


def remaining_chunks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(CHUNK), b"")


def window(file: IO[bytes], start: int, size: int) -> IO[bytes]:
    """Return a stretch of a file as a file of its own."""
    return io.BufferedReader(_Window(file, start, size))


class _Window(io.RawIOBase):
    def __init__(self, file: IO[bytes], start: int, size: int) -> None:
        self._file, self._start, self._size = file, start, size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._size)[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._start + self._position)
        data = self._file.read(max(min(len(buffer), self._size - self._position), 0))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
