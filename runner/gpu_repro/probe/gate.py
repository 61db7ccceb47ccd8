"""Wait until this run has the machine to itself. A timing run does, and a run that finds it cannot share."""

import fcntl
import os

from .protocol import sharing
from .protocol.settings import ProbeSettings
from .protocol.sharing import SerialReason
from .protocol.timing import TimingPlan


class Gate:
    """It uses only descriptors, as the probe's patches of `open` call it."""

    def __init__(self, settings: ProbeSettings) -> None:
        self._settings = settings

    def run_alone(self, reason: SerialReason, detail: str = "") -> None:
        """Ask to run alone, as sharing could change this run. If it shares, this waits for the host to restart it."""
        if self._settings.shares:
            self._signal_and_wait(sharing.ALONE, f"{reason.name} {detail}\n")

    def wait_for_plan(self) -> TimingPlan:
        self._signal_and_wait(sharing.WAITING, "")
        try:
            file = self._open(sharing.PLAN, os.O_RDONLY)
        except FileNotFoundError:  # the host is gone, and nothing else would stop the script
            os._exit(os.EX_TEMPFAIL)
        try:
            return TimingPlan.from_json(os.read(file, os.fstat(file).st_size).decode())
        finally:
            os.close(file)

    def _signal_and_wait(self, name: str, text: str) -> None:
        signal, gate = self._open(name, os.O_WRONLY | os.O_CREAT | os.O_APPEND), self._open(sharing.GATE, os.O_RDONLY)
        try:
            os.write(signal, text.encode())
            fcntl.flock(gate, fcntl.LOCK_SH)
        finally:
            os.close(signal)
            os.close(gate)

    def _open(self, name: str, flags: int) -> int:
        return os.open(os.path.join(self._settings.records, name), flags, 0o644)
