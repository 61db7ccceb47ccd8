"""An ordinary training script around one of the workloads, for gpu-repro to check."""

import argparse
import os

import torch
import workloads

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("workload", choices=workloads.WORKLOADS)
parser.add_argument("--steps", type=int, default=50)
parser.add_argument("--strict", action="store_true", help="be deterministic as written, so that nothing is diagnosed")
parser.add_argument("--replacements", action="store_true", help="use our kernels if strict mode is on")
args = parser.parse_args()

if args.strict:
    torch.use_deterministic_algorithms(True)
if args.replacements and torch.are_deterministic_algorithms_enabled():
    import gpu_repro.replacements

    gpu_repro.replacements.install()
if "RANK" in os.environ:  # ranks that name different hosts may share one GPU
    os.environ.update(NCCL_HOSTID=f"host{os.environ['RANK']}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    torch.distributed.init_process_group("nccl")
step = workloads.build(args.workload)
for _ in range(args.steps):
    step()
torch.cuda.synchronize()
if torch.distributed.is_initialized():
    torch.distributed.destroy_process_group()
