"""Labels and their sample weights. `layout` is None for a label per sample, and else that of a label map."""

import numpy as np

from ...core.ops import Ops, Tensor, get_dtype
from ..masks import expand_to_rank
from ..options import BatchOptions
from ..plan import Augmenter, Plan
from .dense import DenseLayout, blend_arrays, paste_target


def _get_class_axis(labels: Tensor, layout: DenseLayout | None) -> int | None:
    if layout is not None:
        return layout.channel_axis
    return -1 if len(labels.shape) > 1 else None


def _is_single_valued(labels: Tensor, layout: DenseLayout | None) -> bool:
    axis = _get_class_axis(labels, layout)
    return axis is None or labels.shape[axis] == 1


def is_averaged(layout: DenseLayout | None, augmenter: Augmenter) -> bool:
    """Return whether a label combines two samples' values. A label map that is only pasted does not."""
    return layout is None or augmenter.blends


def find_valid_labels(xp: Ops, labels: Tensor, layout: DenseLayout | None, options: BatchOptions) -> Tensor:
    """Return which values may be averaged, or None if all may."""
    is_single_valued = _is_single_valued(labels, layout)
    if options.num_classes == 1 or not (is_single_valued or ("int" in get_dtype(labels) and layout is None)):
        return None
    values, limit = xp.cast(labels, "float32"), options.num_classes if is_single_valued else 2
    is_valid = (values >= 0) & (values < limit) & xp.equal(values, xp.floor(values))
    if is_single_valued and options.ignore_class is not None:
        return is_valid | xp.equal(values, float(options.ignore_class))
    return is_valid


def validate_labels(
    xp: Ops, labels: Tensor, weights: Tensor, layout: DenseLayout | None, augmenter: Augmenter
) -> None:
    """Raise unless `labels` can be mixed without a model's loss."""
    shape, options = tuple(labels.shape), augmenter.options
    if weights is not None and not _is_per_sample(weights) and not _is_per_pixel(weights, labels, layout):
        raise ValueError(
            "Expected one sample weight per image or, with segmentation masks, per pixel. "
            f"Received: weights of shape {tuple(weights.shape)} for labels of shape {shape}"
        )
    if not is_averaged(layout, augmenter):
        return
    if _is_single_valued(labels, layout):
        if options.num_classes is None:
            raise ValueError(
                f"Labels of shape {shape} may be class ids or plain values, so `num_classes` is needed: "
                "pass the number of classes for ids, or num_classes=1 for binary or regression values."
            )
        message = (
            f"With num_classes={options.num_classes}, class ids must be whole numbers from 0 to "
            f"{options.num_classes - 1}, but the batch holds another value. Correct the labels or "
            "`num_classes`, or name that value with `ignore_class`."
        )
    else:
        class_count = shape[_get_class_axis(labels, layout) or -1]
        if options.num_classes not in (None, 1) and class_count not in (None, options.num_classes):
            raise ValueError(
                f"Labels of shape {shape} do not have num_classes={options.num_classes} entries. "
                "Correct `num_classes`, or leave it out for one-hot labels."
            )
        message = (
            f"Integer labels of shape {shape} hold values other than 0 and 1, and class ids cannot be "
            "averaged. Use `MixedModel`, or cast the labels to float if they are quantities."
        )
    if (is_valid := find_valid_labels(xp, labels, layout, options)) is not None:
        xp.assert_all(is_valid, message)


def _is_per_sample(weights: Tensor) -> bool:
    return tuple(weights.shape[1:]) in ((), (1,))


def _is_per_pixel(weights: Tensor, labels: Tensor, layout: DenseLayout | None) -> bool:
    if layout is None:
        return False
    if layout.channel_axis is not None and len(weights.shape) == len(labels.shape):
        return weights.shape[layout.channel_axis] == 1
    return len(weights.shape) == len(labels.shape) - (layout.channel_axis is not None)


def _drop_class_axis(x: Tensor, axis: int | None) -> Tensor:
    return x if axis is None else x[:, 0] if axis == 1 else x[..., 0]


def _add_class_axis(x: Tensor, axis: int) -> Tensor:
    return x[:, None] if axis == 1 else x[..., None]


