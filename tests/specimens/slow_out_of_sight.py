"""Another library changes a tensor's memory behind torch's back. A logged time differs too, harmlessly."""

import ctypes
import time

import torch

torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
for step in range(6):
    clock = torch.tensor(time.time(), dtype=torch.float64)
    hidden = torch.randn(8, 4).relu()
    if step == 3:
        ctypes.c_float.from_address(hidden.data_ptr()).value = time.time() % 1
    scaled = hidden * 2  # error: unexplained
    model(scaled).square().mean().backward()
