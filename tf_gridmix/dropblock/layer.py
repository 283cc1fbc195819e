"""The DropBlock layer."""

from collections.abc import Sequence
from typing import Any

import keras

from ..core.backend import get_ops, resolve_data_format
from ..core.compat import disable_autograph
from ..core.ops import Tensor, get_dtype
from ..core.random_layer import ProbabilityOrSchedule, RandomLayer, register_serializable
from ..utils.validation import validate_integer
from .mask import BlockGeometry, drop_blocks


@register_serializable
class DropBlock(RandomLayer):
    """Drop whole blocks of a feature map while training (arXiv 1810.12890).

    Blocks start only where they fit. The units that remain are divided by the fraction kept in the
    whole batch. At inference the layer is the identity.

    The input is `(B, L, C)`, `(B, H, W, C)` or `(B, D, H, W, C)`, and the output has its shape.

    Args:
        rate: The fraction of units to drop, or a Keras schedule of the layer's training steps.
        block_size: The block's side, or one for each spatial axis. It is clipped to the map.
        shared_channels: Whether all channels of a sample get the same mask.
        exact_rate: If False, use the official formula for `gamma`, which ignores that blocks
            overlap and so drops less than `rate`.
        data_format: `"channels_last"` or `"channels_first"`. Defaults to Keras's setting.
        seed: Makes the sequence of masks repeatable.
        **kwargs: The arguments of `keras.Layer`.

    Example:
        >>> ramp = keras.optimizers.schedules.PolynomialDecay(0.0, 10_000, end_learning_rate=0.1)
        >>> maps = gm.DropBlock(ramp, block_size=7)(np.ones((2, 14, 14, 8)), training=True)
    """

    def __init__(
        self,
        rate: ProbabilityOrSchedule = 0.1,
        block_size: int | Sequence[int] = 7,
        *,
        shared_channels: bool = False,
        exact_rate: bool = True,
        data_format: str | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__("rate", rate, seed, **kwargs)
        self.block_size: int | tuple[int, ...]
        if isinstance(block_size, list | tuple):
            self.block_size = tuple(validate_integer("block_size", size) for size in block_size)
        else:
            self.block_size = validate_integer("block_size", block_size)
        self.shared_channels, self.exact_rate = bool(shared_channels), bool(exact_rate)
        self.data_format = resolve_data_format(data_format)
        self.supports_masking = True

    @property
    def rate(self) -> ProbabilityOrSchedule:
        return self._probability

    def _get_geometry(self, shape: Sequence[int | None]) -> BlockGeometry:
        axes = len(shape) - 2
        if not 1 <= axes <= 3:
            raise ValueError(
                "DropBlock expects a batch of 1D, 2D or 3D feature maps with a channel axis, so 3 to 5 axes. "
                f"Received shape {tuple(shape)}. For flat features, use `keras.layers.Dropout`."
            )
        sizes = (self.block_size,) * axes if isinstance(self.block_size, int) else tuple(self.block_size)
        if len(sizes) != axes:
            raise ValueError(
                f"`block_size` must be one integer, or {axes} for maps of shape {tuple(shape)}. "
                f"Received: block_size={sizes}"
            )
        return BlockGeometry(
            sizes, self.data_format == "channels_first", self.shared_channels, self.exact_rate
        )

    def build(self, input_shape: Sequence[int | None]) -> None:
        self._get_geometry(input_shape)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    @disable_autograph
    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not training or self._probability == 0:
            return inputs
        if "float" not in get_dtype(inputs):
            inputs = keras.ops.cast(inputs, self.compute_dtype)
        xp = get_ops(inputs)
        return drop_blocks(
            xp, inputs, *self.draw_seed_and_probability(inputs), self._get_geometry(inputs.shape)
        )

    def get_config(self) -> dict[str, Any]:
        options = ("block_size", "shared_channels", "exact_rate", "data_format")
        return {**super().get_config(), **{name: getattr(self, name) for name in options}}
