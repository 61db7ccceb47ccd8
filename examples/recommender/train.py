"""Learn to predict ratings by matrix factorisation. The ratings are generated, so nothing is downloaded."""

import argparse

import torch
from torch import nn

USERS, ITEMS, TASTES = 400, 200, 6


class Factors(nn.Module):
    def __init__(self, width=32):
        super().__init__()
        self.users = nn.Parameter(torch.randn(USERS, width) * 0.1)
        self.items = nn.Parameter(torch.randn(ITEMS, width) * 0.1)

    def forward(self, users, items):
        return 3 + (self.users[users] * self.items.index_select(0, items)).sum(1)


def make_ratings(count, device):
    world = torch.Generator().manual_seed(0)  # the same data set for every seed
    likes, traits = torch.randn(USERS, TASTES, generator=world), torch.randn(ITEMS, TASTES, generator=world)
    users, items = torch.randint(USERS, (count,), generator=world), torch.randint(ITEMS, (count,), generator=world)
    stars = 3 + 0.4 * (likes[users] * traits[items]).sum(1) + 0.3 * torch.randn(count, generator=world)
    return users.to(device), items.to(device), stars.round().clamp(1, 5).to(device)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--steps", type=int, default=100)
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    print(f"training on {device}")
    users, items, stars = make_ratings(60_000, device)
    held_out = slice(50_000, None)
    model = Factors().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.03)
    for _ in range(args.steps):
        batch = torch.randint(50_000, (16_384,), device=device)
        loss = (model(users[batch], items[batch]) - stars[batch]).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        error = (model(users[held_out], items[held_out]) - stars[held_out]).square().mean().sqrt()
    print(f"RMSE: {error.item()}")


if __name__ == "__main__":
    main()
