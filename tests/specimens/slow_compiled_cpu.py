"""The fault is inside a kernel that torch.compile generates for the CPU."""

import torch


def spread(table, ids, weights):
    return (table[ids].sin() * weights).sum()  # warning: nondeterministic-op index_put confirmed


torch.set_num_threads(4)
torch.manual_seed(0)
compiled = torch.compile(spread)
table = torch.randn(8, 16, requires_grad=True)
for _ in range(6):
    loss = compiled(table, torch.randint(8, (200_000,)), torch.randn(200_000, 16))
    loss.backward()
