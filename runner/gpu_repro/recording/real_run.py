"""The folder that `gpu-repro exec --record` writes. It may be large, so only the steps that matter are parsed."""

import io
import json
import math
import re
import zlib
from array import array
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from gpu_repro.errors import UserError
from gpu_repro.probe.protocol.record import Checksum, Tensors
from gpu_repro.probe.protocol.settings import StepUnit
from gpu_repro.recording.process_record import Process, Span, read_process
from gpu_repro.util.text import shorten
from gpu_repro.util.typed_json import from_plain, to_plain

FILE = "recording.json"
VERSION = 1
CHUNK_BYTES = 1 << 20
LONGEST_LINE = 64 << 20
RECORD_AGAIN = "Copy the whole folder again, or record the run again."

TAG = re.compile(rb'\{"t":"([a-z-]+)"')
VALUE = re.compile(rb'"value":([^,}]+)')
OF_A_STEP = {tag.encode() for tag in (*Tensors, "reseeded")}
STRENGTHS = {f'{{"t":"step","unit":"{unit}"}}\n'.encode(): unit.strength for unit in StepUnit}


@dataclass(frozen=True)
class Setting:
    """The content of recording.json: what `exec` knew as it started the command."""

    version: int
    facts: Mapping[str, str]  # such as the commit and the mode

    def save(self, folder: Path) -> None:
        with (folder / FILE).open("x") as file:
            file.write(json.dumps(to_plain(self), indent=1) + "\n")


@dataclass
class LongRecord:
    """An index of one process's record. The arrays have an item for each step."""

    path: Path
    about: list[Span] = field(default_factory=list)  # the lines that are of no step, such as the tensors' names
    ends: "array[int]" = field(default_factory=lambda: array("q"))  # where each step's lines end
    digests: "array[int]" = field(default_factory=lambda: array("q"))  # of all its lines
    data: "array[int]" = field(default_factory=lambda: array("q"))  # of its batches
    losses: "array[float]" = field(default_factory=lambda: array("d"))
    size: int = 0  # up to the last checksum. A killed process may have left more.

    @property
    def step_count(self) -> int:
        return len(self.ends)

    def steps(self, first: int, last: int | None) -> Process:
        """Parse the steps from `first` to `last`, counted from 1. Without `last`, also what follows them at exit."""
        start = self.ends[first - 2] if first > 1 else 0
        process = read_process(self.path, (*self.about, (start, self.size if last is None else self.ends[last - 1])))
        if process.fault:
            raise UserError(f"{self.path} cannot be used: {shorten(process.fault.strip(), 600)}", RECORD_AGAIN)
        return process


@dataclass(frozen=True)
class RealRun:
    folder: Path
    setting: Setting
    records: tuple[LongRecord, ...]  # of the processes that took steps


def read_real_run(folder: Path) -> RealRun:
    """Index a recording, and verify all of it. Raises a UserError if it is damaged, foreign or empty."""
    try:
        data = json.loads((folder / FILE).read_bytes())
        if isinstance(data["version"], int) and data["version"] > VERSION:
            raise UserError(f"{folder} was recorded by a newer gpu-repro.", "Upgrade gpu-repro to read it.")
        setting = from_plain(Setting, data)
        records = [_index(path) for path in sorted(folder.glob("*.jsonl"))]
        if lone := next((path for path in folder.glob("*.bin") if not path.with_suffix(".jsonl").exists()), None):
            raise ValueError(f"{lone.with_suffix('.jsonl').name} is missing")
    except OSError as error:
        raise UserError(f"Cannot read {error.filename or folder}: {error.strerror}.", RECORD_AGAIN) from None
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise UserError(f"The recording {folder} is damaged: {shorten(str(error), 200)}.", RECORD_AGAIN) from None
    if not any(record.step_count for record in records):
        advice = "The command took none that we could see, or ended in its first second. Only PyTorch is recorded."
        raise UserError(f"The recording {folder} holds no step.", advice)
    return RealRun(folder, setting, tuple(record for record in records if record.step_count))


def _index(path: Path) -> LongRecord:
    record, strongest = LongRecord(path), -1
    lines: list[bytes] = []
    for line, end in _verified_lines(record):
        if (strength := STRENGTHS.get(line)) is None:
            if (match := TAG.match(line)) and match[1] in OF_A_STEP:
                lines.append(line)
            else:
                record.about.append((end - len(line), end))
            continue
        if strength > strongest:  # the steps so far were the beginning of this one
            strongest, before = strength, hash(record.digests.tobytes())
            for values in (record.ends, record.digests, record.data, record.losses):
                del values[:]
            lines.append(str(before).encode())
        if strength == strongest:
            _add_step(record, lines, end)
            lines = []
    return record


def _add_step(record: LongRecord, lines: list[bytes], end: int) -> None:
    """As in `Step.data`, a loader's batches go before a model's inputs."""
    loaded = [line for line in lines if line.startswith(b'{"t":"loader"')]
    losses = (VALUE.search(line) for line in lines if line.startswith(b'{"t":"loss"'))
    record.ends.append(end)
    record.digests.append(hash(tuple(lines)))
    record.data.append(hash(tuple(loaded or (line for line in lines if line.startswith(b'{"t":"batch"')))))
    record.losses.append(next((float(match[1]) for match in losses if match), math.nan))


def _verified_lines(record: LongRecord) -> Iterator[tuple[bytes, int]]:
    """Yield each line that a checksum covers, and where it ends."""
    so_far, position = Checksum(0, 0, 0), 0
    waiting: list[tuple[bytes, int]] = []
    tensors = record.path.with_suffix(".bin")
    with record.path.open("rb") as file, tensors.open("rb") if tensors.exists() else io.BytesIO() as fingerprints:
        for line in iter(lambda: file.readline(LONGEST_LINE), b""):
            position += len(line)
            if not (line.startswith(b'{"t":"checksum"') and line.endswith(b"\n")):
                so_far.lines = zlib.crc32(line, so_far.lines)
                waiting.append((line, position))
                continue
            stated = from_plain(Checksum, json.loads(line))
            _read_up_to(fingerprints, stated.tensor_bytes, so_far)
            if stated != so_far:
                name = record.path.name if stated.lines != so_far.lines else tensors.name
                raise ValueError(f"{name} does not match its checksum, after step {record.step_count}")
            yield from waiting
            waiting, record.size = [], position


def _read_up_to(file: BinaryIO, size: int, so_far: Checksum) -> None:
    while so_far.tensor_bytes < size and (chunk := file.read(min(size - so_far.tensor_bytes, CHUNK_BYTES))):
        so_far.tensors = zlib.crc32(chunk, so_far.tensors)
        so_far.tensor_bytes += len(chunk)
