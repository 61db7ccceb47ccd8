"""What `exec --record` and `diff` cost, and the resume check. `overhead` needs a GPU."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import plain

HERE = Path(__file__).resolve().parent
GPU_REPRO = [sys.executable, "-m", "gpu_repro"]
# Its arguments are the steps, the tensors, and the step with a flipped bit.
TINY_TENSORS = """
import sys, torch
torch.manual_seed(0)
torch.set_num_threads(1)
weights = [torch.nn.Parameter(torch.randn(2)) for _ in range(int(sys.argv[2]))]
class Model(torch.nn.Module):
    def forward(self, batch):
        return (torch.cat(weights) - batch).square().mean()
model = Model()
model.weights = torch.nn.ParameterList(weights)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, foreach=True)
def flip(*_):
    if step == int(sys.argv[3]):
        weights[-1].data.view(torch.int32)[1] ^= 1
optimizer.register_step_post_hook(flip)
for step, batch in enumerate(torch.utils.data.DataLoader(torch.randn(int(sys.argv[1]), 1)), 1):
    optimizer.zero_grad()
    model(batch).backward()
    optimizer.step()
"""
# It has all of GPT-2's tensors. A recording's size does not depend on how large they are.
NARROW_GPT2 = """
import sys, torch, transformers
torch.manual_seed(0)
torch.set_num_threads(1)
model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=16, n_positions=4, n_embd=4, n_head=1))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
for tokens in torch.utils.data.DataLoader(torch.randint(16, (int(sys.argv[1]), 4))):
    optimizer.zero_grad()
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
"""


def megabytes(folder):
    return sum(path.stat().st_size for path in folder.iterdir()) / 1e6


def overhead(folder, _):
    """Time GPT-2 under `exec`, with and without a recording. A turn is as long as the time between two writes."""
    starts = []
    for name in map(str, range(5)):
        starts += [("plain", "as-written", [*GPU_REPRO, "exec", "--"])]
        starts += [("recorded", "as-written", [*GPU_REPRO, "exec", "--record", str(folder / name), "--"])]
    times = plain.take_turns(starts, [str(HERE / "train.py"), "gpt2", "--steps", "1000"], folder, turn_steps=17)
    print(times, plain.cost_text(plain.cost(times, "recorded", "plain")))


def size(folder, args):
    """Record a GPT-2 that is narrow enough for a CPU, and print the size of the recording."""
    (folder / "train.py").write_text(NARROW_GPT2)
    train = [sys.executable, "train.py", str(args.steps)]
    subprocess.run([*GPU_REPRO, "exec", "--record", "run", "--", *train], cwd=folder, check=True)
    print(f"{megabytes(folder / 'run'):.3f} MB")


def flipped_bit(folder, args):
    """Record two runs, one with a bit flipped after 60% of its steps, and measure `diff` on them."""
    (folder / "train.py").write_text(TINY_TENSORS)
    recordings = {"clean": 0, "flipped": args.steps * 6 // 10}
    train = [sys.executable, "train.py", str(args.steps), str(args.tensors)]
    words = ([*GPU_REPRO, "exec", "--record", name, "--", *train, str(step)] for name, step in recordings.items())
    for process in [subprocess.Popen(command, cwd=folder) for command in words]:
        process.wait()
    started = time.monotonic()
    _, _, used = os.wait4(subprocess.Popen([*GPU_REPRO, "diff", *recordings], cwd=folder).pid, 0)
    print(f"diff: {time.monotonic() - started:.1f} s, {used.ru_maxrss / 1e3:.0f} MB")
    print(f"a recording: {megabytes(folder / 'clean'):.1f} MB")


def resume(folder, _):
    """Time the example's check with and without `resume`, beside a plain run."""
    command = [sys.executable, str(HERE.parent / "examples/resume/train.py"), "--epochs", "100"]
    seconds = {}
    for name, spec in {"plain": None, "check": {}, "resume": {"resume": {"args": "--resume {checkpoint}"}}}.items():
        (folder / name).mkdir()
        (folder / name / "gpu-repro.yml").write_text(json.dumps({"command": command, "budget": 0, **(spec or {})}))
        started = time.monotonic()
        words = command if spec is None else [*GPU_REPRO, "check"]
        subprocess.run(words, cwd=folder / name, check=True, capture_output=True)
        seconds[name] = round(time.monotonic() - started, 1)
    print(f"{seconds}: resuming adds {(seconds['resume'] - seconds['check']) / seconds['plain']:.2f} plain runs")


def main():
    suites = {suite.__name__: suite for suite in (overhead, size, flipped_bit, resume)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=suites)
    parser.add_argument("--steps", type=int, default=100_000, help="of `size` and `flipped_bit`")
    parser.add_argument("--tensors", type=int, default=148, help="of `flipped_bit`; the default is GPT-2's")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        suites[args.suite](Path(folder), args)


if __name__ == "__main__":
    main()
