"""Open zip files, whatever sizes they state."""

import os
import struct
import zipfile
from typing import IO, cast

from .arrays import StoredBytes
from .errors import CannotSplit
from .streams import read_exactly

MAX_DIRECTORY_BYTES = 7 << 20  # a member takes about 70 bytes of the directory, and ten times that in memory
MAX_EXPANSION = 1100  # deflate cannot do better, so members that do must share their bytes
LOCAL_HEADER = struct.Struct("<26xHH")  # it ends with the lengths of the name and the extra field that follow it


class _SmallReads:
    """A file that refuses to give much at once. zipfile asks for the whole directory in one read."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.seek, self.tell, self.seekable = file.seek, file.tell, file.seekable

    def read(self, size: int = MAX_DIRECTORY_BYTES) -> bytes:
        if not 0 <= size <= MAX_DIRECTORY_BYTES:
            raise CannotSplit
        return self._file.read(size)


def open_archive(file: IO[bytes]) -> zipfile.ZipFile:
    """Open a zip file. Raises CannotSplit unless its members can be read in little memory and time."""
    archive = zipfile.ZipFile(cast(IO[bytes], _SmallReads(file)))
    members = archive.infolist()
    # For bzip2 and LZMA, zipfile puts no limit on what one read unpacks.
    is_streamed = all(member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members)
    if not is_streamed or sum(member.file_size for member in members) > MAX_EXPANSION * file.seek(0, os.SEEK_END):
        raise CannotSplit
    return archive


def stored_bytes(file: IO[bytes], archive: zipfile.ZipFile, name: str, use_checksum: bool) -> StoredBytes:
    """Locate a member for random access. zipfile's own `seek` reads all that it passes."""
    member = archive.getinfo(name)
    checksum = member.CRC if use_checksum else 0
    if member.compress_type != zipfile.ZIP_STORED:
        return StoredBytes(archive.open(member), 0, member.file_size, checksum)
    file.seek(member.header_offset)
    lengths = LOCAL_HEADER.unpack(read_exactly(file, LOCAL_HEADER.size))
    return StoredBytes(file, member.header_offset + LOCAL_HEADER.size + sum(lengths), member.file_size, checksum)
