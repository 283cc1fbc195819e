"""The reference classifier, and where DropBlock goes in a classifier."""

from typing import Any

import keras
import numpy as np
from keras import layers

from ..core.graph import is_graph_model, walk_layers
from ..core.ops import Tensor
from ..dropblock.insert import insert_dropblock

WIDTHS = (16, 48, 96, 128)


def add_convolution(x: Tensor, width: int, strides: int = 1) -> Tensor:
    """Apply a 3x3 convolution with batch normalisation and ReLU."""
    x = layers.Conv2D(width, 3, strides, "same", use_bias=False)(x)
    return layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))


def build_reference_cnn(
    shape: tuple[int, ...], class_count: int, mean: np.ndarray, variance: np.ndarray
) -> keras.Model:
    """Eight convolutions in four pairs, from raw pixels to logits."""
    images = keras.Input(shape)
    scale = 1 / np.sqrt(np.where(variance > 0, variance, 1))
    x = layers.Rescaling(scale.tolist(), (-mean * scale).tolist(), dtype="float32")(images)
    for index, width in enumerate(WIDTHS):
        x = layers.MaxPooling2D(padding="same")(x) if index else x
        x = add_convolution(add_convolution(x, width), width)
    logits = layers.Dense(class_count, dtype="float32")(layers.GlobalAveragePooling2D()(x))
    return keras.Model(images, logits, name="cnn")


def with_dropblock(model: keras.Model, **options: Any) -> keras.Model:
    """Return `model` with DropBlock after each activation at its two lowest resolutions, as in the paper."""

    def get_activation_size(layer: keras.Layer) -> int:
        activation = getattr(layer, "activation", keras.activations.linear)
        is_activation = (
            isinstance(layer, layers.ReLU | layers.LeakyReLU) or activation is not keras.activations.linear
        )
        shape: Any = getattr(layer.output, "shape", ()) if is_activation else ()
        return min(shape[1] or 0, shape[2] or 0) if len(shape) == 4 else 0

    lowest_sizes = (
        sorted({get_activation_size(layer) for layer in walk_layers(model)} - {0, 1})[:2]
        if is_graph_model(model)
        else []
    )
    if not lowest_sizes:
        raise ValueError(
            f"The dropblock method requires a Sequential or Functional model with activations on (H, W, C) "
            f"feature maps of known size, and {model.name!r} has none. A vision transformer has no such "
            "maps. Remove dropblock from the methods, or call `DropBlock` inside the model."
        )
    return insert_dropblock(model, lambda layer: get_activation_size(layer) in lowest_sizes, **options)
