"""Benchmarks of whole checks. `intervals` runs anywhere; the others need a GPU."""

import argparse
import json
import math
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
DECIDING_MODES = ("deterministic", "lean")
NEIGHBOUR = """
import torch
a = torch.randn(4096, 4096, device="cuda")
print(flush=True)
while True:
    (a @ a).sum().item()
"""
# Its step takes `extra` more in strict mode. Nothing else differs between the modes: it has no use for them.
PLANTED = """
import sys, torch
torch.manual_seed(0)
torch.set_num_threads(1)
torch.utils.deterministic.fill_uninitialized_memory = False
model = torch.nn.Linear(256, 256)
batch = torch.randn(256, 256)
rounds = 10 + int(sys.argv[1]) * torch.are_deterministic_algorithms_enabled()
for step in range(int(sys.argv[2])):
    sum(torch.nn.functional.linear(batch, model.weight).tanh().mean() for _ in range(rounds)).backward()
    with torch.no_grad():
        model.weight -= 0.01 * model.weight.grad
    model.zero_grad()
"""
PLANTINGS = {"same": (0, 20, 150, 2), "slower": (1, 5, 300, 4)}  # tenths of extra work, trials, steps, repeats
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
    """Runs them in a copy of this folder, so that the project is small."""

    def __init__(self, project, out):
        self.project, self.out = project, out or project / ".results"
        shutil.copytree(HERE, project, dirs_exist_ok=True)

    def run(self, name, *command, options=()):
        out = self.out.resolve() / name
        words = [sys.executable, "-m", "gpu_repro", "check", "--out", out, *options, "--", sys.executable, *command]
        seconds = self.seconds(words)
        report = json.loads((out / "report.json").read_text())
        if report["verdict"] != "pass":
            sys.exit(f"{name}: {(out / 'report.md').read_text()}")
        return report["cases"][0] | {"seconds": seconds}

    def seconds(self, words):
        started = time.monotonic()
        subprocess.run(words, cwd=self.project, capture_output=True, check=False)
        return time.monotonic() - started


def cost_text(mode):
    cost = mode["cost"]
    return (
        "{:+.1f}% ({:+.1f} to {:+.1f})".format(*(100 * (end - 1) for end in cost.values())) if cost else "inconclusive"
    )


def notes_of(case):
    return [finding["code"] for finding in case["findings"] if finding["severity"] == "note"]


def recipes(checks, names):
    """What a check says that each mode costs. `step_time.py recipes` times the same without the probe."""
    ratios = {mode: [] for mode in DECIDING_MODES}
    for name in names or ("resnet50", "gpt2", "small_bert", "gcn"):
        (checks.project / "replacing.yml").write_text("replacements: true")
        options = ["replacing.yml"] if name == "deeplabv3" else []  # strict mode refuses it otherwise
        steps = {"small_bert": "150", "deeplabv3": "120"}.get(name, "40")
        case = checks.run(name, "train.py", name, "--steps", steps, options=options)
        modes = case["modes"]
        written = modes["as-written"]
        print(f"{name}: as written {written['step_ms']:.2f} ms, {written['agreement']}; notes {notes_of(case)}")
        for mode in DECIDING_MODES:
            print(f"  {mode:14}{modes[mode]['agreement']:10}{cost_text(modes[mode])}")
            ratios[mode].append(modes[mode]["step_ms"] / written["step_ms"])
    for mode, found in ratios.items():
        print(f"geometric mean, {mode}: {statistics.geometric_mean(found) - 1:+.1%}")


def duration(checks, names):
    """A check of 50 steps of the small BERT, beside one plain run of it."""
    script = ["train.py", "small_bert"]
    plain = min(checks.seconds([sys.executable, *script]) for _ in range(2))
    print(f"plain run       {plain:5.1f} s")
    for name, extra in (("no diagnosis", ["--strict"]), ("with diagnosis", [])):
        case = checks.run(name.replace(" ", "-"), *script, *extra)
        print(f"{name:16}{case['seconds']:5.1f} s {case['seconds'] / plain:5.2f}x, {len(case['runs'])} runs")


def notes(checks, names):
    """Which notes each misleading script raises."""
    for name in names or ("zeros", "thin", "starved", "depthwise", "neighbour"):
        if name == "neighbour":
            with subprocess.Popen([sys.executable, "-c", NEIGHBOUR], stdout=subprocess.PIPE) as neighbour:
                try:
                    neighbour.stdout.readline()
                    case = checks.run(name, "train.py", "resnet50", "--steps", "10")
                finally:
                    neighbour.kill()
        else:
            case = checks.run(name, "misleading.py", name)
        print(f"{name:10}{notes_of(case)} {case['modes']['as-written']['telemetry']}")


def memory(checks, names):
    """The GPU memory that torch reserves for a model of a billion parameters, with and without a check."""
    (checks.project / "billion.py").write_text(BILLION)
    plain = int(subprocess.check_output([sys.executable, "billion.py"], cwd=checks.project))
    for run in checks.run("billion", "billion.py")["runs"]:
        checked = int((checks.out / "billion" / run["folder"] / "log.txt").read_text().split()[-1])
        print(f"{run['mode']:14}{checked >> 20} MiB for {plain >> 20}: {checked / plain - 1:+.2%}")


def interval_of(case):
    """Also where it is too wide to be reported as a cost. The modes' own margins add up to the ratio's."""
    written, strict = (case["modes"][mode] for mode in ("as-written", "deterministic"))
    margin = math.hypot(*(math.log(mode["speed"]["step_ms_high"] / mode["step_ms"]) for mode in (written, strict)))
    return [strict["step_ms"] / written["step_ms"] * math.exp(side * margin) for side in (-1, 1)]


def intervals(checks, names):
    """How often the interval covers 1 when the modes do the same work, and excludes it when one does a tenth more."""
    (checks.project / "planted.py").write_text(PLANTED)
    for name in names or PLANTINGS:
        extra, trials, steps, repeats = PLANTINGS[name]
        found = []
        for _ in range(trials):
            case = checks.run("trial", "planted.py", str(extra), str(steps), options=["--repeats", str(repeats)])
            (low, high), mode = interval_of(case), case["modes"]["deterministic"]
            print(f"{name}: {low:.3f} to {high:.3f}, reported as {cost_text(mode)}", flush=True)
            found.append((low <= 1 + extra / 10 <= high, low > 1, bool(mode["cost"])))
        cover, above, quoted = map(sum, zip(*found, strict=True))
        print(f"of {trials}: {cover} cover the truth, {above} lie above 1, {quoted} give a cost")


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
