"""Small real projects, and two ways to run them: through the command line, or one run at a time."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path

import jsonschema

from gpu_repro.execute.active_run import RunContext
from gpu_repro.execute.backends.local import LocalLauncher
from gpu_repro.execute.executor import LiveExecutor, prepare
from gpu_repro.execute.workspace.run_dirs import Workspace
from gpu_repro.execute.workspace.scratch import scratch_folder
from gpu_repro.gpu.monitor import Monitor
from gpu_repro.plan.modes import changes_for
from gpu_repro.plan.runs import Run, cases_of
from gpu_repro.probe.protocol.settings import Changes
from gpu_repro.spec.load import Overrides, load_spec
from gpu_repro.util.json_schema import load_schema
from gpu_repro.util.progress import Progress

ROOT = Path(__file__).parents[2]

# No torch.optim: importing it would double the time of every run.
TRAINING = """
import torch
torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
for step in range(10):
    loss = model(torch.randn(8, 4)).square().mean()
    loss.backward()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter -= 0.1 * parameter.grad
    model.zero_grad()
"""


@dataclass(frozen=True)
class Checked:
    exit_code: int
    stdout: str
    stderr: str
    out: Path

    @property
    def report(self):
        report = json.loads((self.out / "report.json").read_text())
        jsonschema.validate(report, load_schema("report"))
        return report

    @property
    def case(self):
        return self.report["cases"][0]

    def agreement(self, mode):
        return self.case["modes"][mode]["agreement"]

    def findings(self, code=None):
        return [finding for finding in self.case["findings"] if code in (None, finding["code"])]


class Project:
    def __init__(self, root):
        self.root = root
        root.mkdir(parents=True, exist_ok=True)

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def line_of(self, text, name="train.py"):
        lines = (self.root / name).read_text().splitlines()
        (number,) = [number for number, line in enumerate(lines, 1) if text in line]
        return number

    def spec(self, text="script: train.py"):
        return load_spec(self.write("gpu-repro.yml", text), Overrides())

    def cli(self, *words, env=None):
        done = subprocess.run(
            [sys.executable, "-m", "gpu_repro", *map(str, words)],
            cwd=self.root,
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert "this is a bug in gpu-repro" not in done.stderr, done.stderr
        return Checked(done.returncode, done.stdout, done.stderr, self.root / ".gpu-repro")

    def check(self, script=None, spec="script: train.py", env=None):
        if script is not None:
            self.write("train.py", script)
        self.write("gpu-repro.yml", spec)
        return self.cli("check", env=env)

    @contextlib.contextmanager
    def _runner(self, spec):
        out = self.root.parent / "out"
        with scratch_folder() as scratch:
            context = RunContext(spec, Workspace(spec, scratch, out), LocalLauncher(), None, out)
            prepare(context, Progress())
            yield LiveExecutor(context, Monitor([]), Progress(), threading.Event(), time.time())

    def run_together(self, spec, count):
        with self._runner(spec) as runner:
            return runner.run([Run(cases_of(spec)[0], "as-written", 1, "run", Changes(), spec.steps)] * count)

    @contextlib.contextmanager
    def runner(self, spec):
        """Yields a function that carries out one real run, for tests that need fewer than a whole check."""
        with self._runner(spec) as runner:

            def run(mode="as-written", seed=1, case=0, **changes):
                changed = replace(changes_for(mode, spec.env), **changes)
                return runner.run([Run(cases_of(spec)[case], mode, seed, "run", changed, spec.steps)])[0]

            yield run

    def run(self, script, spec="script: train.py", **options):
        if script is not None:
            self.write("train.py", script)
        with self.runner(self.spec(spec)) as run:
            return run(**options)
