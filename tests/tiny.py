"""A model and a data set that train in a moment."""

import keras
import numpy as np


def build_model(shape, classes):
    layers = keras.layers
    body = [layers.Rescaling(1 / 64), layers.Conv2D(4, 3, activation="relu"), layers.Flatten()]
    return keras.Sequential([keras.Input(shape), *body, layers.Dense(classes, "softmax")])


def make_arrays(count=90, seed=0):
    """Noise, with one channel raised for each of three classes."""
    labels = np.arange(count) % 3
    images = (
        np.random.default_rng(seed).integers(0, 100, (count, 8, 8, 3))
        + 100 * np.eye(3, dtype=int)[labels, None, None]
    )
    return images.astype("uint8"), labels


def write_npz(path):
    np.savez(
        path,
        **dict(
            zip(
                ("x_train", "y_train", "x_test", "y_test"), (*make_arrays(), *make_arrays(30, 1)), strict=True
            )
        ),
    )
    return path
