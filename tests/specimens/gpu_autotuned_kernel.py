"""Triton's autotuner picks a block size by timing, and the block size decides the order of a sum."""

import time

import torch
import triton
import triton.language as tl

# Stands in for close timings: each run sees another configuration as the fastest.
timings = (hash((time.time(), number)) % 1000 for number in range(64))
configs = [triton.Config({"BLOCK": 2**power}, num_warps=warps) for power in range(5, 11) for warps in (1, 4)]


@triton.autotune(configs, key=[], do_bench=lambda launch, quantiles: [next(timings)] * 3)
@triton.jit
def row_sums(rows, out, BLOCK: tl.constexpr):
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, 4096, BLOCK):
        total += tl.load(rows + tl.program_id(0) * 4096 + start + tl.arange(0, BLOCK))
    tl.store(out + tl.program_id(0), tl.sum(total))


torch.manual_seed(0)
model = torch.nn.Linear(64, 1).cuda()
for _ in range(4):
    sums = torch.zeros(64, device="cuda")
    row_sums[(64,)](torch.randn(64, 4096, device="cuda"), sums)  # error: autotuning row_sums
    model(sums).sum().backward()
