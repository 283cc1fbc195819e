"""The loss of a mixed sample: `lam * w1 * loss(y1) + (1 - lam) * w2 * loss(y2)`."""

import dataclasses
from typing import Any

import keras

from ..core import compat
from ..core.backend import get_ops
from ..core.ops import Ops, Tensor
from .masks import expand_to_rank
from .plan import Plan
from .targets.dense import DenseLayout
from .targets.labels import average_labels, paste_labels

PIPELINE_ROUTE = "mix in the input pipeline instead: `dataset.map(mixer)`, with the mixer's `num_classes`"


@dataclasses.dataclass(frozen=True, eq=False)
class MixedTarget:
    """One output's unmixed labels and the plan. Keras routes it to that output's loss like a tensor."""

    labels: Tensor
    layout: DenseLayout | None
    plan: Plan

    @property
    def shape(self) -> Any:
        return self.labels.shape

    def can_average(self, y_pred: Any) -> bool:
        """Return whether these labels are not class ids, since they have the shape of a prediction."""
        if self.layout is not None and self.plan.blend_weight is None:
            return True  # A pasted map needs no average.
        return any(_get_sample_shape(x) == _get_sample_shape(self.labels) for x in keras.tree.flatten(y_pred))

    def mix_labels(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return the labels and weights that the mixer gives in an input pipeline."""
        xp = get_ops(self.labels)
        labels, weights, lam = paste_labels(xp, self.labels, weights, self.layout, self.plan)
        if lam is None:
            return labels, weights
        class_axis = self.layout.channel_axis if self.layout else None
        return average_labels(xp, labels, weights, lam, self.plan.source, class_axis or -1)

    def select_dominant(self, weights: Tensor = None) -> tuple[Tensor, Tensor]:
        """Return the labels and weights of the sample with the larger fraction."""
        xp = get_ops(self.labels)
        labels, weights, lam = paste_labels(xp, self.labels, weights, self.layout, self.plan)
        if lam is None:
            return labels, weights
        indices = xp.where(lam >= 0.5, xp.arange(xp.get_shape(lam)[0]), self.plan.partner)
        return xp.take(labels, indices), None if weights is None else xp.take(weights, indices)


def _get_sample_shape(x: Tensor) -> tuple[int | None, ...]:
    return tuple(size for size in x.shape[1:] if size != 1)


def call_loss(loss: keras.Loss, y_true: Any, y_pred: Any, weights: Tensor) -> Tensor:
    """Call one output's compiled `loss`. `y_pred` is passed on untouched, so it keeps its logits and mask."""
    targets = [leaf for leaf in keras.tree.flatten(y_true) if isinstance(leaf, MixedTarget)]
    if not targets:
        return loss(y_true, y_pred, weights)
    xp, plan = get_ops(targets[0].labels), targets[0].plan
    weights = None if weights is None else xp.cast(weights, "float32")
    pasted = [paste_labels(xp, target.labels, weights, target.layout, plan) for target in targets]
    own = keras.tree.pack_sequence_as(y_true, [labels for labels, _, _ in pasted])
    _, own_weights, lam = pasted[0]
    if len({id(lam) for _, _, lam in pasted}) > 1:
        raise ValueError(
            f"The loss {loss.name!r} takes both label maps and labels per sample, which are mixed "
            f"differently. Give each its own loss, or {PIPELINE_ROUTE}."
        )
    if lam is None:
        return loss(own, y_pred, own_weights)

    value_shape = _probe_value_shape(loss, own, y_pred)
    if value_shape is None:
        if not all(target.can_average(y_pred) for target in targets):
            raise ValueError(
                f"The loss {loss.name!r} returns no value per sample, so it needs mixed labels, but class "
                f"ids of shape {tuple(targets[0].shape)} cannot be averaged. Pass one-hot labels, or "
                f"{PIPELINE_ROUTE}."
            )
        labels, mixed_weights = zip(*(target.mix_labels(weights) for target in targets), strict=True)
        return loss(keras.tree.pack_sequence_as(y_true, labels), y_pred, mixed_weights[0])

    # The partners are a permutation, so both terms have the same number of labels that the loss ignores.
    other = keras.tree.map_structure(lambda labels: xp.take(labels, plan.partner), own)
    rank, terms = len(value_shape), []
    other_weights = None if own_weights is None else xp.take(own_weights, plan.partner)
    for labels, fraction, given in ((own, lam, own_weights), (other, 1 - lam, other_weights)):
        term_weights = expand_to_rank(fraction, rank)
        if given is not None:
            term_weights = term_weights * expand_to_rank(
                given[..., 0] if len(given.shape) > rank else given, rank
            )
        terms.append((labels, term_weights))
    values = [loss(labels, y_pred, term_weights) for labels, term_weights in terms]
    if loss.reduction != "mean_with_sample_weight":
        return values[0] + values[1]
    totals = [
        _sum_weights(xp, loss, labels, y_pred, term_weights, weights is None)
        for labels, term_weights in terms
    ]
    return keras.ops.divide_no_nan(values[0] * totals[0] + values[1] * totals[1], totals[0] + totals[1])


def _compute_values(loss: keras.Loss, y_true: Any, y_pred: Any) -> Tensor:
    arguments = keras.tree.map_structure(lambda x: keras.ops.cast(x, loss.dtype), (y_true, y_pred))
    return keras.ops.convert_to_tensor(loss.call(*arguments))


def _probe_value_shape(loss: keras.Loss, y_true: Any, y_pred: Any) -> tuple[int | None, ...] | None:
    """Return the shape of the unreduced loss of one sample, or None unless the loss is per sample."""
    first_sample = keras.tree.map_structure(lambda x: keras.ops.stop_gradient(x[:1]), (y_true, y_pred))
    try:
        shape = tuple(_compute_values(loss, *first_sample).shape)
    except NotImplementedError:  # The loss overrides `__call__`.
        return None
    return shape if shape[:1] in ((1,), (None,)) else None


def _sum_weights(
    xp: Ops, loss: keras.Loss, y_true: Any, y_pred: Any, weights: Tensor, is_unweighted: bool
) -> Tensor:
    """Return the divisor of the reduction `mean_with_sample_weight`."""
    for mask in map(compat.get_loss_mask, (_compute_values(loss, y_true, y_pred), y_pred)):
        if mask is not None:
            weights = weights * xp.cast(mask, "float32")
    return xp.sum(weights)
