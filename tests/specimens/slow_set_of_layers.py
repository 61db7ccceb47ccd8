"""Gradients are clipped in the order of a set, which for parameters goes by their addresses."""

import torch

torch.manual_seed(0)
model = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(24)))
shared = set(model.parameters())  # error: hash-order confirmed
for _ in range(100):  # with fewer steps, two orders often round alike
    model(torch.randn(4, 8)).square().mean().backward()
    torch.nn.utils.clip_grad_norm_(shared, 0.01)
    torch._foreach_sub_([weight.data for weight in model.parameters()], [weight.grad for weight in model.parameters()])
