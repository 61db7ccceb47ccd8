"""Run git commands."""

import subprocess
from pathlib import Path


def git(folder: Path, *arguments: str) -> str | None:
    """Run git in a folder and return its output. Returns None if it fails, as outside a repository, or is missing."""
    try:
        done = subprocess.run(
            ["git", "-C", str(folder), *arguments], capture_output=True, stdin=subprocess.DEVNULL, check=False
        )
    except OSError:
        return None
    return done.stdout.decode(errors="surrogateescape").rstrip("\n") if done.returncode == 0 else None
