"""Find the processes that runs have started, wherever they went, and end them."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Collection

import psutil

MARKER = "GPU_REPRO_LAUNCH"  # finds a run's processes after they have left its session
KILL_SECONDS = 2  # a process may hang in the kernel


def end_processes(is_ours: Callable[[str], bool], sessions: Collection[int] = (), grace: float = 0) -> None:
    """End the processes whose marker `is_ours`, those in `sessions`, and all their descendants.

    With `grace`, they get SIGTERM and that many seconds before SIGKILL.
    """
    members = _find_processes(is_ours, sessions)
    if grace:
        _signal_and_wait(members, signal.SIGTERM, time.monotonic() + grace)
    deadline = time.monotonic() + KILL_SECONDS
    while members and time.monotonic() < deadline:
        _signal_and_wait(members, signal.SIGKILL, deadline)
        members = _find_processes(is_ours, sessions)  # one may have forked since we looked


def _signal_and_wait(members: Collection[psutil.Process], number: int, deadline: float) -> None:
    """Send a signal to the processes, and wait until they have ended or the deadline has passed."""
    for member in members:
        with contextlib.suppress(psutil.Error):
            member.send_signal(number)
    while any(map(_alive, members)) and time.monotonic() < deadline:
        time.sleep(0.02)


def _find_processes(is_ours: Callable[[str], bool], sessions: Collection[int]) -> list[psutil.Process]:
    """Return the live processes that `end_processes` is to end."""
    members = []
    children: dict[int, list[psutil.Process]] = {}
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if os.getsid(pid) in sessions or is_ours(process.environ().get(MARKER, "")):
                members.append(process)
            else:
                children.setdefault(process.ppid(), []).append(process)
    for member in members:  # it grows as we go. A process that renames itself overwrites its marker.
        members += children.pop(member.pid, [])
    return list(filter(_alive, members))


def _alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
