"""MixUp: a blend of two whole images (arXiv 1710.09412)."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from ...core.compat import disable_autograph
from ...core.ops import Ops, Size, Tensor
from ...core.random_layer import register_serializable
from ...core.random_numbers import hash_text
from ...utils.validation import validate_positive
from ..function import apply_method
from ..layers import MethodLayer, MixingProbability
from .base import Method, sample_symmetric_beta


@dataclasses.dataclass(unsafe_hash=True)
class MixUpMethod(Method):
    alpha: float
    mixes_labels = True
    blends = True
    stream = hash_text("Blend")

    def __post_init__(self) -> None:
        self.alpha = validate_positive("alpha", self.alpha)

    def count_draws(self, spatial_rank: int) -> int:
        return 2

    def draw(self, xp: Ops, noise: Tensor, active: Tensor, sizes: Sequence[Size]) -> Tensor:
        return xp.where(active, sample_symmetric_beta(xp, self.alpha, noise[0], noise[1]), 1.0)[:, 0]


@disable_autograph
def mixup(
    images: Tensor,
    labels: Tensor = None,
    sample_weights: Tensor = None,
    *,
    alpha: float = 0.2,
    prob: float = 1.0,
    seed: Any = None,
    **options: Any,
) -> Any:
    """Blend each image with another of its batch.

    Integer images are rounded. Segmentation masks are blended like labels, so masks of class ids need
    `num_classes` and are returned one-hot.

    Args:
        images: As for `gridmix`.
        labels: As for `gridmix`.
        sample_weights: As for `gridmix`.
        alpha: An image's own weight is drawn from Beta(alpha, alpha).
        prob: As for `gridmix`.
        seed: As for `gridmix`.
        **options: The fields of `BatchOptions`.

    Returns:
        The structure that was given.

    Example:
        >>> images, labels = gm.mixup(np.zeros((8, 32, 32, 3), "uint8"), np.eye(8))
    """
    return apply_method(MixUpMethod(alpha), (images, labels, sample_weights), prob, seed, options)


@register_serializable
class MixUp(MethodLayer):
    """`mixup` as a layer. It is called like `GridMix`.

    Args:
        alpha: As for `mixup`.
        prob: As for `GridMix`.
        seed: As for `GridMix`.
        **options: As for `GridMix`.

    Example:
        >>> images, labels = gm.MixUp(alpha=0.4)(np.zeros((8, 32, 32, 3)), np.eye(8))
    """

    def __init__(
        self,
        alpha: float = 0.2,
        *,
        prob: MixingProbability = 1.0,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(MixUpMethod(alpha), prob, seed, **options)
