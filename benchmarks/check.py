"""Whole checks on a GPU: the notes that misleading timings get, and the memory that the probe takes."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
OTHER_PROCESS = """
import torch
a = torch.randn(4096, 4096, device="cuda")
print(flush=True)
while True:
    (a @ a).sum().item()
"""
BILLION = """
import torch
torch.manual_seed(0)
model = torch.nn.Sequential(*(torch.nn.Linear(8192, 8192, device="cuda") for _ in range(15)))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for step in range(20):
    optimizer.zero_grad()
    model(torch.randn(64, 8192, device="cuda")).square().mean().backward()
    optimizer.step()
print(torch.cuda.max_memory_reserved())
"""


class Checks:
    """Runs checks in a copy of this folder, so that the project is small."""

    def __init__(self, project, out):
        self.project, self.out = project, out or project / ".results"
        shutil.copytree(HERE, project, dirs_exist_ok=True)

    def run(self, name, *command, options=(), program=("-m", "gpu_repro"), folder=None):
        """Check a script, and return its case in report.json with the wall time added. Exits unless it passes."""
        out = self.out.resolve() / name
        words = [sys.executable, *program, "check", "--out", out, *options, "--", sys.executable, *command]
        seconds = self.seconds(words, folder)
        report = json.loads((out / "report.json").read_text())
        if report["verdict"] != "pass":
            sys.exit(f"{name}: {(out / 'report.md').read_text()}")
        return report["cases"][0] | {"seconds": seconds}

    def seconds(self, words, folder=None):
        """Run a command in the project, and return its wall time."""
        started = time.monotonic()
        subprocess.run(words, cwd=folder or self.project, stdout=subprocess.DEVNULL, check=False)
        return time.monotonic() - started


def notes_of(case):
    return [finding["code"] for finding in case["findings"] if finding["severity"] == "note"]


def notes(checks, names):
    """Print the notes that each misleading script raises."""
    for name in names or ("zeros", "thin", "starved", "depthwise", "neighbour"):
        if name == "neighbour":
            with subprocess.Popen([sys.executable, "-c", OTHER_PROCESS], stdout=subprocess.PIPE) as other_process:
                try:
                    other_process.stdout.readline()
                    case = checks.run(name, "train.py", "resnet50", "--steps", "25", "--strict")
                finally:
                    other_process.kill()
        else:
            case = checks.run(name, "misleading.py", name)
        print(f"{name:10}{notes_of(case)} {case['modes']['as-written']['telemetry']}")


def memory(checks, names):
    """Print the GPU memory that torch reserves for a model of a billion parameters, with and without a check."""
    (checks.project / "billion.py").write_text(BILLION)
    plain = int(subprocess.check_output([sys.executable, "billion.py"], cwd=checks.project))
    for run in checks.run("billion", "billion.py", options=["--budget", "0"])["runs"]:
        checked = int((checks.out / "billion" / run["folder"] / "log.txt").read_text().split()[-1])
        print(f"{run['mode']:14}{checked >> 20} MiB for {plain >> 20}: {checked / plain - 1:+.2%}")


def main():
    suites = {suite.__name__: suite for suite in (notes, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=suites)
    parser.add_argument("names", nargs="*", help="only these workloads")
    parser.add_argument("--out", type=Path, help="keep the checks' results here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as project:
        suites[args.suite](Checks(Path(project), args.out), args.names)


if __name__ == "__main__":
    main()
