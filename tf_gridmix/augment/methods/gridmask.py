"""GridMask: a regular grid of erased squares (arXiv 2001.04086)."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

from ...core.compat import disable_autograph
from ...core.ops import Ops, Size, Tensor
from ...core.random_layer import ProbabilityOrSchedule, register_serializable
from ...core.random_numbers import hash_text
from ...utils.validation import validate_number, validate_positive, validate_range
from ..function import apply_method
from ..layers import MethodLayer
from ..masks import RowIndexedMask, build_product_mask, expand_to_rank
from .base import Method, get_positions, scale_to_range


@dataclasses.dataclass(unsafe_hash=True)
class GridMaskMethod(Method):
    period: tuple[float, float]
    keep_ratio: float
    rotation: float
    fill: float
    mixes_labels = False
    stream = hash_text("Holes")

    def __post_init__(self) -> None:
        self.period = validate_range("period", self.period)
        if self.period[1] > 1:
            raise ValueError(
                "`period` is a share of the image's shorter side, at most 1: divide pixels by that side. "
                f"Received: period={self.period}"
            )
        self.keep_ratio = validate_positive("keep_ratio", self.keep_ratio, 1)
        self.rotation = validate_number("rotation", self.rotation, 0, 360)
        self.fill = validate_number("fill", self.fill)

    def count_draws(self, spatial_rank: int) -> int:
        if self.rotation and spatial_rank == 1:
            raise ValueError(f"A 1D mask cannot rotate. Received: rotation={self.rotation}, spatial_rank=1")
        return spatial_rank + 2

    def draw(self, xp: Ops, noise: Tensor, active: Tensor, sizes: Sequence[Size]) -> RowIndexedMask:
        shortest_side = functools.reduce(xp.minimum, [xp.cast(size, "float32") for size in sizes])
        period = xp.maximum(xp.floor(shortest_side * scale_to_range(self.period, noise[0]) + 0.5), 1.0)
        # Reduced slightly, because 0.6 * 25 is just above 15 in float32.
        stripe_width = xp.ceil(period * (self.keep_ratio * (1 - 2e-7)))

        def is_between_stripes(axis: int, positions: Tensor) -> Tensor:
            parameters = period, stripe_width, xp.floor(noise[1 + axis] * period)
            length, width, offset = (expand_to_rank(value, len(positions.shape)) for value in parameters)
            positions = positions + offset
            # Adding 0.5 keeps the quotient away from integers, where rounding would matter.
            return positions - length * xp.floor((positions + 0.5) / length) >= width

        positions = [get_positions(xp, size) for size in sizes]
        if not self.rotation:
            return build_product_mask(
                xp, [is_between_stripes(*axis) for axis in enumerate(positions)], active
            )

        # The grid rotates in the plane of the last two axes, where every row is a distinct line.
        angle = (2 * noise[-1] - 1) * math.radians(self.rotation)
        cos, sin, (y, x) = xp.cos(angle), xp.sin(angle), positions[-2:]
        rotated_y = xp.floor((cos * y + 0.5)[:, :, None] + (sin * x)[:, None])
        rotated_x = xp.floor((0.5 - sin * y)[:, :, None] + (cos * x)[:, None])
        lines = is_between_stripes(len(sizes) - 2, rotated_y) & is_between_stripes(len(sizes) - 1, rotated_x)
        lines = lines & active[:, None]
        rows = xp.broadcast_to(xp.arange(sizes[-2]), xp.get_shape(lines)[:2])
        if len(sizes) == 3:  # The kept slices of a volume select an additional, empty line.
            lines = xp.concat([lines, xp.zeros_like(lines[:, :1])], 1)
            rows = xp.where(is_between_stripes(0, positions[0])[:, :, None], rows[:, None], sizes[-2])
        return RowIndexedMask(lines, rows)


@disable_autograph
def gridmask(
    images: Tensor,
    labels: Tensor = None,
    sample_weights: Tensor = None,
    *,
    period: float | tuple[float, float] = (0.4, 1.0),
    keep_ratio: float = 0.6,
    rotation: float = 0.0,
    fill: float = 0.0,
    prob: float = 1.0,
    seed: Any = None,
    **options: Any,
) -> Any:
    """Erase a regular grid of squares in each image.

    About `(1 - keep_ratio) ** spatial_rank` of an image is erased. Labels, masks and boxes pass through.

    Args:
        images: As for `gridmix`.
        labels: As for `gridmix`.
        sample_weights: As for `gridmix`.
        period: The range of the grid's period, as a fraction of the image's shorter side.
        keep_ratio: The width of the kept stripes, as a fraction of the period.
        rotation: The grid rotates by up to this many degrees, in either direction.
        fill: The value of the erased pixels.
        prob: As for `gridmix`.
        seed: As for `gridmix`.
        **options: The fields of `BatchOptions`.

    Returns:
        The structure that was given.

    Example:
        >>> images = gm.gridmask(np.ones((8, 32, 32, 3), "float32"), rotation=45)
    """
    return apply_method(
        GridMaskMethod(validate_range("period", period), keep_ratio, rotation, fill),
        (images, labels, sample_weights),
        prob,
        seed,
        options,
    )


@register_serializable
class GridMask(MethodLayer):
    """`gridmask` as a layer. It needs only images, so it can be part of any model.

    Args:
        period: As for `gridmask`.
        keep_ratio: As for `gridmask`.
        rotation: As for `gridmask`.
        fill: As for `gridmask`.
        prob: As for `GridMix`.
        seed: As for `GridMix`.
        **options: As for `GridMix`.

    Example:
        >>> model = keras.Sequential([keras.Input((32, 32, 3)), gm.GridMask(), keras.layers.Conv2D(8, 3)])
    """

    def __init__(
        self,
        period: float | tuple[float, float] = (0.4, 1.0),
        keep_ratio: float = 0.6,
        rotation: float = 0.0,
        fill: float = 0.0,
        *,
        prob: ProbabilityOrSchedule = 1.0,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(
            GridMaskMethod(validate_range("period", period), keep_ratio, rotation, fill),
            prob,
            seed,
            **options,
        )
