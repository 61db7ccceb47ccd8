"""Benchmarks of whole checks. `intervals` runs anywhere; the others need a GPU."""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
RECIPE_MODES = ("deterministic", "lean")
OTHER_PROCESS = """
import torch
a = torch.randn(4096, 4096, device="cuda")
print(flush=True)
while True:
    (a @ a).sum().item()
"""
# A script whose true cost is known: its step does argv[1] tenths more work in strict mode, and nothing else differs.
KNOWN_COST = """
import sys, torch
torch.manual_seed(0)
torch.set_num_threads(1)
torch.utils.deterministic.fill_uninitialized_memory = False
model = torch.nn.Linear(256, 256)
batch = torch.randn(256, 256)
for step in range(int(sys.argv[2])):
    rounds = 10 + int(sys.argv[1]) if torch.are_deterministic_algorithms_enabled() else 10
    sum(torch.nn.functional.linear(batch, model.weight).tanh().mean() for _ in range(rounds)).backward()
    with torch.no_grad():
        model.weight -= 0.01 * model.weight.grad
    model.zero_grad()
"""
KNOWN_COSTS = {"same": (0, 20, 40), "slower": (1, 5, 150)}  # tenths of extra work, trials, steps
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

    def run(self, name, *command, options=()):
        """Check a script, and return its case in report.json with the wall time added. Exits unless it passes."""
        out = self.out.resolve() / name
        words = [sys.executable, "-m", "gpu_repro", "check", "--out", out, *options, "--", sys.executable, *command]
        seconds = self.seconds(words)
        report = json.loads((out / "report.json").read_text())
        if report["verdict"] != "pass":
            sys.exit(f"{name}: {(out / 'report.md').read_text()}")
        return report["cases"][0] | {"seconds": seconds}

    def seconds(self, words):
        """Run a command in the project, and return its wall time."""
        started = time.monotonic()
        subprocess.run(words, cwd=self.project, capture_output=True, check=False)
        return time.monotonic() - started


def cost_text(mode):
    """Format a mode's cost in percent, with its interval."""
    cost = mode["cost"]
    if not cost:
        return "inconclusive"
    ratio, low, high = (100 * (cost[key] - 1) for key in ("ratio", "low", "high"))
    return f"{ratio:+.1f}% ({low:+.1f} to {high:+.1f})"


def notes_of(case):
    return [finding["code"] for finding in case["findings"] if finding["severity"] == "note"]


def recipes(checks, names):
    """Print each mode's cost as a check measures it. `step_time.py recipes` times the same without the probe."""
    ratios = {mode: [] for mode in RECIPE_MODES}
    for name in names or ("resnet50", "gpt2", "small_bert", "gcn"):
        (checks.project / "replacing.yml").write_text("replacements: true")
        options = ["replacing.yml"] if name == "deeplabv3" else []  # strict mode refuses it otherwise
        case = checks.run(name, "train.py", name, "--steps", "40", options=options)
        modes = case["modes"]
        written = modes["as-written"]
        print(f"{name}: as written {written['step_ms']:.2f} ms, {written['agreement']}; notes {notes_of(case)}")
        for mode in RECIPE_MODES:
            print(f"  {mode:14}{modes[mode]['agreement']:10}{cost_text(modes[mode])}")
            ratios[mode].append(modes[mode]["step_ms"] / written["step_ms"])
    for mode, found in ratios.items():
        print(f"geometric mean, {mode}: {statistics.geometric_mean(found) - 1:+.1%}")


def duration(checks, names):
    """Time a check of 50 steps of the small BERT, beside one plain run of it."""
    script = ["train.py", "small_bert"]
    plain = min(checks.seconds([sys.executable, *script]) for _ in range(2))
    print(f"plain run       {plain:5.1f} s")
    for name, extra in (("no diagnosis", ["--strict"]), ("with diagnosis", [])):
        case = checks.run(name.replace(" ", "-"), *script, *extra)
        print(f"{name:16}{case['seconds']:5.1f} s {case['seconds'] / plain:5.2f}x, {len(case['runs'])} runs")


def notes(checks, names):
    """Print the notes that each misleading script raises."""
    for name in names or ("zeros", "thin", "starved", "depthwise", "neighbour"):
        if name == "neighbour":
            with subprocess.Popen([sys.executable, "-c", OTHER_PROCESS], stdout=subprocess.PIPE) as other_process:
                try:
                    other_process.stdout.readline()
                    case = checks.run(name, "train.py", "resnet50", "--steps", "10")
                finally:
                    other_process.kill()
        else:
            case = checks.run(name, "misleading.py", name)
        print(f"{name:10}{notes_of(case)} {case['modes']['as-written']['telemetry']}")


def memory(checks, names):
    """Print the GPU memory that torch reserves for a model of a billion parameters, with and without a check."""
    (checks.project / "billion.py").write_text(BILLION)
    plain = int(subprocess.check_output([sys.executable, "billion.py"], cwd=checks.project))
    for run in checks.run("billion", "billion.py")["runs"]:
        checked = int((checks.out / "billion" / run["folder"] / "log.txt").read_text().split()[-1])
        print(f"{run['mode']:14}{checked >> 20} MiB for {plain >> 20}: {checked / plain - 1:+.2%}")


def intervals(checks, names):
    """Count how often the interval covers 1 if the modes do equal work, and excludes it if one does a tenth more."""
    (checks.project / "known_cost.py").write_text(KNOWN_COST)
    for name in names or KNOWN_COSTS:
        extra, trials, steps = KNOWN_COSTS[name]
        found = []
        for _ in range(trials):
            mode = checks.run("trial", "known_cost.py", str(extra), str(steps))["modes"]["deterministic"]
            low, high = mode["cost"]["low"], mode["cost"]["high"]
            print(f"{name}: {cost_text(mode)}", flush=True)
            found.append((low <= 1 + extra / 10 <= high, low > 1, 50 * (high - low)))
        cover, above, margins = zip(*found, strict=True)
        print(f"of {trials}: {sum(cover)} cover the truth, {sum(above)} lie above 1")
        print(f"median margin: {statistics.median(margins):.1f} points")


def main():
    suites = {suite.__name__: suite for suite in (recipes, duration, notes, memory, intervals)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=suites)
    parser.add_argument("names", nargs="*", help="only these workloads")
    parser.add_argument("--out", type=Path, help="keep the checks' results here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as project:
        suites[args.suite](Checks(Path(project), args.out), args.names)


if __name__ == "__main__":
    main()
