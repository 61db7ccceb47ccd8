"""Find a process of a run that has loaded PyTorch without the probe, as `python -I` does.

It goes by /proc alone, so it serves every back end whose processes this machine can see, containers included.
"""

import os
import time
from pathlib import Path

from gpu_repro.probe.protocol.settings import PROBE_MARK, SETTINGS_VARIABLE

TORCH = b"/libtorch_python."  # torch's own helper programs link only its C++ libraries
LAST_MAPPING = b"[stack]"  # a list without it was cut short as the process ended
LOOK_SECONDS = 0.2  # between looks. Importing torch takes several times as long.


class EscapeDetector:
    """Follows the processes of one run. Each look costs a listing of /proc, and more only for a process that is new."""

    def __init__(self, settings: str) -> None:
        """`settings` is the path of the run's settings file, which its first process has in its environment."""
        self._variable = os.fsencode(f"{SETTINGS_VARIABLE}={settings}")
        self._next_look = 0.0
        self._seen: set[int] = set()
        self._ours: set[int] = set()
        self._sessions: set[int] = set()
        self._with_probe: dict[int, bytes] = {}  # how each was started, which changes when it becomes another program

    def escaped_command(self) -> str | None:
        """Return the command line of a process that has torch and no probe, if there is one right now."""
        if time.monotonic() < self._next_look:
            return None
        self._next_look = time.monotonic() + LOOK_SECONDS
        self._update_processes()
        for pid in self._ours:
            command = _read(pid, "cmdline")
            start = command + _read(pid, "environ")
            if self._with_probe.get(pid) == start:
                continue
            mappings = _read(pid, "maps")
            if os.fsencode(f"/{PROBE_MARK}") in mappings:
                self._with_probe[pid] = start
            elif TORCH in mappings and LAST_MAPPING in mappings and command:
                return command.rstrip(b"\0").replace(b"\0", b" ").decode(errors="replace")
        return None

    def _update_processes(self) -> None:
        """Add the new processes that have the run's variable, or a parent or a session of the run's."""
        alive = {int(name) for name in os.listdir("/proc") if name.isdecimal()} if os.path.isdir("/proc") else set()
        new, self._seen = alive - self._seen, alive
        for pid in sorted(new):  # parents first
            if fields := _read(pid, "stat").rpartition(b")")[2].split():
                parent, session = int(fields[1]), int(fields[3])
                is_related = parent in self._ours or session in self._sessions
                if is_related or self._variable in _read(pid, "environ").split(b"\0"):
                    self._ours.add(pid)
                    self._sessions |= {session} & self._ours  # only one that the run began
        self._ours &= alive


def _read(pid: int, name: str) -> bytes:
    """Read one of a process's files, which is empty if the process has ended or is another user's."""
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""
