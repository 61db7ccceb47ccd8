"""Tell a file's format from its name and its first bytes, and split it into parts accordingly."""

import ast
import gzip
import json
import os
import re
import struct
import zipfile
from typing import IO, cast

from . import distributed, torch_save, unpickle
from .archives import open_archive
from .arrays import add_array, add_numpy_array, checked_sizes
from .errors import PARSE_ERRORS, CannotRead, CannotSplit, explaining_errors
from .json_text import check_json_size
from .masks import Masks
from .parts import Part, Parts, Place
from .streams import read_chunks, read_exactly, remaining_chunks, window

ZIP_MAGIC = b"PK\x03\x04"
GZIP_MAGIC = b"\x1f\x8b\x08"
NUMPY_MAGIC = b"\x93NUMPY"
PICKLE_MAGIC = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
TORCH_PICKLE = re.compile(r"[^/]+/(data|constants)\.pkl")  # the second is TorchScript's
TORCH_CONTENT = re.compile(r"[^/]+/(data|constants)")  # those pickles, and their storages
# By suffix, the zip members that hold the time of saving, or addresses in memory.
VOLATILE_MEMBERS = {".keras": ("metadata.json", "config.json"), ".xlsx": ("docProps/core.xml",)}
MAX_SAFETENSORS_HEADER_BYTES = 16 << 20
MAX_NUMPY_HEADER_BYTES = 1 << 14
SAFETENSORS_KINDS = {"F": "float", "BF": "bfloat", "I": "int", "U": "uint", "C": "complex"}


def split_file(file: IO[bytes], path: str, masks: Masks, use_checksums: bool = False) -> tuple[Part, ...]:
    """Return the parts of a file, or raise CannotRead. `path` is empty for a file that has no name.

    With `use_checksums`, a tensor in torch's zip format is not read if the archive has its checksum.
    """
    parts = Parts(masks)
    with explaining_errors():
        try:
            _add_file(parts, Place(), file, path, use_checksums)
        except CannotSplit:
            file.seek(0)
            if torch_save.LEGACY_MAGIC in file.read(32):  # its bytes hold addresses in memory
                raise
        else:
            return parts.finish()
        parts.clear()
        file.seek(0)
        parts.add_bytes(Place(), remaining_chunks(file))
        return parts.finish()


def _add_file(parts: Parts, place: Place, file: IO[bytes], path: str, use_checksums: bool) -> None:
    head = file.read(32)
    file.seek(0)
    suffix = os.path.splitext(path)[1].lower()
    # safetensors has no magic number: it starts with a small length, and a JSON object.
    if suffix == ".safetensors" or (head[4:8] == bytes(4) and head[8:10] in (b'{"', b"{}")):
        _add_safetensors(parts, place, file)
    elif suffix == distributed.SUFFIX:
        _add_shards(parts, file, path, use_checksums)
    elif torch_save.LEGACY_MAGIC in head:
        torch_save.add_legacy(parts, place, file)
    elif head.startswith(ZIP_MAGIC):
        _add_zip(parts, place, file, suffix, use_checksums)
    elif head.startswith(PICKLE_MAGIC):
        _add_plain_pickle(parts, place, file)
    elif head.startswith(GZIP_MAGIC):  # its header holds the time of saving
        _add_whole(parts, place, cast(IO[bytes], gzip.GzipFile(fileobj=file, mode="rb")))
    elif head:
        _add_whole(parts, place, file)


def _add_safetensors(parts: Parts, place: Place, file: IO[bytes]) -> None:
    (length,) = struct.unpack("<Q", read_exactly(file, 8))
    if length > MAX_SAFETENSORS_HEADER_BYTES:
        raise CannotRead(f"is not a safetensors file, or its header is over {MAX_SAFETENSORS_HEADER_BYTES >> 20} MiB")
    text = read_exactly(file, length).decode()
    check_json_size(text)
    header = json.loads(text)
    for key, value in sorted((header.pop("__metadata__", None) or {}).items()):
        parts.add_text(place.key("__metadata__").key(key), value)
    for name, tensor in header.items():
        begin, end = checked_sizes(tensor["data_offsets"])
        kind = re.fullmatch(r"(B?F|[IUC])(\d+)", tensor["dtype"])
        dtype = f"{SAFETENSORS_KINDS[kind[1]]}{kind[2]}" if kind else tensor["dtype"].lower()
        add_array(parts, place.key(name), dtype, tensor["shape"], read_chunks(file, 8 + length + begin, end - begin))


