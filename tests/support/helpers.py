"""Small real projects, and two ways to run them: through the command line, or one run at a time."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import jsonschema

from gpu_repro.checks.interface import CaseContext
from gpu_repro.compare.agreement import ComparedRuns, agreement_of
from gpu_repro.diagnose.diagnosis import Diagnosis
from gpu_repro.diagnose.rule import Cause
from gpu_repro.execute.backends.interface import Target
from gpu_repro.execute.backends.local import LocalLauncher
from gpu_repro.execute.executor import LiveExecutor, SharedState
from gpu_repro.execute.run_context import RunContext
from gpu_repro.execute.setup_command import prepare
from gpu_repro.execute.workspace.run_dirs import Workspace
from gpu_repro.execute.workspace.scratch import scratch_folder
from gpu_repro.model.enums import Mode
from gpu_repro.pipeline.judge_case import judge_case
from gpu_repro.plan.modes import intervention_for
from gpu_repro.plan.request import Request
from gpu_repro.plan.runs import Run, cases_of, runs_of
from gpu_repro.probe.protocol.settings import Instruments, Intervention
from gpu_repro.recording.manifest import Machine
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
    def context(self, spec):
        """What the runs of a case share, before `setup` has run."""
        out = self.root.parent / "out"
        with scratch_folder() as scratch:
            yield RunContext(Request(spec, ""), Workspace(spec, scratch, out), Target(LocalLauncher(), None), out)

    @contextlib.contextmanager
    def executor(self, spec):
        with self.context(spec) as context:
            prepare(context, Progress())
            with contextlib.closing(LiveExecutor(context, SharedState(Progress()))) as executor:
                yield executor

    def run_together(self, spec, count):
        with self.executor(spec) as executor:
            return executor.execute(
                [Run(cases_of(spec)[0], Mode.AS_WRITTEN, 1, "run", Intervention(), spec.steps)] * count
            )

    @contextlib.contextmanager
    def runner(self, spec):
        """Yields a function that carries out one real run, for tests that need fewer than a whole check."""
        with self.executor(spec) as executor:

            def run(mode="as-written", seed=1, case=0, permit_refused=False, edits=(), **instruments):
                intervention = intervention_for(Mode(mode), spec.env)
                intervention |= Intervention(permit_refused=permit_refused, edits=edits)
                planned = Run(
                    cases_of(spec)[case], Mode(mode), seed, "run", intervention, spec.steps, Instruments(**instruments)
                )
                return executor.execute([planned])[0]

            yield run

    def run(self, script, spec="script: train.py", **options):
        if script is not None:
            self.write("train.py", script)
        with self.runner(self.spec(spec)) as run:
            return run(**options)


def with_seed(recording, seed):
    return replace(recording, run=replace(recording.run, seed=seed))


def judge(spec, runs, findings=(), needs_gpu=False):
    """The report on a case whose compared runs, by mode, are these. `findings` takes the place of its diagnosis."""
    request = Request(spec, "", needs_gpu=needs_gpu)

    def execute(asked, *_):
        return [] if asked[0].timed else [one for found in runs.values() for one in found]

    executor = SimpleNamespace(execute=execute, changed_data=tuple, source_of=None)
    case = CaseContext(request, cases_of(spec)[0], Machine(), executor)
    case.execute(runs_of(spec, case.case))
    case.compared = ComparedRuns(runs, {mode: agreement_of(spec, found) for mode, found in runs.items()})
    with mock.patch("gpu_repro.checks.diagnosis.diagnose", return_value=Diagnosis(list(map(Cause, findings)))):
        return judge_case(case)
