"""Helpers that the layer tests share."""

import keras
import numpy as np

# JAX compiles for each new shape, so its property tests draw fewer examples.
EXAMPLES = 6 if keras.config.backend() == "jax" else 25


def to_numpy(x):
    """A tensor of any backend as NumPy, with bfloat16 widened."""
    x = x.numpy() if "tensorflow" in type(x).__module__ else keras.ops.convert_to_numpy(x)
    x = np.asarray(x)
    return x.astype("float32") if x.dtype.name == "bfloat16" else x


def get_dtype(x):
    return keras.backend.standardize_dtype(x.dtype)


def make_indexed_batch(batch=8, height=12, width=10, channels=3, dtype="float32"):
    """Images filled with their own index, which is also their class."""
    images = np.broadcast_to(np.arange(batch)[:, None, None, None], (batch, height, width, channels))
    return images.astype(dtype), np.eye(batch, dtype="float32")


def count_pixel_fractions(images):
    """Return the fraction of each class among the pixels of mixed `make_indexed_batch` images."""
    images = to_numpy(images)
    flat = images.reshape(len(images), -1).astype(int)
    return np.stack([np.bincount(row, minlength=len(images)) for row in flat]) / flat.shape[1]


def get_replaced_mask(images):
    """Return the mask of the pixels that mixed `make_indexed_batch` images got from their partners."""
    images = to_numpy(images)
    return (np.arange(len(images)) != images[..., 0].T).T


def make_step_schedule(boundary, before, after):
    """A schedule that is `before` for the first `boundary` steps."""
    return keras.optimizers.schedules.PiecewiseConstantDecay([boundary - 1], [before, after])