def apply_class_weight(
    xp: Ops, labels: Tensor, weights: Tensor, layout: DenseLayout | None, options: BatchOptions
) -> Tensor:
    """Return `weights` times the weight of each unmixed label's class: for a row, its largest entry."""
    axis, listed_count = _get_class_axis(labels, layout), len(options.class_weight)
    values = xp.cast(labels, "float32")
    ids = (
        _drop_class_axis(values, axis) if _is_single_valued(labels, layout) else xp.argmax(values, axis or -1)
    )
    ids = xp.cast(ids, "int32")
    table = xp.convert_to_tensor(np.array([*options.class_weight, 1.0], "float32"))
    factors = xp.take(table, xp.where((ids >= 0) & (ids < listed_count), ids, listed_count))
    if weights is None:
        return factors
    weights = xp.cast(weights, "float32")
    if _is_per_sample(weights):
        return factors * expand_to_rank(xp.reshape(weights, (-1,)), len(factors.shape))
    return factors * (
        weights if len(weights.shape) == len(factors.shape) else _drop_class_axis(weights, axis)
    )


def paste_weights(xp: Ops, weights: Tensor, labels: Tensor, layout: DenseLayout, plan: Plan) -> Tensor:
    """Return a weight per pixel of a label map: that of the sample which the pixel comes from."""
    weights = xp.cast(weights, "float32")
    if _is_per_sample(weights):
        shape = xp.get_shape(_drop_class_axis(labels, layout.channel_axis))
        weights = xp.broadcast_to(expand_to_rank(xp.reshape(weights, (-1,)), len(shape)), shape)
    return paste_target(
        xp, weights, layout if len(weights.shape) == len(labels.shape) else layout.without_channels(), plan
    )


def paste_labels(
    xp: Ops, labels: Tensor, weights: Tensor, layout: DenseLayout | None, plan: Plan
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the labels and weights after the paste, and the own fraction that remains to be averaged."""
    if layout is None:
        return labels, weights, plan.lam
    if plan.paste_mask is not None:
        weights = None if weights is None else paste_weights(xp, weights, labels, layout, plan)
        labels = paste_target(xp, labels, layout, plan)
    return labels, weights, plan.blend_weight


def encode_labels(
    xp: Ops, labels: Tensor, layout: DenseLayout | None, options: BatchOptions
) -> tuple[Tensor, int]:
    """Return float32 labels, with class ids made one-hot, and their class axis."""
    is_valid, axis = find_valid_labels(xp, labels, layout, options), _get_class_axis(labels, layout)
    values, class_axis = xp.cast(labels, "float32"), 1 if layout and options.channels_first else -1
    if is_valid is None:
        return values, class_axis
    if _is_single_valued(labels, layout):
        if axis is None:
            values, is_valid = _add_class_axis(values, class_axis), _add_class_axis(is_valid, class_axis)
        classes = np.arange(options.num_classes or 0, dtype="float32")
        classes = xp.convert_to_tensor(np.where(classes == options.ignore_class, np.float32("nan"), classes))
        classes = expand_to_rank(classes, len(values.shape) - 1) if class_axis == 1 else classes
        values = xp.cast(xp.equal(values, classes), "float32")
    # Compiled code cannot raise. NaN stops a run, whereas a row of zeros would train on unnoticed.
    return xp.where(is_valid, values, float("nan")), class_axis


def average_labels(
    xp: Ops, labels: Tensor, weights: Tensor, lam: Tensor, source: Tensor, class_axis: int = -1
) -> tuple[Tensor, Tensor]:
    """Return labels and weights for which `weight * CE` equals `lam * w1 * CE1 + (1 - lam) * w2 * CE2`."""
    labels, total = xp.cast(labels, "float32"), None
    if weights is not None:  # Cross-entropy is linear in the label, so the weights can move into it.
        weights = xp.cast(weights, "float32")
        total, lam = (
            blend_arrays(xp, weights, xp.take(weights, source), lam),
            expand_to_rank(lam, len(weights.shape)),
        )
        is_unweighted = xp.equal(total, 0.0)
        lam = xp.where(is_unweighted, lam, lam * weights / xp.where(is_unweighted, 1.0, total))
        if _is_per_sample(weights):
            lam = xp.reshape(lam, (-1,))
        elif len(lam.shape) < len(labels.shape):
            lam = _add_class_axis(lam, class_axis)
    return blend_arrays(xp, labels, xp.take(labels, source), lam), total


def mix_labels(
    xp: Ops, labels: Tensor, weights: Tensor, layout: DenseLayout | None, plan: Plan, options: BatchOptions
) -> tuple[Tensor, Tensor]:
    """Return the labels and the sample weights (or None) of the mixed batch."""
    labels, weights, lam = paste_labels(xp, labels, weights, layout, plan)
    if lam is None:
        return labels, weights
    labels, class_axis = encode_labels(xp, labels, layout, options)
    return average_labels(xp, labels, weights, lam, plan.source, class_axis)
