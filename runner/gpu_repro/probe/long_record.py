"""The record of real training, under `gpu-repro exec --record`: small, checksummed, and never in the script's way.

It has the lines of any record, with one for each kind of tensor in a step, and without times. So two runs that agree
write the same lines, and the host can skip them unparsed.
"""

import contextlib
import hashlib
import json
import os
import sys
import threading
import zlib
from array import array
from dataclasses import replace
from typing import Any

from .protocol.record import (
    FINGERPRINT_BYTES,
    RECORD_VERSION,
    SHORT_FINGERPRINT_BYTES,
    Checksum,
    Fingerprint,
    Line,
    ProcessEnd,
    ProcessStart,
    ProcessState,
    StepEnd,
)
from .record_writer import RecordWriter

DIGEST_LENGTH = 12
# We stop before the disk is full, and leave this much to the script's own checkpoints.
SPARE_SHARE, MOST_SPARE_BYTES = 0.05, 2 << 30


class LongRecordWriter(RecordWriter):
    """Holds back the lines of a step until it ends, and follows each write with a checksum of all so far."""

    def _begin(self) -> None:
        super()._begin()
        self._lock = threading.RLock()
        self._step: dict[object, Fingerprint] = {}
        self._checksum = Checksum(0, 0, 0)

    def _first_line(self) -> ProcessStart:
        return ProcessStart(RECORD_VERSION, self._started, width=SHORT_FINGERPRINT_BYTES)

    def write(self, *lines: Line) -> None:
        ready: list[Line] = []
        for line in lines:
            if isinstance(line, Fingerprint):
                self._hold(line)
                continue
            if isinstance(line, StepEnd | ProcessEnd):
                ready += self._step.values()
                self._step.clear()
            ready.append(StepEnd(line.unit) if isinstance(line, StepEnd) else line)
        if ready:
            super().write(*ready)

    def _hold(self, line: Fingerprint) -> None:
        """Merge the lines of one kind, such as the batches of accumulation or of an evaluation."""
        key = (line.t, line.model, line.only, line.discarded, line.late) if line.names is None else len(self._step)
        earlier = self._step.get(key)
        digest = hashlib.sha1(f"{earlier.digest if earlier else ''}{line.digest}".encode(), usedforsecurity=False)
        value = line.value if not earlier or earlier.value is None else earlier.value + (line.value or 0)
        at = line.at // FINGERPRINT_BYTES * SHORT_FINGERPRINT_BYTES
        self._step[key] = replace(
            line, digest=digest.hexdigest()[:DIGEST_LENGTH], value=value, at=at, rows=0, wait=Fingerprint.wait
        )

    def write_tensors(self, data: bytes) -> None:
        with self._lock:
            short = array("H", data)[1::2].tobytes()
            self._require_room()
            self._append(".bin", short)
            self._checksum.tensors = zlib.crc32(short, self._checksum.tensors)
            self._checksum.tensor_bytes += len(short)

    def _write_json(self, entries: list[dict[str, Any]]) -> None:
        with self._lock:
            self._file(".jsonl")  # its first line is written now, and so comes first in the checksum too
            text = b"".join(map(_encoded, entries))
            self._checksum.lines = zlib.crc32(text, self._checksum.lines)
            self._append(".jsonl", text + _encoded(self._checksum.to_json()))

    def _require_room(self) -> None:
        disk = os.statvfs(self._folder)
        if disk.f_bavail * disk.f_frsize < min(SPARE_SHARE * disk.f_blocks * disk.f_frsize, MOST_SPARE_BYTES):
            raise OSError("the disk is nearly full")

    def status(self, state: ProcessState) -> None:
        """No host follows this run."""

    def fault(self) -> None:
        """End the record where it is, and say so once. The script goes on."""
        error, is_first = sys.exc_info()[1], not self.broken
        if isinstance(error, OSError):
            self.broken = self._mute = True
        else:
            super().fault()
        with contextlib.suppress(Exception):  # the log may lie on the same disk
            if is_first:
                print(f"gpu-repro: the recording ends here, and training goes on: {error}", file=sys.stderr)


def _encoded(entry: dict[str, Any]) -> bytes:
    return f"{json.dumps(entry, separators=(',', ':'))}\n".encode()
