"""Two private generators reach the model, one of them in a worker. Two others only set a pause."""

import random
import time

import numpy as np
import torch


class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 16

    def __getitem__(self, index):
        time.sleep(random.SystemRandom().random() / 1000)
        noise = random.Random()  # error: unseeded-rng
        return torch.full((4,), index + noise.random())


jitter = np.random.default_rng()
torch.manual_seed(0)
order = torch.Generator()
order.manual_seed(int(time.time()))  # error: unseeded-rng
model = torch.nn.Linear(4, 1)
for batch in torch.utils.data.DataLoader(Noisy(), 4, shuffle=True, num_workers=1, generator=order):
    time.sleep(jitter.random() / 1000)
    model(batch).square().mean().backward()
