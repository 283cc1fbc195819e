"""CutMix: a box from another image (arXiv 1905.04899)."""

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
from ..masks import RowIndexedMask, build_product_mask
from .base import Method, compute_side, get_positions, sample_symmetric_beta


@dataclasses.dataclass(unsafe_hash=True)
class CutMixMethod(Method):
    alpha: float
    mixes_labels = True
    stream = hash_text("Box")

    def __post_init__(self) -> None:
        self.alpha = validate_positive("alpha", self.alpha)

    def count_draws(self, spatial_rank: int) -> int:
        return 2 + spatial_rank

    def draw(self, xp: Ops, noise: Tensor, active: Tensor, sizes: Sequence[Size]) -> RowIndexedMask:
        volume = 1 - sample_symmetric_beta(xp, self.alpha, noise[0], noise[1])
        half_side = compute_side(xp, volume, len(sizes)) / 2
        pixel_centres = [(get_positions(xp, size) + 0.5) / xp.cast(size, "float32") for size in sizes]
        is_inside = [
            xp.abs(centres - noise[2 + axis]) < half_side for axis, centres in enumerate(pixel_centres)
        ]
        return build_product_mask(xp, is_inside, active)


@disable_autograph
def cutmix(
    images: Tensor,
    labels: Tensor = None,
    sample_weights: Tensor = None,
    *,
    alpha: float = 1.0,
    prob: float = 1.0,
    seed: Any = None,
    **options: Any,
) -> Any:
    """Paste a box from another image of the batch into each image. The label follows the clipped box.

    Args:
        images: As for `gridmix`.
        labels: As for `gridmix`.
        sample_weights: As for `gridmix`.
        alpha: Before it is clipped to the image, the box covers a fraction drawn from Beta(alpha, alpha).
        prob: As for `gridmix`.
        seed: As for `gridmix`.
        **options: The fields of `BatchOptions`.

    Returns:
        The structure that was given.

    Example:
        >>> images, labels = gm.cutmix(np.zeros((8, 32, 32, 3), "uint8"), np.eye(8))
    """
    return apply_method(CutMixMethod(alpha), (images, labels, sample_weights), prob, seed, options)


@register_serializable
class CutMix(MethodLayer):
    """`cutmix` as a layer. It is called like `GridMix`.

    Args:
        alpha: As for `cutmix`.
        prob: As for `GridMix`.
        seed: As for `GridMix`.
        **options: As for `GridMix`.

    Example:
        >>> batch = gm.CutMix()({"images": np.zeros((8, 32, 32, 3)), "labels": np.eye(8)})
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        prob: MixingProbability = 1.0,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(CutMixMethod(alpha), prob, seed, **options)
