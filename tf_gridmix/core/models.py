"""Helpers for models that stand in for another model."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import keras

from . import compat


def create_view(instance: Any, view_class: type, attributes: dict[str, Any] | None = None) -> Any:
    """Return an object of `view_class` that shares the attributes of `instance`, or has `attributes`."""
    view: Any = object.__new__(view_class)
    object.__setattr__(view, "__dict__", vars(instance) if attributes is None else attributes)
    return view


def copy_optimizer(model: keras.Model, weights: Sequence[keras.Variable]) -> Any:
    """Return a new optimizer like `model`'s, for `weights`: its trainable weights or their copies."""
    original = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    optimizer = type(original).from_config(compat.get_optimizer_arguments(original))
    pairs = zip(model.trainable_weights, weights, strict=True)
    optimizer.exclude_from_weight_decay(
        [weight for source, weight in pairs if compat.is_excluded_from_weight_decay(original, source)]
    )
    return optimizer


def copy_compile_arguments(model: keras.Model, weights: Sequence[keras.Variable]) -> dict[str, Any]:
    """Return the arguments with which `model` was compiled, with a new optimizer for `weights`."""
    optimizer = None if model.optimizer is None else copy_optimizer(model, weights)
    if isinstance(scaler := model.optimizer, keras.optimizers.LossScaleOptimizer):
        optimizer = type(scaler)(optimizer, scaler.initial_scale, scaler.dynamic_growth_steps)
    return {**compat.get_compile_arguments(model), "optimizer": optimizer, "auto_scale_loss": False}


def keep_variables_on_error(model: keras.Model, train_function: Callable[..., Any]) -> Callable[..., Any]:
    """On JAX, `fit` empties the variables. Restore them if the first batch is refused while tracing."""

    def call_train_function(state: Any, *arguments: Any) -> Any:
        try:
            return train_function(state, *arguments)
        except ValueError:
            groups = (
                model.trainable_variables,
                model.non_trainable_variables,
                model.optimizer.variables,
                model.metrics_variables,
            )
            for variable, value in zip(chain(*groups), chain(*state), strict=True):
                variable.assign(value)
            raise

    return call_train_function
