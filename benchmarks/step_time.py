"""What the probe or tracing adds to a training step on a GPU.

Each variant runs in processes of its own, with the probe loaded as a check loads it. They take
turns on the GPU, so that drift affects all alike. A figure is the median over all turns.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from gpu_repro.execute.backends.interface import PROBE
from gpu_repro.probe.protocol.settings import SETTINGS_VARIABLE, Instruments, ProbeSettings
from gpu_repro.recording.process_record import read_processes

HERE = Path(__file__).resolve().parent
WORKLOADS = ["resnet50", "gpt2", "small_bert", "deeplabv3", "gcn"]

# By variant: what the probe is told (None for no probe), how many processes, and steps in a turn.
SUITES = {
    "probe": {"plain": (None, 3, 16), "probed": (Instruments(), 3, 16)},
    "trace": {
        "plain": (None, 1, 5),
        "each op twice": (Instruments(replay_ops=True), 1, 3),
        "hash every op": (Instruments(hash_ops=True, focus=0), 1, 2),
        "DebugMode": (None, 1, 1),
    },
}


def start(variant, instruments, folder):
    """Start a worker for a variant. With `instruments` it loads the probe, which records into `folder`."""
    env = dict(os.environ)
    if instruments is not None:
        folder.mkdir()
        (folder / "log").touch()
        settings = ProbeSettings(
            project=str(HERE),
            records=str(folder),
            log=str(folder / "log"),
            scratch=str(folder.parent),
            instruments=instruments,
        )
        settings.save(str(folder / "settings.json"))
        env[SETTINGS_VARIABLE] = str(folder / "settings.json")
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(PROBE / "boot"), env.get("PYTHONPATH")]))
    command = [sys.executable, str(HERE / "worker.py"), variant]
    return subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)


def ask(workers, workload, steps):
    """Have each worker take that many steps of a workload, and return their measurements."""
    for worker in workers:
        worker.stdin.write(f"{workload} {steps}\n")
    return [json.loads(worker.stdout.readline()) for worker in workers]


def measure(suite, pool, workload, turns):
    """Return each variant's median step time and peak memory on one workload."""
    ask([worker for _, worker in pool], workload, 0)
    answers = {variant: [] for variant in suite}
    for turn in range(turns + 1):
        for variant, worker in pool if turn % 2 else reversed(pool):
            answer = ask([worker], workload, suite[variant][2] if turn else 1)
            if turn:  # the first turn warms up
                answers[variant] += answer
    return {
        variant: (statistics.median(a["ms"] for a in found), max(a["peak"] for a in found))
        for variant, found in answers.items()
    }


def require_whole_records(scratch):
    """Exit unless every probe recorded to the end. One that had failed would look very fast."""
    versions = set()
    for folder in scratch.glob("records-*"):
        processes = read_processes(folder)
        versions.update(str(process.versions) for process in processes if process.versions)
        faults = [process.fault for process in processes if process.fault]
        if faults or not any(process.ended and process.step_count for process in processes):
            sys.exit(f"The probe did not watch to the end: {faults}")
    print(*versions)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--turns", type=int, default=4)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    args = parser.parse_args()
    suite = SUITES[args.suite]
    ratios = {variant: [] for variant in suite}
    with tempfile.TemporaryDirectory() as scratch:
        variants = [variant for copy in range(3) for variant, (_, count, _) in suite.items() if copy < count]
        pool = [(v, start(v, suite[v][0], Path(scratch, f"records-{n}"))) for n, v in enumerate(variants)]
        for workload in args.workloads:
            figures = measure(suite, pool, workload, args.turns)
            plain_ms, plain_peak = figures["plain"]
            for variant, (ms, peak) in figures.items():
                ratios[variant].append(ms / plain_ms)
                print(f"{workload:11}{variant:15}{ms:8.2f} ms {ms / plain_ms:7.3f}x   memory {peak / plain_peak:.3f}x")
        for _, worker in pool:
            worker.stdin.close()
        for _, worker in pool:
            worker.wait()
        require_whole_records(Path(scratch))
    for variant, found in ratios.items():
        print(f"geometric mean, {variant}: {statistics.geometric_mean(found):.3f}x")


if __name__ == "__main__":
    main()
