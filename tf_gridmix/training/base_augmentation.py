"""Flips, crops and the `augment` layer, which run on the device before mixing."""

import dataclasses
import math
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from ..core.ops import Tensor


@dataclasses.dataclass(frozen=True)
class BaseAugmentation:
    """Augments a batch as a pure function of one random int32 code per sample.

    The host draws the codes from the seed, the epoch and the step. So all methods get the same images, a
    resumed run needs no stored state, and the compiled step is the same for every seed.
    """

    image_shape: tuple[int, ...]
    flip: bool = False
    crop: bool = False
    layer: keras.Layer | None = None

    def _get_paddings(self) -> list[int]:
        return [max(1, side // 8) if self.crop else 0 for side in self.image_shape[:2]]

    def generate_codes(self, rng: np.random.Generator, batch_size: int) -> np.ndarray:
        """Return mixed-radix numbers whose digits, lowest first, are the flip, the shifts and random bits."""
        radices = [2, *(2 * padding + 1 for padding in self._get_paddings())]
        flipped = rng.random(batch_size) < 0.5 if self.flip else np.zeros(batch_size, bool)
        radices.append(2**31 // math.prod(radices))
        digits = [flipped, *(rng.integers(0, radix, batch_size) for radix in radices[1:])]
        return np.ravel_multi_index(digits, radices, order="F").astype("int32")

    def transform_batch(self, batch: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        """Map `(images, labels, codes)` to augmented `(images, labels)`."""
        images, labels, codes = map(ops.convert_to_tensor, batch)
        if self.flip or self.crop:
            images = self._flip_and_crop(images, codes)
        if self.layer is not None:
            images = call_with_seed(self.layer, ops.cast(images, "float32"), codes[0])
        return images, labels

    def _flip_and_crop(self, images: Tensor, codes: Tensor) -> Tensor:
        (height, width, channels), (pad_y, pad_x) = self.image_shape, self._get_paddings()
        codes = codes[:, None]
        rows = _shift_indices(height, codes // 2 % (2 * pad_y + 1) - pad_y)
        columns = _shift_indices(width, codes // (4 * pad_y + 2) % (2 * pad_x + 1) - pad_x)
        columns = ops.where(codes % 2 == 1, width - 1 - columns, columns)
        rows = rows + height * ops.arange(ops.shape(images)[0], dtype="int32")[:, None]
        pixel_indices = width * rows[:, :, None] + columns[:, None, :]
        return ops.take(ops.reshape(images, (-1, channels)), pixel_indices, axis=0)


def _shift_indices(size: int, shifts: Tensor) -> Tensor:
    """Return `range(size)` plus each of the `(B, 1)` `shifts`, reflected at both ends."""
    indices = ops.abs(ops.arange(size, dtype="int32")[None] + shifts)
    return ops.maximum(size - 1 - ops.abs(size - 1 - indices), 0)


def call_with_seed(layer: keras.Layer, images: Tensor, seed: Tensor) -> Tensor:
    """Call a built `layer` in training mode, with the state of its seed generators derived from `seed`."""
    weight_ids = {id(weight) for weight in layer.weights}
    state = [
        variable.value
        if id(variable) in weight_ids
        else ops.cast(ops.stack([seed // 2, ops.full_like(seed, index << 16)]), variable.dtype)
        for index, variable in enumerate(layer.non_trainable_variables)
    ]
    trainable = [variable.value for variable in layer.trainable_variables]
    return layer.stateless_call(trainable, state, images, training=True)[0]


class RandAugment(layers.Layer):
    """Apply two random operations to each image, at up to DeiT's magnitude of 9 (arXiv 1909.13719).

    `keras.layers.RandAugment` has one factor for all operations, so that it either rotates by 180 degrees
    or posterises to 1 bit, and it gives a whole batch the same operations. Equalisation is omitted: Keras
    computes one histogram for the batch.
    """

    def __init__(self, value_range: tuple[float, float], channel_count: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.value_range, self.seed_generator = value_range, keras.random.SeedGenerator()
        self.operations = [
            layers.RandomRotation(27 / 360),
            layers.RandomShear(x_factor=0.27),
            layers.RandomShear(y_factor=0.27),
            layers.RandomTranslation(0.4, 0.0),
            layers.RandomTranslation(0.0, 0.4),
            layers.RandomBrightness(0.4),
            layers.RandomContrast(0.8),
            layers.RandomSharpness((0.1, 0.9)),
            layers.RandomPosterization((4, 8)),
            layers.Solarization(threshold_factor=(0.1, 1.0)),
            layers.AutoContrast(),
            *([layers.RandomColorDegeneration(0.8)] if channel_count == 3 else []),
        ]

    def build(self, input_shape: Any) -> None:
        for operation in self.operations:
            operation.build(input_shape)

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        if not training:
            return images
        low, high = self.value_range
        images = (images - low) * (255 / (high - low))
        draws = keras.random.uniform((ops.shape(images)[0], len(self.operations)), seed=self.seed_generator)
        is_chosen = draws <= ops.sort(draws, axis=1)[:, 1:2]
        for index, operation in enumerate(self.operations):
            images = ops.where(
                is_chosen[:, index, None, None, None], operation(images, training=True), images
            )
        return images * ((high - low) / 255) + low
