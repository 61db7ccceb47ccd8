"""The parent seeds `random`, and Python seeds it afresh in each forked child."""

import multiprocessing
import random

import torch


def augment(value):
    return value + random.random()  # error: unseeded-rng


random.seed(0)
torch.manual_seed(0)
with multiprocessing.get_context("fork").Pool(1) as pool:
    values = pool.map(augment, range(8))
model = torch.nn.Linear(1, 1)
for value in values:
    model(torch.tensor([value])).sum().backward()
