"""Drawing the random parameters of one call, separately from applying them."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

from ..core.ops import Ops, Size, Tensor
from ..core.random_numbers import generate_uniform, hash_text
from .masks import RowIndexedMask, count_masked_pixels
from .methods.base import Method
from .options import BatchOptions

_SELECTION_STREAM = hash_text("OneOf")


@dataclasses.dataclass(frozen=True)
class Augmenter:
    """The static description of a call: its options, and the methods of which at most one is active."""

    methods: tuple[Method, ...]
    options: BatchOptions

    @property
    def mixes_labels(self) -> bool:
        return any(method.mixes_labels for method in self.methods)

    @property
    def blends(self) -> bool:
        return any(method.blends for method in self.methods)

    @property
    def pastes(self) -> bool:
        return any(method.mixes_labels and not method.blends for method in self.methods)

    @property
    def fill_values(self) -> tuple[float, ...]:
        return tuple(method.fill for method in self.methods if not method.mixes_labels)


class Selection(NamedTuple):
    """One `OneOf`'s condition on a method: its uniform draw from `seed` lies in `[start, stop)`."""

    seed: Tensor
    start: float
    stop: float


class RandomInputs(NamedTuple):
    """What one method draws from in one call."""

    seed: Tensor
    prob: Tensor
    selections: tuple[Selection, ...] = ()


def _compute_probability(xp: Ops, inputs: RandomInputs) -> Tensor:
    """Return the method's probability, or 0 if a `OneOf` selects another layer."""
    prob = inputs.prob
    for seed, start, stop in inputs.selections:
        draw = generate_uniform(xp, seed, _SELECTION_STREAM, 1, 1)[0, 0]
        prob = prob * xp.cast((draw >= start) & (draw < stop), "float32")
    return prob


class Plan(NamedTuple):
    """What happens to each sample of a batch."""

    partner: Tensor  # (B,) int32: a permutation without a fixed point, unless B is 1
    source: Tensor  # (B,) int32: the partner of a mixed sample, and otherwise the sample itself
    lam: Tensor  # (B,) float32: the fraction that stays the sample's own
    blend_weight: Tensor | None  # (B,) float32: the sample's own weight in a blend
    paste_mask: RowIndexedMask | None  # The pixels that come from the partner
    erase_masks: tuple[RowIndexedMask, ...]  # One for each of `Augmenter.fill_values`


def draw_plan(
    xp: Ops,
    augmenter: Augmenter,
    random_inputs: Sequence[RandomInputs],
    batch_size: Size,
    sizes: Sequence[Size],
    is_valid_partner: Tensor = None,
) -> Plan:
    """Draw one plan for all methods, so that applying it takes a single pass over the pixels."""
    indices, other_count = xp.arange(batch_size), xp.cast(batch_size, "float32") - 1
    partner, blend_weight, paste_mask, erase_masks = None, None, None, []
    for method, inputs in zip(augmenter.methods, random_inputs, strict=True):
        seed, prob = inputs.seed, _compute_probability(xp, inputs)
        noise = generate_uniform(xp, seed, method.stream, method.count_draws(len(sizes)) + 2, batch_size)
        noise = xp.add_barrier(noise)[:, :, None]
        active = noise[-2] < prob
        if not method.mixes_labels:
            erase_masks.append(method.draw(xp, noise[:-2], active, sizes))
            continue
        # A rotation of the batch: no sample is its own partner, and each is the partner of one other.
        rotated = (indices + 1 + xp.cast(noise[-1, :1, 0] * other_count, "int32")) % batch_size
        partner = rotated if partner is None else xp.where(prob > 0, rotated, partner)
        active = active & (other_count > 0)
        if is_valid_partner is not None:
            active = active & xp.take(is_valid_partner, rotated)[:, None]
        drawn: Tensor = method.draw(xp, noise[:-2], active, sizes)
        if method.blends:
            blend_weight = drawn if blend_weight is None else blend_weight * drawn
        elif paste_mask is None:
            paste_mask = drawn
        else:
            paste_mask = RowIndexedMask(
                *(xp.where(prob > 0, *pair) for pair in zip(drawn, paste_mask, strict=True))
            )

    paste_mask, erase_masks = xp.add_barrier((paste_mask, erase_masks))
    lam = xp.ones_like(xp.cast(indices, "float32")) if blend_weight is None else blend_weight
    if paste_mask is not None:
        pasted_count, pixel_count = count_masked_pixels(xp, paste_mask), math.prod(sizes)
        kept = xp.cast(pixel_count - pasted_count, "float32") / xp.cast(pixel_count, "float32")
        lam = xp.where(pasted_count > 0, kept, lam)  # XLA's division may miss 1 by one bit.
    partner = indices if partner is None else partner
    source = xp.where(lam < 1, partner, indices)
    partner, source, lam, blend_weight = xp.add_barrier((partner, source, lam, blend_weight))
    return Plan(partner, source, lam, blend_weight, paste_mask, tuple(erase_masks))
