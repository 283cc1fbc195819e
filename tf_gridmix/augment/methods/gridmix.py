"""GridMix: two images along a checkerboard or a mesh (Kmat67916008, Qiita, 2020)."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from ...core.compat import disable_autograph
from ...core.ops import Ops, Size, Tensor
from ...core.random_layer import register_serializable
from ...core.random_numbers import hash_text
from ...utils.validation import validate_number, validate_positive, validate_range
from ..function import apply_method
from ..layers import MethodLayer, MixingProbability
from ..masks import RowIndexedMask, build_mask, build_product_mask
from .base import Method, compute_side, get_positions, sample_symmetric_beta, scale_to_range


@dataclasses.dataclass(unsafe_hash=True)
class GridMixMethod(Method):
    cells: tuple[float, float]
    mesh_prob: float | None
    stripe_alpha: float | None = None
    mixes_labels = True
    stream = hash_text("Grid")

    def __post_init__(self) -> None:
        self.cells = validate_range("cells", self.cells)
        if self.stripe_alpha is None:
            mesh_prob = 0.3 if self.mesh_prob is None else self.mesh_prob
            self.mesh_prob = validate_number("mesh_prob", mesh_prob, 0, 1)
        elif self.mesh_prob is None:
            self.stripe_alpha = validate_positive("stripe_alpha", self.stripe_alpha)
        else:
            raise ValueError("With `stripe_alpha` every mask is a mesh, so leave `mesh_prob` out.")

    def count_draws(self, spatial_rank: int) -> int:
        return 2 * spatial_rank + 2

    def draw(self, xp: Ops, noise: Tensor, active: Tensor, sizes: Sequence[Size]) -> RowIndexedMask:
        axes = []  # Each axis's pixel positions, stripe interval and uniform offset.
        for axis, size in enumerate(sizes):
            interval = _floor_divide(
                xp, xp.cast(size, "float32"), scale_to_range(self.cells, noise[2 * axis])
            )
            axes.append((get_positions(xp, size), xp.maximum(interval, 1.0), noise[2 * axis + 1]))
        if self.stripe_alpha is not None:
            fraction = sample_symmetric_beta(xp, self.stripe_alpha, noise[-2], noise[-1])
            width = compute_side(xp, xp.minimum(fraction, 1 - fraction), len(sizes))
            return build_product_mask(xp, [_compute_phase(xp, *axis) < width for axis in axes], active)

        *leading_parities, last_parity = (_compute_parity(xp, *axis) for axis in axes)
        is_set_filled = [active & (noise[index] >= self.mesh_prob) for index in (-2, -1)]

        def get_line(*parities: bool) -> Tensor:
            # The partner's cells have an even sum of parities, in two sets by the first axis's parity.
            cells = last_parity if sum(parities) % 2 else ~last_parity
            return cells & is_set_filled[parities[0] if parities else 0]

        return build_mask(xp, leading_parities, get_line)


def _floor_divide(xp: Ops, a: Tensor, b: Tensor) -> Tensor:
    """Return `floor(a / b)`. XLA may multiply by a reciprocal, which can round to just below an integer."""
    quotient = xp.floor(a / b)
    return quotient + xp.cast((quotient + 1) * b <= a, "float32")


def _compute_parity(xp: Ops, positions: Tensor, interval: Tensor, offset: Tensor) -> Tensor:
    stripe_index = _floor_divide(xp, positions + xp.floor(2 * interval * offset), interval)
    return (xp.cast(stripe_index, "int32") & 1) > 0


def _compute_phase(xp: Ops, positions: Tensor, interval: Tensor, offset: Tensor) -> Tensor:
    """Return the position of each pixel's centre within its pair of stripes, from 0 to 1."""
    periods = (positions + 0.5) / (2 * interval) + offset
    return periods - xp.floor(periods)


@disable_autograph
def gridmix(
    images: Tensor,
    labels: Tensor = None,
    sample_weights: Tensor = None,
    *,
    cells: float | tuple[float, float] = (2, 4),
    mesh_prob: float | None = None,
    stripe_alpha: float | None = None,
    prob: float = 1.0,
    seed: Any = None,
    **options: Any,
) -> Any:
    """Mix each image with another of its batch along a random checkerboard or mesh.

    The label becomes `lam * own + (1 - lam) * partner`, where `lam` is the fraction of its own pixels
    that an image kept. The method is Kmat67916008's (Qiita, 2020).

    Args:
        images: A batch of any dtype, such as `(B, H, W, C)`; several aligned inputs in a tuple or a dict;
            or a dict with the images and their targets.
        labels: `(B, K)` rows, `(B,)` or `(B, 1)` values, segmentation masks, or a dict of boxes.
        sample_weights: `(B,)`, or one per pixel beside segmentation masks.
        cells: The range of the number of cells along each side.
        mesh_prob: The probability that each of the partner's two sets of cells is left unmixed.
            Defaults to 0.3.
        stripe_alpha: Makes the stripes uneven, which the published method does not. The partner fills one
            set of cells, whose fraction of the grid is the smaller of `l` and `1 - l`, with `l` drawn from
            Beta(stripe_alpha, stripe_alpha). It replaces `mesh_prob`.
        prob: The probability that a sample is changed: a number or a scalar tensor.
        seed: An integer makes the sequence of draws in `tf.data` or a `tf.function` repeatable, and
            an eager call always the same. A shape-`[2]` tensor makes the call stateless.
        **options: The fields of `BatchOptions`, such as `num_classes`, `data_format` and `spatial_rank`.

    Returns:
        The structure that was given. Images and pasted masks keep their dtype; labels are float32.

    Example:
        >>> images, labels = gm.gridmix(np.zeros((8, 32, 32, 3), "uint8"), np.arange(8), num_classes=10)
        >>> tuple(labels.shape)
        (8, 10)
    """
    method = GridMixMethod(validate_range("cells", cells), mesh_prob, stripe_alpha)
    return apply_method(method, (images, labels, sample_weights), prob, seed, options)


@register_serializable
class GridMix(MethodLayer):
    """`gridmix` as a layer, for `Dataset.map`, `keras.layers.Pipeline` and `MixedModel`.

    It takes `(images, labels[, sample_weights])` or a dict, and returns the same structure. With
    `training=False` it is the identity.

    Args:
        cells: As for `gridmix`.
        mesh_prob: As for `gridmix`.
        stripe_alpha: As for `gridmix`.
        prob: The probability that a sample is changed, or a Keras schedule of the number of batches.
            In `MixedModel`, `"auto"` starts at 0 and rises while a classifier fits its unmixed samples.
        seed: Makes the sequence of masks repeatable.
        **options: The fields of `BatchOptions`, and the arguments of `keras.Layer`.

    Example:
        >>> images, labels = gm.GridMix(num_classes=10)(np.zeros((8, 32, 32, 3)), np.arange(8))
        >>> tuple(labels.shape)
        (8, 10)
    """

    def __init__(
        self,
        cells: float | tuple[float, float] = (2, 4),
        mesh_prob: float | None = None,
        *,
        stripe_alpha: float | None = None,
        prob: MixingProbability = 1.0,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        method = GridMixMethod(validate_range("cells", cells), mesh_prob, stripe_alpha)
        super().__init__(method, prob, seed, **options)
