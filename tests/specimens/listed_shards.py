"""One listing is sorted and one is not."""

import os
from pathlib import Path

import torch

torch.manual_seed(0)
for name in "abcd":
    Path(f"{name}.shard").write_text(str(ord(name)))
count = len(sorted(os.listdir()))
model = torch.nn.Linear(1, 1)
for path in Path().glob("*.shard"):  # warning: listing-order confirmed
    model(torch.tensor([float(path.read_text()) / count])).sum().backward()
