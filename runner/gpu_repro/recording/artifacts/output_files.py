"""Split an output file into parts with a digest each, so that runs can be compared after their files are gone."""

import gzip
import hashlib
import pickle
import re
import struct
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, cast

from gpu_repro.errors import Unreadable
from gpu_repro.recording import ONE_AT_A_TIME
from gpu_repro.recording.artifacts import arrays, torch_save
from gpu_repro.recording.artifacts.parts import CHUNK, Part, hash_part
from gpu_repro.recording.artifacts.safe_unpickle import PickleTooLarge
from gpu_repro.recording.metrics.series import Sample
from gpu_repro.recording.metrics.sources import is_well_known, source_for

MAX_PARTS = 5000
OVERFLOW_PART = "the rest"  # the parts beyond MAX_PARTS share one digest under this name

ZIP_MAGIC = b"PK\x03\x04"
GZIP_MAGIC = b"\x1f\x8b\x08"
TORCH_PICKLE = re.compile(r"[^/]+/(data|constants)\.pkl")  # the second is TorchScript's
TORCH_CONTENT = re.compile(r"[^/]+/(data|constants)")  # those pickles, and their storages
# By suffix, the zip members that hold the time of saving, or addresses in memory.
VOLATILE_MEMBERS = {".keras": ("metadata.json", "config.json"), ".xlsx": ("docProps/core.xml",)}
# What the parsers raise for a damaged file. A damaged pickle can raise nearly anything.
PARSE_ERRORS = (
    pickle.UnpicklingError,
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RuntimeError,
    MemoryError,
    OverflowError,
)


def read_parts(path: Path, own_folder: Path) -> tuple[Part, ...]:
    """Return the parts of an output file, or raise Unreadable.

    `own_folder` is the run's directory. It differs from run to run, so it is left out wherever the file names it.
    """
    try:
        with ONE_AT_A_TIME, path.open("rb") as file:
            parts = _parts_by_format(path, file, bytes(own_folder))
            return _limit_count(_with_unique_names(parts))
    except OSError as error:
        raise Unreadable(f"cannot be read: {error.strerror or error}") from None
    except PARSE_ERRORS as error:
        raise Unreadable(f"is damaged, or was not written to its end ({str(error)[:100]})") from None


def _parts_by_format(path: Path, file: IO[bytes], run_folder: bytes) -> list[Part]:
    """Tell a file's format from its name and its first bytes, and split it accordingly."""
    head = file.read(32)
    file.seek(0)
    if arrays.is_safetensors(path, head):
        return arrays.safetensors_parts(file)
    if not head:
        return []
    if torch_save.LEGACY_MAGIC in head:
        return torch_save.legacy_parts(file, run_folder)
    if head.startswith(ZIP_MAGIC) and (parts := _zip_parts(path, file, run_folder)) is not None:
        return parts
    if is_well_known(path.name):
        return _metric_file_parts(path, file, run_folder)
    file.seek(0)
    if head.startswith(GZIP_MAGIC):  # its header holds the time of saving
        file = cast(IO[bytes], gzip.GzipFile(fileobj=file))
    return [_single_part("", file, run_folder)]


def _metric_file_parts(path: Path, file: IO[bytes], run_folder: bytes) -> list[Part]:
    """Return a part for each key of a metric file, or one for all its bytes if it cannot be read as metrics."""
    source = source_for(path)
    try:
        return _sample_parts(source.samples(path), run_folder)
    except Unreadable:
        if source.has_timestamps:
            raise
        return [_single_part("", file, run_folder)]


def _sample_parts(samples: Iterable[Sample], run_folder: bytes) -> list[Part]:
    """Hash the samples by name."""
    hashes: dict[str, Any] = {}
    for sample in samples:
        has_room = sample.name in hashes or len(hashes) < MAX_PARTS
        content = repr((sample.name, sample.value)).encode(errors="replace").replace(run_folder, b"")
        hashes.setdefault(sample.name if has_room else OVERFLOW_PART, hashlib.sha256()).update(content)
    return [Part(name, hashed.digest()) for name, hashed in hashes.items()]


def _zip_parts(path: Path, file: IO[bytes], run_folder: bytes) -> list[Part] | None:
    """Return the tensors of a torch checkpoint, or the members of any other zip file.

    Returns None for several archives in a row, as in a distributed checkpoint, because zipfile sees only the last.
    """
    if path.suffix == ".distcp":
        return None
    with zipfile.ZipFile(file) as archive:
        if min(member.header_offset for member in archive.infolist()) != 0:
            return None
        members = [member for member in archive.infolist() if not member.is_dir()]
        pickles = [member.filename for member in members if TORCH_PICKLE.fullmatch(member.filename)]
        if pickles:
            try:
                return [part for name in pickles for part in torch_save.zip_parts(file, archive, name, run_folder)]
            except PickleTooLarge:  # its members can still be compared, only not by the tensors' names
                members = [member for member in members if TORCH_CONTENT.match(member.filename)]
        parts = []
        for member in members:
            if member.filename in VOLATILE_MEMBERS.get(path.suffix, ()):
                continue
            # torch puts all members in a folder that is named after the file.
            name = member.filename.partition("/")[2] if pickles else member.filename.removesuffix(".npy")
            with archive.open(member) as content:
                parts.append(_single_part(name, content, run_folder))
        return parts


def _single_part(name: str, file: IO[bytes], run_folder: bytes) -> Part:
    """Hash a whole file as one part: as an array if it is in .npy format, and otherwise as bytes."""
    file.seek(0)
    is_array = file.read(len(arrays.NUMPY_MAGIC)) == arrays.NUMPY_MAGIC
    file.seek(0)
    return arrays.numpy_part(name, file) if is_array else hash_part(name, _mask_run_folder(file, run_folder))


def _mask_run_folder(file: IO[bytes], run_folder: bytes) -> Iterator[bytes]:
    """Yield a file's content in chunks, with a fixed word in place of the run's directory."""
    carried = b""
    while chunk := file.read(CHUNK):
        *before, rest = (carried + chunk).split(run_folder)
        cut = max(len(rest) - len(run_folder), 0)  # the path may straddle two chunks
        yield b"<run>".join([*before, rest[:cut]])
        carried = rest[cut:]
    yield carried


def _with_unique_names(parts: list[Part]) -> list[Part]:
    """Number the second and later parts of the same name."""
    seen: Counter[str] = Counter()
    unique = []
    for part in parts:
        seen[part.name] += 1
        unique.append(part if seen[part.name] == 1 else replace(part, name=f"{part.name} ({seen[part.name]})"))
    return unique


def _limit_count(parts: list[Part]) -> tuple[Part, ...]:
    """Merge the parts beyond MAX_PARTS into one, so that they still count but take no more memory."""
    if len(parts) <= MAX_PARTS:
        return tuple(parts)
    by_name = sorted(parts, key=lambda part: part.name)
    overflow = hash_part(OVERFLOW_PART, (ascii(part).encode() for part in by_name[MAX_PARTS:]))
    return (*by_name[:MAX_PARTS], overflow)
