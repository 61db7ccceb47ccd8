"""Fit a small network with JAX. With --unseeded-shuffle the order of the data escapes the seed."""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

FEATURES, WIDTH = 8, 64


def predict(weights, inputs):
    return jnp.tanh(inputs @ weights["hidden"] + weights["bias"]) @ weights["output"]


def loss_of(weights, inputs, targets):
    return jnp.mean((predict(weights, inputs) - targets) ** 2)


@jax.jit
def update(weights, inputs, targets):
    return jax.tree.map(
        lambda weight, slope: weight - 0.05 * slope, weights, jax.grad(loss_of)(weights, inputs, targets)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--output-dir", type=Path, default=Path("."))
    parser.add_argument("--unseeded-shuffle", action="store_true")
    args = parser.parse_args()

    inputs = np.random.default_rng(0).normal(size=(2048, FEATURES)).astype("float32")
    targets = np.sin(inputs[:, :3]).sum(1)
    keys = jax.random.split(jax.random.key(args.seed))
    weights = {
        "hidden": jax.random.normal(keys[0], (FEATURES, WIDTH)) / FEATURES**0.5,
        "bias": jnp.zeros(WIDTH),
        "output": jax.random.normal(keys[1], (WIDTH,)) / WIDTH**0.5,
    }
    order = np.random.default_rng(None if args.unseeded_shuffle else args.seed)
    for epoch in range(5):
        for batch in order.permutation(len(inputs)).reshape(-1, 64):
            weights = update(weights, inputs[batch], targets[batch])
        print(f"epoch {epoch} loss: {float(loss_of(weights, inputs, targets))}")
    np.savez(args.output_dir / "weights.npz", **weights)


if __name__ == "__main__":
    main()
