"""Record that a tracer's own code failed on an op. The op then runs untraced, and the script goes on."""

import torch

from ..protocol.events import TracerFailed
from ..record_writer import RecordWriter

MAX_ERROR_CHARACTERS = 300


class Failures:
    """Records one failure for each op.

    Tracers catch exceptions around their own work and never around the op, so the script's errors reach it unchanged.
    """

    def __init__(self, record: RecordWriter) -> None:
        self._record = record
        self._ops: set[str] = set()

    def add(self, op: str, error: Exception) -> None:
        """Record `error`, unless it only says that there was no room for a copy."""
        if op not in self._ops and not isinstance(error, torch.cuda.OutOfMemoryError):
            self._ops.add(op)
            self._record.event(TracerFailed(op, f"{type(error).__name__}: {error}"[:MAX_ERROR_CHARACTERS]))
