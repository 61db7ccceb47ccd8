"""Only a part of a buffer is written. Another is empty too, but is written in full."""

import torch

torch.manual_seed(0)
model = torch.nn.Linear(8, 1)
for _ in range(4):
    scale = torch.empty(4, 8)
    batch = torch.Tensor(4, 8)  # error: uninitialized-memory
    batch[:, :6] = torch.randn(4, 6)
    model(batch * scale.uniform_()).square().mean().backward()
    model.weight.data -= 0.1 * model.weight.grad
