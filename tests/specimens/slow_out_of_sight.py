"""The model changes a tensor's memory behind torch's back. A logged time differs too, harmlessly."""

import ctypes
import os
import time

import torch

torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
scribble = lambda tensor: (setattr(ctypes.c_float.from_address(tensor.data_ptr()), "value", os.getpid() / 1e3), tensor)[1]  # noqa: E731
for step in range(6):
    clock = torch.tensor(time.time(), dtype=torch.float64)
    hidden = model(torch.randn(8, 4)) + 1
    scaled = (scribble(hidden) if step == 3 else hidden) * 2  # error: unexplained
    scaled.square().mean().backward()
