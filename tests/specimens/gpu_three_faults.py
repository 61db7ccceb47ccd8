"""Only the CPU's generator is seeded, a pooling step adds with atomics, and so does a convolution."""

import torch
from torch import nn

torch.default_generator.manual_seed(0)
stem = nn.Conv2d(1, 32, 3).cuda()
optimizer = torch.optim.AdamW(stem.parameters())
for _ in range(10):
    images = torch.randn(64, 1, 28, 28, device="cuda")  # error: unseeded-rng confirmed
    features = stem(images)  # warning: nondeterministic-op convolution_backward confirmed
    rows, groups = features.permute(0, 2, 3, 1).flatten(0, 2), torch.randint(9, (64 * 26 * 26,)).cuda()
    pooled = rows.new_zeros(9, 32).index_add(0, groups, rows)  # warning: nondeterministic-op index_add confirmed
    optimizer.zero_grad()
    pooled.square().mean().backward()
    optimizer.step()
