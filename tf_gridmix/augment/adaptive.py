"""The controller behind `prob="auto"`: mix more only while the model fits its unmixed samples."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import losses, ops

from ..core import compat
from ..core.ops import Tensor
from .losses import MixedTarget

TARGET_ACCURACY = 0.75
GAIN = 0.05
MAX_PROBABILITY = 0.9  # The other samples stay unmixed, so that their accuracy can be measured.
_REGRESSION_LOSSES = (
    *(losses.mean_squared_error, losses.mean_absolute_error, losses.mean_absolute_percentage_error),
    *(losses.mean_squared_logarithmic_error, losses.huber, losses.cosine_similarity, losses.poisson),
    losses.LogCosh().fn,
)


def update_probabilities(
    probabilities: Sequence[keras.Variable],
    targets: Sequence[MixedTarget],
    y_pred: Any,
    sample_weight: Any,
    compiled_loss: Any,
) -> None:
    """Add `GAIN * (accuracy - TARGET_ACCURACY)` to each of `probabilities`, if a sample is unmixed."""
    outputs = keras.tree.flatten(y_pred)
    if len(targets) != 1 or len(outputs) != 1:
        raise _create_error(f"it has {len(outputs)} outputs and {len(targets)} label arrays")
    (target,), loss = targets, next(map(losses.get, keras.tree.flatten(compiled_loss)), None)
    weights = ops.cast(target.plan.lam == 1, "float32")
    is_correct = _compute_correctness(target.labels, outputs[0], loss)
    if (given := next(iter(keras.tree.flatten(sample_weight)), None)) is not None:
        weights = weights * ops.reshape(ops.cast(given, "float32"), (-1,))
    if (ignore_class := compat.get_loss_options(loss).get("ignore_class")) is not None:
        weights = weights * ops.cast(ops.reshape(target.labels, (-1,)) != ignore_class, "float32")
    surplus = ops.sum(weights * (ops.cast(is_correct, "float32") - TARGET_ACCURACY))
    change = GAIN * ops.divide_no_nan(surplus, ops.sum(weights))
    for probability in probabilities:
        probability.assign(ops.clip(probability + change, 0.0, MAX_PROBABILITY))


def _compute_correctness(labels: Tensor, predictions: Tensor, loss: Any) -> Tensor:
    """Return whether each sample's top class is one of its labels."""
    if len(predictions.shape) > 2 or len(labels.shape) > 2:
        raise _create_error(f"its output has shape {tuple(predictions.shape)}")
    if getattr(loss, "fn", loss) in _REGRESSION_LOSSES:
        raise _create_error(f"its loss is {getattr(loss, 'fn', loss).__name__}")
    labels, predictions = (
        ops.cast(x if len(x.shape) == 2 else x[:, None], "float32") for x in (labels, predictions)
    )
    if predictions.shape[1] == 1:
        threshold = 0.0 if getattr(loss, "from_logits", False) else 0.5
        return (predictions[:, 0] > threshold) == (labels[:, 0] > 0.5)
    top_classes = ops.argmax(predictions, 1)
    if labels.shape[1] == 1:
        return ops.cast(top_classes, "float32") == labels[:, 0]
    return ops.take_along_axis(labels, top_classes[:, None], 1)[:, 0] == ops.max(labels, 1)


def _create_error(reason: str) -> ValueError:
    return ValueError(
        f'prob="auto" follows the accuracy of a classifier with one output of shape (B, K), but {reason}. '
        "Pass a number or a schedule as `prob`."
    )
