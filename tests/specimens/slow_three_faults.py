"""An unseeded generator that only starts late, a set of names, and an op that adds in thread order."""

import random

import numpy as np
import torch

run_name = f"run-{random.randrange(10**6)}"
torch.set_num_threads(4)
torch.manual_seed(0)
tags = {f"tag-{number}" for number in range(16)}
slots = {tag: slot for slot, tag in enumerate(tags)}  # warning: hash-order confirmed
shift = torch.tensor([float(slots[tag]) for tag in sorted(tags)])
table = torch.randn(16, 32, requires_grad=True)
for step in range(8):
    ids = torch.randint(16, (40_000,))
    rows = table[ids]  # warning: nondeterministic-op index_put confirmed
    target = torch.randn(40_000, 32) + shift[ids, None]
    if step >= 5:
        target += np.random.normal()  # error: unseeded-rng confirmed
    (rows - target).square().mean().backward()
    table.data -= table.grad
    table.grad = None
print(run_name, "done")
