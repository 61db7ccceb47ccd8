"""Small training scripts whose timing misleads, each in its own way.

Each builder returns a model, its batches, and whether to train in bfloat16.
"""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


def zeros():
    """Inputs that are all zeros, which draw less power than real data."""
    model = nn.Sequential(nn.Linear(4096, 4096), nn.GELU(), nn.Linear(4096, 4096))
    return model, [torch.zeros(16384, 4096, device="cuda")] * 200, True


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(32, 32, batch_first=True)

    def forward(self, sequence):
        return self.lstm(sequence)[0]


def thin():
    """Kernels so small that most SMs are idle."""
    return Recurrent(), [torch.randn(1, 4000, 32, device="cuda")] * 400, False


class Decoded(Dataset):
    """Does on the CPU, for each sample, about as much work as decoding a photograph."""

    def __len__(self):
        return 8 * 40

    def __getitem__(self, index):
        return torch.randn(512, 512).sort().values.mean(0)


def starved():
    """A DataLoader that keeps the GPU waiting."""
    return nn.Linear(512, 512), DataLoader(Decoded(), batch_size=8), False


def depthwise():
    """Half precision in layers that do not use the tensor cores."""
    layers = [nn.Conv1d(256, 256, 31, groups=256) if index % 2 else nn.PReLU(256) for index in range(4)]
    return nn.Sequential(*layers), [torch.randn(64, 256, 2048, device="cuda")] * 300, True


torch.manual_seed(0)
torch.use_deterministic_algorithms(True)
builders = {build.__name__: build for build in (zeros, thin, starved, depthwise)}
model, batches, half = builders[sys.argv[1]]()
optimizer = torch.optim.SGD(model.cuda().parameters(), lr=1e-3)
for batch in batches:
    with torch.autocast("cuda", torch.bfloat16, enabled=half):
        loss = (model(batch.cuda()).float() - 1).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
