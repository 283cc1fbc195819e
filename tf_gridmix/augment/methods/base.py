"""The interface of a method, and the arithmetic that several methods share."""

import abc
import math
from collections.abc import Sequence
from typing import ClassVar

from ...core.ops import Ops, Size, Tensor
from ..masks import RowIndexedMask


class Method(abc.ABC):
    """The geometry of a method. A subclass is a hashable dataclass of validated options.

    Attributes:
        mixes_labels: Whether changed pixels come from a partner, so that the labels must change too.
            Otherwise they get the value `fill`.
        blends: Whether `draw` returns a blend weight per sample instead of a mask.
        stream: Selects the method's own sequence of random numbers.
    """

    mixes_labels: ClassVar[bool]
    blends: ClassVar[bool] = False
    stream: ClassVar[int]
    fill: float

    @abc.abstractmethod
    def count_draws(self, spatial_rank: int) -> int:
        """Return how many uniform numbers `draw` needs per sample."""

    @abc.abstractmethod
    def draw(self, xp: Ops, noise: Tensor, active: Tensor, sizes: Sequence[Size]) -> RowIndexedMask | Tensor:
        """Return the mask of the pixels to replace or, if `blends`, each sample's own weight.

        Args:
            noise: `(draw_count, B, 1)` uniform numbers.
            active: `(B, 1)` booleans. The other samples must stay unchanged.
            sizes: The size of each spatial axis.
        """


def get_positions(xp: Ops, size: Size) -> Tensor:
    return xp.cast(xp.arange(size), "float32")[None]


def scale_to_range(bounds: tuple[float, float], uniform: Tensor) -> Tensor:
    return bounds[0] + (bounds[1] - bounds[0]) * uniform


def compute_side(xp: Ops, volume: Tensor, spatial_rank: int) -> Tensor:
    """Return the side of a cube with this `volume`."""
    return xp.sqrt(volume) if spatial_rank == 2 else volume ** (1 / spatial_rank)


def sample_symmetric_beta(xp: Ops, alpha: float, u: Tensor, v: Tensor) -> Tensor:
    """Return Beta(alpha, alpha) from two uniforms, since the library samplers do not compile under XLA."""
    s, c = u ** (1 / alpha), xp.cos(2 * math.pi * v)
    draw = 0.5 + 0.5 * c * xp.sqrt((1 - s) / (s + c * c * (1 - s)))
    return xp.minimum(xp.maximum(draw, 0.0), 1.0)
