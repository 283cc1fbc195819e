"""Applying a recipe's settings to an optimizer and a loss, which may come from a compiled model."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import losses, ops

from ..core.compat import get_compile_arguments
from ..core.models import copy_optimizer
from . import compat
from .schedules import COMPILED_SCHEDULE, WarmupSchedule, create_learning_rate_schedule

MAX_SCHEDULE_SAMPLES = 256


def get_recipe_arguments(model: keras.Model) -> dict[str, Any]:
    """Return the arguments of `model.compile` that belong to its recipe, and not to the device."""
    arguments = get_compile_arguments(model)
    names = ("optimizer", "loss", "loss_weights", "metrics", "weighted_metrics", "run_eagerly")
    return {name: arguments[name] for name in names}


def create_optimizer(settings: dict[str, Any], step_count: int, network: keras.Model) -> keras.Optimizer:
    """Return Adam, or AdamW if `settings` has weight decay. Biases and normalisation scales do not decay."""
    schedule = create_learning_rate_schedule(
        settings["schedule"], settings["learning_rate"], step_count, _count_warmup_steps(settings, step_count)
    )
    if not settings.get("weight_decay"):
        return keras.optimizers.Adam(schedule)
    optimizer = keras.optimizers.AdamW(schedule, settings["weight_decay"])
    optimizer.exclude_from_weight_decay([weight for weight in network.weights if len(weight.shape) < 2])
    return optimizer


def get_inner_optimizer(model: keras.Model) -> keras.Optimizer:
    """Return the optimizer of a compiled `model`, without the loss scaling that `compile` may add."""
    return getattr(model.optimizer, "inner_optimizer", model.optimizer)


def override_optimizer(
    compiled: keras.Model, settings: dict[str, Any], step_count: int, weights: Sequence[keras.Variable]
) -> keras.Optimizer:
    """Return the optimizer of `compiled`, with only the parts that `settings` names changed.

    `weights` are the trainable weights of `compiled`, or those of its copy.
    """
    optimizer = copy_optimizer(compiled, weights)  # A loaded one would continue from its stored state.
    if "weight_decay" in settings:
        optimizer.weight_decay = settings["weight_decay"]
    warmup_steps = _count_warmup_steps(settings, step_count)
    if settings["schedule"] == COMPILED_SCHEDULE and "learning_rate" not in settings and not warmup_steps:
        return optimizer
    compiled_peak = sample_learning_rates(optimizer, step_count).max()
    peak = float(settings.get("learning_rate", compiled_peak))
    if settings["schedule"] != COMPILED_SCHEDULE:
        schedule = create_learning_rate_schedule(settings["schedule"], peak, step_count, warmup_steps)
    elif compiled_schedule := compat.get_learning_rate_schedule(optimizer):
        schedule = WarmupSchedule(compiled_schedule, warmup_steps, peak / float(compiled_peak))
    else:
        schedule = WarmupSchedule(keras.optimizers.schedules.PolynomialDecay(peak, 1, peak), warmup_steps)
    optimizer.learning_rate = schedule
    return optimizer


def sample_learning_rates(optimizer: keras.Optimizer, step_count: int) -> np.ndarray:
    """Return the learning rate at evenly spaced steps of a run, or its one value if it is constant."""
    if not (schedule := compat.get_learning_rate_schedule(optimizer)):
        return np.array([float(ops.convert_to_numpy(optimizer.learning_rate))])
    steps = np.linspace(0, step_count - 1, min(step_count, MAX_SCHEDULE_SAMPLES)).astype("int32")
    return np.array([float(schedule(ops.convert_to_tensor(step))) for step in steps])


def _count_warmup_steps(settings: dict[str, Any], step_count: int) -> int:
    return round(settings.get("learning_rate_warmup", 0) * step_count)


@keras.saving.register_keras_serializable(package="tf_gridmix")
class SmoothedSparseCrossentropy(losses.CategoricalCrossentropy):
    """Cross-entropy with `label_smoothing` on class ids, which Keras's sparse loss lacks."""

    def call(self, y_true: Any, y_pred: Any) -> Any:
        class_ids = ops.cast(ops.reshape(y_true, (-1,)), "int32")
        return super().call(ops.one_hot(class_ids, y_pred.shape[-1]), y_pred)


def set_label_smoothing(loss: Any, label_smoothing: float) -> keras.Loss:
    """Return a copy of `loss`, which is anything that `compile` takes, with this `label_smoothing`."""
    resolved = losses.get(loss) if isinstance(loss, str) else loss
    for function, loss_type in [
        (losses.sparse_categorical_crossentropy, losses.SparseCategoricalCrossentropy),
        (losses.categorical_crossentropy, losses.CategoricalCrossentropy),
        (losses.binary_crossentropy, losses.BinaryCrossentropy),
    ]:
        resolved = loss_type() if resolved is function else resolved
    config = resolved.get_config() if isinstance(resolved, keras.Loss) else {}
    if type(resolved) is losses.SparseCategoricalCrossentropy and config["ignore_class"] is None:
        return SmoothedSparseCrossentropy(
            config["from_logits"], label_smoothing, reduction=config["reduction"]
        )
    if "label_smoothing" not in config:
        raise ValueError(
            "`label_smoothing` requires a Keras cross-entropy loss, or a loss class with that argument. "
            f"Received: loss={loss!r}"
        )
    return type(resolved).from_config({**config, "label_smoothing": label_smoothing})
