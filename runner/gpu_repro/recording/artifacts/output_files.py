"""Take an output file apart, so that runs can be compared after their files are gone."""

import functools
import gzip
import hashlib
import pickle
import re
import struct
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, cast

from gpu_repro.errors import Unreadable
from gpu_repro.model.metric_names import is_timing, is_volatile
from gpu_repro.recording import ONE_AT_A_TIME
from gpu_repro.recording.artifacts import arrays, torch_save
from gpu_repro.recording.artifacts.parts import CHUNK, Part, part_of
from gpu_repro.recording.artifacts.safe_unpickle import TooLarge
from gpu_repro.recording.metrics.sources import is_usual, samples_in

PICKLED = re.compile(r"[^/]+/(data|constants)\.pkl")  # the second is TorchScript's
# Members that hold the time of saving, or addresses in memory.
STAMPED = {".keras": ("metadata.json", "config.json"), ".xlsx": ("docProps/core.xml",)}
DAMAGE = (
    *(pickle.UnpicklingError, zipfile.BadZipFile, zlib.error, struct.error, EOFError, ValueError, LookupError),
    *(TypeError, AttributeError, RuntimeError, MemoryError, OverflowError),
)

MAX_PARTS, REST = 5000, "the rest"  # later parts share one digest


def read_parts(path: Path, own_folder: Path) -> tuple[Part, ...]:
    """`own_folder` is the run's, which a file may name. Raises Unreadable."""
    try:
        with ONE_AT_A_TIME, path.open("rb") as file:
            return _named_apart(_parts(path, file, bytes(own_folder)))
    except OSError as error:
        raise Unreadable(f"cannot be read: {error.strerror or error}") from None
    except DAMAGE as error:
        raise Unreadable(f"is damaged, or was not written to its end ({str(error)[:100]})") from None


def _parts(path: Path, file: IO[bytes], own_folder: bytes) -> list[Part]:
    head = file.read(32)
    file.seek(0)
    if path.suffix.lower() == ".safetensors" or (head[4:8] == bytes(4) and head[8:10] == b'{"'):
        return arrays.safetensors_parts(file)
    if torch_save.LEGACY_MARK in head:
        return torch_save.legacy_parts(file, own_folder)
    if head.startswith(b"PK\x03\x04") and (parts := _archive_parts(path, file, own_folder)) is not None:
        return parts
    if head and is_usual(path.name):
        return _metric_parts(path, file, own_folder)
    file.seek(0)
    if head.startswith(b"\x1f\x8b\x08"):  # its header holds the time
        file = cast(IO[bytes], gzip.GzipFile(fileobj=file))
    return [_whole("", file, own_folder)] if head else []


def _metric_parts(path: Path, file: IO[bytes], own_folder: bytes) -> list[Part]:
    """A logger's file has timings and the run's name among its results."""
    digests: dict[str, Any] = {}
    timing = functools.lru_cache(MAX_PARTS)(is_timing)
    try:
        for name, value, *_ in samples_in(path):
            if not timing(name):
                digest = digests.setdefault(
                    name if name in digests or len(digests) < MAX_PARTS else REST, hashlib.sha256()
                )
                digest.update(f"{(name, value)!r}".encode(errors="replace").replace(own_folder, b""))
    except Unreadable:
        if "tfevents" in path.name:
            raise
        return [_whole("", file, own_folder)]
    return [Part(name, digest.digest(), counts=not is_volatile(name)) for name, digest in digests.items()]


def _archive_parts(path: Path, file: IO[bytes], own_folder: bytes) -> list[Part] | None:
    """None for several archives in a row, as a distributed checkpoint is: zipfile sees only the last."""
    if path.suffix == ".distcp":
        return None
    with zipfile.ZipFile(file) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        if min(member.header_offset for member in archive.infolist()):
            return None
        pickled = [member.filename for member in members if PICKLED.fullmatch(member.filename)]
        try:
            if pickled:
                return [part for name in pickled for part in torch_save.zip_parts(file, archive, name, own_folder)]
        except TooLarge:  # its members can still be compared, only not by the tensors' names
            members = [member for member in members if re.match("[^/]+/(data|constants)", member.filename)]
        parts = []
        for member in members:
            if member.filename not in STAMPED.get(path.suffix, ()):
                name = member.filename.partition("/")[2] if pickled else member.filename.removesuffix(".npy")
                with archive.open(member) as content:
                    parts.append(_whole(name, content, own_folder))
        return parts


def _whole(name: str, file: IO[bytes], own_folder: bytes) -> Part:
    file.seek(0)
    is_array = file.read(len(arrays.NUMPY_MARK)) == arrays.NUMPY_MARK
    file.seek(0)
    return arrays.numpy_part(name, file) if is_array else part_of(name, _without(own_folder, file))


def _without(text: bytes, file: IO[bytes]) -> Iterator[bytes]:
    held = b""
    while piece := file.read(CHUNK):
        *before, rest = (held + piece).split(text)
        cut = max(len(rest) - len(text), 0)  # the text may straddle two pieces
        yield b"<run>".join([*before, rest[:cut]])
        held = rest[cut:]
    yield held


def _named_apart(parts: list[Part]) -> tuple[Part, ...]:
    seen: Counter[str] = Counter()
    named = []
    for part in parts:
        seen[part.name] += 1
        named.append(part if seen[part.name] == 1 else replace(part, name=f"{part.name} ({seen[part.name]})"))
    if len(named) <= MAX_PARTS:
        return tuple(named)
    named.sort(key=lambda part: part.name)
    rest = part_of(REST, (ascii(part).encode() for part in named[MAX_PARTS:]))
    return (*named[:MAX_PARTS], rest)
