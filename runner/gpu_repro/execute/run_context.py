"""What the runs of one case have in common: how their command is launched, and how their files are stored."""

import contextlib
import dataclasses
import os
import shutil
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gpu_repro.execute.backends.interface import Launch, Target
from gpu_repro.execute.log_tail import tail_of
from gpu_repro.execute.secrets import Redactor, forwarded
from gpu_repro.execute.workspace.run_dirs import RunDir, Workspace
from gpu_repro.plan.request import Request
from gpu_repro.probe.protocol.settings import BaseFiles
from gpu_repro.recording.manifest import STORED_FILE, Manifest
from gpu_repro.recording.run_folder import Recording
from gpu_repro.spec.commands import Command
from gpu_repro.spec.model import Spec
from gpu_repro.spec.placeholders import fill, names_in

RESCUED_BYTES = 16 << 20  # of a log, when there is no time or no room for all of it


@dataclass(frozen=True)
class RunContext:
    """The request, workspace, target and output folder that the runs of one case share."""

    request: Request
    workspace: Workspace
    target: Target
    out: Path
    base: BaseFiles | None = None  # set if the workspace holds the base commit

    @property
    def spec(self) -> Spec:
        return self.request.spec

    def launch(
        self, command: Command, values: Mapping[str, str], run_dir: RunDir, defaults: Mapping[str, str] | None = None
    ) -> Launch:
        """Describe how to start `command` in a run's own folder, with `values` for its placeholders.

        `defaults` are further variables, which the spec's own can replace.
        """
        port = _free_port()
        env = {
            "PYTHONUNBUFFERED": "1",  # so that a printed metric can be tied to its step
            "TMPDIR": str(run_dir.temp),
            **compile_caches_in(run_dir.temp),
            "MASTER_PORT": port,
            "PET_MASTER_PORT": port,  # torchrun's name for it
            **(defaults or {}),
        }
        if "PYTHONPYCACHEPREFIX" not in os.environ:  # an editable install imports from the checkout
            env["PYTHONDONTWRITEBYTECODE"] = "1"
        env |= forwarded(self.spec.secrets)
        # Setup has no placeholders to fill, and leaves alone the variables that have some.
        for name, value in (*self.spec.env.items(), *command.env):
            if values or not names_in(value):
                env[name] = self.workspace.redirect(fill(value, values), run_dir)
        argv = tuple(self.workspace.redirect(word, run_dir) for word in command.argv(values))
        run_dir.log.touch()
        return Launch(argv, run_dir.cwd, env, None, run_dir.log, self.target.gpus, run_dir.project, port)

    def store(self, run_dir: RunDir, folder: str, log_bytes: int | None = None) -> str:
        """Copy a run's log and records to the output folder, with secrets redacted. Returns the end of the log."""
        stored, redactor = self.out / folder, Redactor(self.spec.secrets)
        stored.mkdir(parents=True, exist_ok=True)
        try:
            redactor.copy(run_dir.log, stored / run_dir.log.name, log_bytes)
            for path in run_dir.records.glob("*.jsonl"):
                redactor.copy_record(path, stored / path.name)
            for path in run_dir.records.glob("*.bin"):
                shutil.move(path, stored / path.name)
        except OSError:  # on a full disk, the report needs the room
            self.discard(folder)
            raise
        return tail_of(stored / run_dir.log.name).replace(f"{run_dir.project}/", "")

    def save_manifest(self, recording: Recording) -> None:
        """Write a run's run.json, with secrets redacted."""
        manifest = Manifest(**{item.name: getattr(recording, item.name) for item in dataclasses.fields(Manifest)})
        try:
            Redactor(self.spec.secrets).everywhere(manifest).save(recording.path)
        except OSError:
            self.discard(recording.folder)
            raise

    def discard(self, folder: str) -> None:
        """Delete what we stored in a run folder, and nothing else."""
        with contextlib.suppress(OSError):
            for path in (self.out / folder).iterdir():
                if STORED_FILE.fullmatch(path.name):
                    path.unlink()
            (self.out / folder).rmdir()


def compile_caches_in(folder: Path) -> dict[str, str]:
    return {"TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"), "TRITON_CACHE_DIR": str(folder / "triton")}


def _free_port() -> str:
    """Return a free TCP port, so that distributed runs side by side do not share torch's default one."""
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return str(listener.getsockname()[1])
