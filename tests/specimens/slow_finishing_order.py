"""Samples are used in the order in which threads finish loading them."""

import os
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

import torch


def load(number):
    time.sleep(os.urandom(1)[0] / 5000)
    return torch.full((2, 4), number / 10)


torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
with ThreadPoolExecutor(12) as pool:
    for future in as_completed([pool.submit(load, n) for n in range(12)]):  # error: data-order confirmed
        model(future.result()).square().mean().backward()
