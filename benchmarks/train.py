"""An ordinary training script around one of the workloads, for gpu-repro to check."""

import argparse

import torch
import workloads

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("workload", choices=workloads.WORKLOADS)
parser.add_argument("--steps", type=int, default=50)
parser.add_argument("--strict", action="store_true", help="be deterministic as written, so that nothing is diagnosed")
args = parser.parse_args()

if args.strict:
    torch.use_deterministic_algorithms(True)
step = workloads.build(args.workload)
for _ in range(args.steps):
    step()
torch.cuda.synchronize()
