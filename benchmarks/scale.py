"""Time and memory of whole checks, at a typical size and at ten times it. Needs no GPU."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# The real command line, in a process that says at the end what it used itself and what its runs used.
HOST = """
import json, os, re, sys
from gpu_repro.cli.main import main
main(["check"])
used = os.times()
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
print(json.dumps([used.user + used.system, used.children_user + used.children_system, peak]))
"""
TRAINING = """
import sys, torch
torch.manual_seed(0)
torch.set_num_threads(1)
model = torch.nn.Linear(1, 1, bias=False)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(int(sys.argv[1])):
    loss = model(torch.randn(1))
    model.weight.grad = None
    loss.backward()
    optimizer.step()
    print("score", loss.item())
"""
# Without torch, whose import would be nearly all that we measured.
PRINTING = "import sys\nfor step in range(200):\n    print('score', int(sys.argv[1]) / (step + 1))"
SPEC = {"script": "train.py", "timeout": "60m", "metrics": {"score": {"pattern": r"score (\S+)", "curve": True}}}
FILES_PER_FOLDER, FILE_BYTES = 100, 1000


def with_steps(project, count):
    (project / "train.py").write_text(TRAINING)
    return {"args": str(count)}


def with_cases(project, count):
    (project / "train.py").write_text(PRINTING)
    return {"args": "{n}", "matrix": {"n": list(range(count))}}


def with_files(project, count):
    (project / "train.py").write_text(PRINTING)
    for number in range(count):
        folder = project / f"part-{number // FILES_PER_FOLDER}"
        folder.mkdir(exist_ok=True)
        (folder / f"{number}.txt").write_text(str(number).ljust(FILE_BYTES))
    return {"args": "1"}


# By name: a function that writes the project and returns its keys for the spec, and the typical size.
JOBS = {"steps": (with_steps, 10_000), "cases": (with_cases, 20), "files": (with_files, 10_000)}


def measure(make, count):
    """Check a new project, and return the wall time, the host's and the runs' CPU time, and the host's peak memory."""
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        (project / "gpu-repro.yml").write_text(json.dumps(SPEC | make(project, count)))
        started = time.monotonic()
        done = subprocess.run([sys.executable, "-c", HOST], cwd=project, capture_output=True, text=True, check=False)
        wall = time.monotonic() - started
        if done.returncode or json.loads((project / ".gpu-repro/report.json").read_text())["verdict"] != "pass":
            sys.exit(done.stdout + done.stderr)
    return wall, *json.loads(done.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(JOBS)} (default: all)")
    names = parser.parse_args().jobs or list(JOBS)
    if unknown := set(names) - set(JOBS):
        parser.error(f"there is no job '{unknown.pop()}'; choose from {', '.join(JOBS)}")
    print("| Job | Wall time | Host's CPU time | Runs' CPU time | Host's peak memory |\n|---|---|---|---|---|")
    for name in names:
        make, typical = JOBS[name]
        for count in (typical, 10 * typical):
            wall, host, runs, peak = measure(make, count)
            print(
                f"| {count:,} {name} | {wall:.0f} s | {host:.1f} s | {runs:.1f} s | {peak / 1e6:.0f} MB |", flush=True
            )


if __name__ == "__main__":
    main()
