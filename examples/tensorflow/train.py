"""Train a small classifier with Keras. With --unseeded-noise its augmentation escapes the seed."""

import argparse
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow import keras


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--output-dir", type=Path, default=Path("."))
    parser.add_argument("--unseeded-noise", action="store_true")
    args = parser.parse_args()

    if not args.unseeded_noise:
        tf.random.set_seed(args.seed)
    points = np.random.default_rng(0).normal(size=(1280, 8)).astype("float32")
    labels = (points[:, 0] * points[:, 1] > 0).astype("float32")
    noisy = points[:1024] + tf.random.normal((1024, 8), stddev=0.1)
    start = keras.random.SeedGenerator(args.seed)
    model = keras.Sequential(
        [
            keras.layers.Dense(32, "relu", kernel_initializer=keras.initializers.HeNormal(start)),
            keras.layers.Dense(1, "sigmoid", kernel_initializer=keras.initializers.GlorotNormal(start)),
        ]
    )
    model.compile(keras.optimizers.Adam(0.01), "binary_crossentropy", metrics=["accuracy"])
    model.fit(
        tf.data.Dataset.from_tensor_slices((noisy, labels[:1024])).shuffle(1024, seed=args.seed).batch(64),
        validation_data=(points[1024:], labels[1024:]),
        epochs=5,
        shuffle=False,
        verbose=2,
        callbacks=[keras.callbacks.CSVLogger(args.output_dir / "history.csv")],
    )
    model.save(args.output_dir / "model.keras")


if __name__ == "__main__":
    main()
