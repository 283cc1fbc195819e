"""Every use of Keras's internals in training. `tests/training/test_compat.py` fails if they change."""

from collections.abc import Callable
from typing import Any

import keras


def remove_compile_state(model: keras.Model) -> None:
    """Make `model.save` omit the optimizer, the loss and the metrics."""
    model.compiled, model.optimizer = False, None


def is_lower_better(metric: keras.Metric) -> bool:
    return getattr(metric, "_direction", None) == "down"


def map_training_batches(model: keras.Model, function: Callable[[Any], Any]) -> None:
    """Apply `function` to each batch inside the compiled step, replacing that of an earlier call.

    The batch is the last argument of `train_step` on every backend. Unlike a wrapper model, this keeps a
    custom `train_step` or `compute_loss`.
    """

    def train_step(*arguments: Any) -> Any:
        return type(model).train_step(model, *arguments[:-1], function(arguments[-1]))

    model.train_step = train_step


def get_learning_rate_schedule(optimizer: keras.Optimizer) -> Any | None:
    """Return the optimizer's schedule, if it has one. Its `learning_rate` is only the current value."""
    schedule = optimizer._learning_rate
    return schedule if isinstance(schedule, keras.optimizers.schedules.LearningRateSchedule) else None


def list_metrics(model: keras.Model) -> list[keras.Metric]:
    """Return the metrics of a model that has computed them once. `model.metrics` holds their container."""
    return [metric for item in model.metrics for metric in getattr(item, "metrics", [item])]
