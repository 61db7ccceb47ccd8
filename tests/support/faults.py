"""Shorthand for the tests that break things."""

import contextlib
import json
import os
import subprocess
import sys
import time

import psutil
import pytest

from helpers import Checked

# A shell line makes the runs go one at a time.
TOGETHER, ALONE = {"script": "train.py"}, {"command": "cd . && exec python train.py"}
# Runs that fail together start again alone, so the first way tries much of the second.
both_ways = pytest.mark.parametrize(
    "way", [pytest.param(TOGETHER, id="together"), pytest.param(ALONE, id="alone", marks=pytest.mark.slow)]
)


def spec_of(way, **more):
    """For a script without torch, which starts in a moment. It prints its result as x=1."""
    return json.dumps({**way, "metrics": {"x": {"pattern": r"x=(\d+)"}}, **more})


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)


def processes_under(temp):
    """All that a check with this TMPDIR has started."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.pid != os.getpid() and process.environ().get("TMPDIR", "").startswith(str(temp)):
                found.append(process)
    return found


def left_in(temp):
    return [*processes_under(temp), *temp.iterdir()]


class Check:
    """One that goes on in the background."""

    def __init__(self, project, temp, out=".gpu-repro", stderr=subprocess.PIPE):
        self.out = project.root / out
        self.process = subprocess.Popen(
            [sys.executable, "-m", "gpu_repro", "check", "--out", out],
            cwd=project.root,
            env=os.environ | {"TMPDIR": str(temp)},
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        )

    def finish(self, seconds=300):
        try:
            stdout, stderr = self.process.communicate(timeout=seconds)
        finally:
            self.process.kill()
        assert "Traceback" not in (stderr or "")
        assert "bug in gpu-repro" not in (stderr or ""), stdout
        return Checked(self.process.returncode, " ".join(stdout.split()), stderr, self.out)
