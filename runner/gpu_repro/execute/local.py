"""Runs as processes of this machine."""

import contextlib
import functools
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil

from gpu_repro.errors import UserError
from gpu_repro.execute.backend import Launch
from gpu_repro.execute.secrets import without_tokens

MARKER = "GPU_REPRO_LAUNCH"  # finds a run's processes after they have left its process group
GRACE_SECONDS = 2  # GitHub allows a cancelled step about 7 in all
HAS_FRAMEWORK = "import importlib.util as u, sys; sys.exit(not any(map(u.find_spec, ('torch', 'jax', 'tensorflow'))))"


class LocalBackend:
    def python(self) -> str:
        return _find_python()

    def cache(self) -> Path | None:
        folder = Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache"), "gpu-repro").absolute()
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
        return folder.resolve() if os.access(folder, os.W_OK) else None

    def start(self, launch: Launch) -> "_Process":
        marker = uuid.uuid4().hex
        env = without_tokens(os.environ) | {"PWD": str(launch.cwd), MARKER: marker}
        if launch.gpus is not None:
            env["CUDA_VISIBLE_DEVICES"] = ",".join(launch.gpus)
        env |= launch.env
        if launch.python_path is not None:
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(launch.python_path), env.get("PYTHONPATH")]))
        try:
            with launch.log.open("ab") as log:
                process = subprocess.Popen(
                    launch.argv,
                    cwd=launch.cwd,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        except (OSError, ValueError) as error:
            program = launch.argv[0]
            advice = "Check that it is on PATH, or activate the environment that has it."
            if program.endswith((".py", ".sh")):
                advice = f"Name the interpreter too: {'python' if program.endswith('.py') else 'bash'} {program}"
            raise UserError(f"Cannot start '{program}': {getattr(error, 'strerror', error)}.", advice) from None
        return _Process(process, marker)


@functools.cache
def _find_python() -> str:
    """The user's `python`, unless it has no framework and the one that runs us has torch."""
    on_path = shutil.which("python") or shutil.which("python3")
    if on_path is None:
        return sys.executable
    if importlib.util.find_spec("torch") is None:
        return on_path
    bare = subprocess.run([on_path, "-c", HAS_FRAMEWORK], capture_output=True, check=False).returncode
    return sys.executable if bare else on_path


class _Process:
    def __init__(self, process: subprocess.Popen[bytes], marker: str) -> None:
        self._process = process
        self._marker = marker

    def wait(self, seconds: float) -> int | None:
        try:
            return self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            return None

    def close(self) -> None:
        for how in (signal.SIGTERM, signal.SIGKILL):
            members = self._members()
            for member in members:
                with contextlib.suppress(psutil.Error):
                    member.send_signal(how)
            deadline = time.monotonic() + GRACE_SECONDS
            while any(map(_alive, members)) and time.monotonic() < deadline:
                time.sleep(0.02)
        self._process.poll()

    def _members(self) -> list[psutil.Process]:
        members = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if os.getsid(process.pid) == self._process.pid or process.environ().get(MARKER) == self._marker:
                    members.append(process)
        return [member for member in members if _alive(member)]


def _alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
