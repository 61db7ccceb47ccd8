"""Prepare the folder into which `gpu-repro exec --record` records."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpu_repro import __version__
from gpu_repro.errors import UserError
from gpu_repro.recording.real_run import VERSION, Setting
from gpu_repro.util.git import git

# Variables that can change a result, and that hold no secret.
VARIABLES = (
    "CUBLAS_WORKSPACE_CONFIG",
    "MKL_NUM_THREADS",
    "NCCL_ALGO",
    "NCCL_PROTO",
    "NVIDIA_TF32_OVERRIDE",
    "OMP_NUM_THREADS",
    "PYTHONHASHSEED",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
    "WORLD_SIZE",
)


def start_recording(folder: Path, command: Sequence[str], env: Mapping[str, str], facts: Mapping[str, str]) -> None:
    """Make the folder, and describe the run in it. It is never one that holds anything, so two runs cannot mix."""
    here = Path.cwd()
    edits = git(here, "diff-index", "--patch", "--full-index", "HEAD", "--")
    known = {
        "gpu-repro": __version__,
        "commit": git(here, "rev-parse", "HEAD"),
        "uncommitted changes (a checksum)": edits and _checksum(edits),
        "command (a checksum)": _checksum("\0".join(command)),  # its arguments may hold secrets
        **facts,
        **{name: env.get(name) for name in VARIABLES},
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            advice = "Name a new folder for each start, and for each machine of a job."
            raise UserError(f"Cannot record into {folder}: it is not empty.", advice)
        Setting(VERSION, {name: value for name, value in known.items() if value}).save(folder)
    except OSError as error:
        raise UserError(
            f"Cannot record into {folder}: {error.strerror}.", "Name a folder that you can write to."
        ) from None


def _checksum(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:8]
