"""How right the cost of determinism is, and how long a check takes. `known` runs anywhere; the others need a GPU."""

import argparse
import json
import shlex
import statistics
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import plain
from check import Checks, notes_of
from plain import cost_text

from gpu_repro.cli.main import main as gpu_repro
from gpu_repro.model.enums import Mode
from gpu_repro.plan.runs import runs_of, timing_run
from gpu_repro.probe.protocol.settings import Intervention
from gpu_repro.timing import schedules, within_process

WORKLOADS = ("resnet50", "gpt2", "small_bert", "gcn", "deeplabv3")
TRIALS, TRIALS_AT_ONCE = 20, 10
# The diagnosis comes after the timing, and would only take time here.
WITHOUT_DIAGNOSIS = """
import runpy
from gpu_repro import checks
checks.CHECKS = tuple(name for name in checks.CHECKS if not name.startswith("diagnosis"))
runpy.run_module("gpu_repro", run_name="__main__")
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
TWO_RANKS = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]


def against_plain(checks, name, command, folder=None, options=()):
    case = checks.run(name, *command, options=options, program=("-c", WITHOUT_DIAGNOSIS), folder=folder)
    modes, timed = case["modes"], sum(run["purpose"] == "timing" for run in case["runs"])
    written = modes["as-written"]
    print(f"{name}: {case['seconds']:.0f} s, {timed} timing runs, apart: {case['timed_apart']}, notes {notes_of(case)}")
    print(f"  as written    {written['agreement']:10}{written['step_ms']} ms, {json.dumps(written['telemetry'])}")
    for mode in plain.MODES[1:]:
        print(f"  {mode:14}{modes[mode]['agreement']:10}{cost_text(modes[mode]['cost'])}")
    times = plain.step_times([*command, *["--replacements"] * bool(options)], folder or checks.project, processes=3)
    costs = (f"{mode} {cost_text(plain.cost(times, mode, 'as-written'))}" for mode in plain.MODES[1:])
    print(f"  plain: {statistics.median(times['as-written']):.2f} ms,", ", ".join(costs), flush=True)


def workloads(checks, names):
    """Print each mode's cost as a check of 40 steps measures it, and as plain processes do."""
    (checks.project / "replacing.yml").write_text("replacements: true")
    for name in names or WORKLOADS:
        options = ["replacing.yml"] if name == "deeplabv3" else []  # strict mode refuses it otherwise
        against_plain(checks, name, ["train.py", name, "--steps", "40"], options=options)


def script(checks, names):
    """The same for any script of 40 steps, given as its folder and a quoted command line without `python`."""
    against_plain(checks, Path(names[0]).name, shlex.split(names[1]), folder=Path(names[0]))


def itself(checks, names):
    """Time a workload as written against itself, in one timing run for each trial."""

    def trials(case, _):
        (sample,) = case.execute(runs_of(case.spec, case.case, [Mode.AS_WRITTEN])[:1])
        settings = [schedules.Setting(name, Intervention()) for name in ("one", "other", "third")]
        plans = [schedules.schedule_for(settings, sample, number) for number in range(TRIALS)]
        runs = [replace(timing_run(case.case, 1), steps=plan.end, schedule=plan) for plan in plans]
        groups = (runs[start : start + TRIALS_AT_ONCE] for start in range(0, TRIALS, TRIALS_AT_ONCE))
        timings = [within_process.estimate([one]) for group in groups for one in case.execute(group)]
        costs = [cost for one in timings if (cost := one.cost("other", "one")[0])]
        print(*(cost_text(vars(cost)) for cost in costs), sep="; ")
        margin = statistics.median(50 * (cost.high - cost.low) for cost in costs)
        covering = sum(cost.low <= 1 <= cost.high for cost in costs)
        print(f"{covering} of {TRIALS} cover 1; median margin {margin:.1f} points")
        sys.exit()

    train = [sys.executable, str(checks.project / "train.py"), names[0], "--steps", "40"]
    with mock.patch("gpu_repro.pipeline.run_check.judge_case", trials):
        gpu_repro(["check", "--out", str(checks.out), "--", *train])


def duration(checks, names):
    """Time a passing check of 50 steps of the small BERT, beside a plain run: `alone`, `ranks`, or in an image."""
    for name in names or ("alone", "ranks"):
        command = [*TWO_RANKS * (name == "ranks"), "train.py", "small_bert", "--strict"]
        seconds = min(checks.seconds([sys.executable, *command]) for _ in range(1 if name == "ranks" else 2))
        options = [] if name in ("alone", "ranks") else ["image.yml"]
        (checks.project / "image.yml").write_text(json.dumps({"environment": {"image": name}}))
        case = checks.run("duration", *command, options=options)
        ratio = case["seconds"] / seconds
        print(f"{name}: plain {seconds:.1f} s, check {case['seconds']:.1f} s, {ratio:.2f}x, {len(case['runs'])} runs")
        print(
            "  ", [run["seconds"] for run in case["runs"]], [cost_text(mode["cost"]) for mode in case["modes"].values()]
        )


def known(checks, names):
    """Count how often the interval covers 1 if the modes do equal work, and excludes it if one does a tenth more."""
    (checks.project / "known_cost.py").write_text(KNOWN_COST)
    for name in names or KNOWN_COSTS:
        extra, trials, steps = KNOWN_COSTS[name]
        found = []
        for _ in range(trials):
            mode = checks.run("trial", "known_cost.py", str(extra), str(steps))["modes"]["deterministic"]
            low, high = mode["cost"]["low"], mode["cost"]["high"]
            print(f"{name}: {cost_text(mode['cost'])}", flush=True)
            found.append((low <= 1 + extra / 10 <= high, low > 1, 50 * (high - low)))
        cover, above, margins = zip(*found, strict=True)
        print(f"of {trials}: {sum(cover)} cover the truth, {sum(above)} lie above 1")
        print(f"median margin: {statistics.median(margins):.1f} points")


def main():
    suites = {suite.__name__: suite for suite in (workloads, script, itself, duration, known)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=suites)
    parser.add_argument("names", nargs="*", help="only these workloads")
    parser.add_argument("--out", type=Path, help="keep the checks' results here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as project:
        suites[args.suite](Checks(Path(project), args.out), args.names)


if __name__ == "__main__":
    main()