def _add_shards(parts: Parts, file: IO[bytes], path: str, use_checksums: bool) -> None:
    """Add the values in one file of a distributed checkpoint, or its bytes if there is no metadata for it."""
    folder, name = os.path.split(path)
    rank = name.lstrip("_").partition("_")[0]
    shards = [shard for shard in distributed.shards_in(folder, rank) if shard.file == name]
    for shard in shards:
        _add_file(parts, Place(shard.name), window(file, shard.start, shard.size), "", use_checksums)
    if not shards:
        _add_whole(parts, Place(), file)


def _add_zip(parts: Parts, place: Place, file: IO[bytes], suffix: str, use_checksums: bool) -> None:
    """Add the values of a torch checkpoint, or the members of any other zip file."""
    with open_archive(file) as archive:
        if min(member.header_offset for member in archive.infolist()) != 0:
            raise CannotSplit  # several archives in a row, of which zipfile sees only the last
        members = [member for member in archive.infolist() if not member.is_dir()]
        pickles = [member.filename for member in members if TORCH_PICKLE.fullmatch(member.filename)]
        if not _is_from_torch(archive, pickles):
            volatile = VOLATILE_MEMBERS.get(suffix, ())
            named = [(m.filename.removesuffix(".npy"), m) for m in members if m.filename not in volatile]
            _add_members(parts, place, archive, named)
            return
        try:
            for name in pickles:
                inner = place if name.endswith("data.pkl") else place.key("constants")
                torch_save.add_zipped(parts, inner, file, archive, name, use_checksums)
            return
        except CannotSplit:
            if place.name:  # other values have been added already
                raise
        # Its members can still be compared, only not by the values' names. Their folder is named after the file.
        parts.clear()
        named = [(m.filename.partition("/")[2], m) for m in members if TORCH_CONTENT.match(m.filename)]
        _add_members(parts, place, archive, named)


def _is_from_torch(archive: zipfile.ZipFile, pickles: list[str]) -> bool:
    """Whether an archive is one checkpoint, and not a user's zip file that happens to hold a data.pkl."""
    folder = pickles[0].partition("/")[0] if pickles else ""
    names = archive.namelist()
    has_version = f"{folder}/version" in names or f"{folder}/.data/version" in names
    return has_version and bool(pickles) and all(name.startswith(f"{folder}/") for name in names)


def _add_members(
    parts: Parts, place: Place, archive: zipfile.ZipFile, members: list[tuple[str, zipfile.ZipInfo]]
) -> None:
    for name, member in members:
        with archive.open(member) as content:
            _add_whole(parts, place.key(name), content)


def _add_plain_pickle(parts: Parts, place: Place, file: IO[bytes]) -> None:
    """Add the values in a file that is one pickle, and otherwise its bytes: joblib, for one, mixes in raw arrays."""
    try:
        pickled = unpickle.load(file)
    except (CannotRead, *PARSE_ERRORS):
        pickled = None
    if pickled is None or file.read(1):
        _add_whole(parts, place, file)
    else:
        torch_save.add_pickle(parts, place, pickled)


def _add_whole(parts: Parts, place: Place, file: IO[bytes]) -> None:
    """Add a whole file as one part: as an array if it is in .npy format, and otherwise as bytes."""
    file.seek(0)
    if (header := _numpy_header(file)) is not None:
        add_numpy_array(parts, place, *header, remaining_chunks(file))
    else:
        file.seek(0)
        parts.add_bytes(place, remaining_chunks(file))


def _numpy_header(file: IO[bytes]) -> tuple[str, tuple[int, ...], bool] | None:
    """Read the dtype, the shape and the order of a .npy file, if it is one."""
    preamble = file.read(len(NUMPY_MAGIC) + 2)
    if not preamble.startswith(NUMPY_MAGIC):
        return None
    length = int.from_bytes(read_exactly(file, 2 if preamble[-2] == 1 else 4), "little")
    if length > MAX_NUMPY_HEADER_BYTES:
        return None
    try:
        header = ast.literal_eval(read_exactly(file, length).decode())
    except (SyntaxError, UnicodeDecodeError):
        return None
    return str(header["descr"]), header["shape"], bool(header["fortran_order"])
