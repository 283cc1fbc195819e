"""A centre-point detector: a heat map of centres for each class, and a box at each cell."""

import keras
import numpy as np
from keras import layers, ops
from scipy import ndimage, special

from ..core.ops import Tensor
from ..training.models import add_convolution

STRIDE = 8
MIN_BOX_HEAT = 0.2
MAX_DETECTIONS = 300
MIN_SCORE = 0.05


def build_centre_net(shape: tuple[int, ...], class_count: int) -> keras.Model:
    """Return a model from raw pixels to each cell's class logits, centre offset and log size."""
    images = keras.Input(shape)
    x = add_convolution(layers.Rescaling(1 / 127.5, -1)(images), 16, 2)
    x = add_convolution(add_convolution(x, 32, 2), 32)
    fine = add_convolution(add_convolution(x, 64, 2), 64)
    coarse = add_convolution(add_convolution(add_convolution(fine, 96, 2), 96), 64)
    x = add_convolution(layers.Add()([fine, layers.UpSampling2D()(coarse)]), 64)
    prior_bias = keras.initializers.Constant(-3.0)  # Few cells hold a centre.
    heat, box = (
        layers.Conv2D(class_count, 1, bias_initializer=prior_bias, dtype="float32")(x),
        layers.Conv2D(4, 1, dtype="float32")(x),
    )
    return keras.Model(images, layers.Concatenate(dtype="float32")([heat, box]), name="centre_net")


def encode_targets(
    corners: np.ndarray, labels: np.ndarray, grid: tuple[int, int], class_count: int
) -> np.ndarray:
    """Return each cell's target: a heat value for each class, a box, and that box's weight in the loss."""
    target = np.zeros((*grid, class_count + 5), "float32")
    centres, sizes = (
        (corners[:, :2] + corners[:, 2:]) / 2 / STRIDE,
        (corners[:, 2:] - corners[:, :2]) / STRIDE,
    )
    if not (is_inside := ((centres >= 0) & (centres < grid[::-1])).all(1)).any():
        return target
    centres, sizes, labels = centres[is_inside], sizes[is_inside], labels[is_inside]
    peaks, deviations = np.floor(centres)[..., None], np.maximum(sizes / 6, 0.3)[..., None]
    columns, rows = (
        np.exp(-(((np.arange(side) - peaks[:, axis]) / deviations[:, axis]) ** 2) / 2)
        for axis, side in enumerate(grid[::-1])
    )
    heat = rows[:, :, None] * columns[:, None]
    for label in np.unique(labels):
        target[..., label] = heat[labels == label].max(0)
    # Cells near a centre learn its box too. A cell belongs to its hottest box, and on a tie to the last.
    y, x = np.nonzero(heat.max(0) > MIN_BOX_HEAT)
    owners = len(heat) - 1 - heat[::-1, y, x].argmax(0)
    target[y, x, -5:-3] = centres[owners] - np.stack([x, y], 1) - 0.5
    target[y, x, -3:-1] = np.log(sizes[owners])
    target[y, x, -1] = heat[owners, y, x] / (heat * (heat > MIN_BOX_HEAT)).sum((1, 2))[owners]
    return target


def compute_loss(target: Tensor, output: Tensor) -> Tensor:
    """Return CenterNet's focal loss (arXiv 1904.07850) plus an L1 loss on the boxes, per object."""
    heat, logits = target[..., :-5], output[..., :-4]
    probability, centres = ops.sigmoid(logits), ops.cast(heat >= 1, "float32")
    focal = centres * ops.square(1 - probability) * ops.softplus(-logits)
    focal += ops.square(ops.square(1 - heat) * probability) * ops.softplus(logits)
    boxes = target[..., -1:] * ops.abs(target[..., -5:-1] - output[..., -4:])
    return (ops.sum(focal) + ops.sum(boxes)) / ops.maximum(ops.sum(centres), 1.0)


def decode_output(output: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the corners, labels and scores at the peaks of one image's heat maps."""
    heat = special.expit(output[..., :-4])
    y, x, label = np.nonzero((heat == ndimage.maximum_filter(heat, (3, 3, 1))) & (heat >= MIN_SCORE))
    best = np.argsort(-heat[y, x, label], kind="stable")[:MAX_DETECTIONS]
    y, x, label = y[best], x[best], label[best]
    centres, half_sizes = (
        np.stack([x, y], 1) + 0.5 + output[y, x, -4:-2],
        np.exp(output[y, x, -2:].clip(max=10)) / 2,
    )
    return np.hstack([centres - half_sizes, centres + half_sizes]) * STRIDE, label, heat[y, x, label]
