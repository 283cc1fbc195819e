"""Running a model's own overrides of the training methods on behalf of the `MixedModel` around it."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import keras

from ..core.models import create_view

# What a `MixedModel` has of its own. Everything else that an override reads is the inner model's.
WRAPPER_ATTRIBUTES = (
    *("optimizer", "loss", "losses", "metrics", "metrics_variables", "non_trainable_variables", "compiled"),
    *("stateless_call", "stateless_compute_loss", "compute_loss_and_updates", "get_metrics_result"),
    "reset_metrics",
)
DELEGATED_METHODS = (
    *("compile", "fit", "evaluate", "predict", "train_on_batch", "test_on_batch", "predict_on_batch"),
    *("test_step", "predict_step", "compute_loss", "compute_metrics"),
)


def has_override(model: keras.Layer, name: str) -> bool:
    return getattr(type(model), name, None) not in (None, getattr(keras.Model, name))


class _Redirect(keras.Model):
    """Precedes `keras.Model` in a view's method resolution order, and so receives its `super()` calls."""

    __slots__ = ("_resolve_attribute",)


def _create_redirecting_property(name: str) -> property:
    return property(lambda view: view._resolve_attribute(name))


for _name in (*WRAPPER_ATTRIBUTES, *DELEGATED_METHODS, "mixer"):
    setattr(_Redirect, _name, _create_redirecting_property(_name))


@functools.cache
def _get_view_class(model_class: type) -> type:
    bases = (model_class, _Redirect) if model_class is not keras.Model else (_Redirect,)
    return type(model_class.__name__, bases, {})


def create_redirected_view(
    wrapper: keras.Model, replacements: Mapping[str, Callable[..., Any]] | None = None
) -> keras.Model:
    """Return the inner model of `wrapper`, except that its base class's training state is the wrapper's.

    Args:
        replacements: What `super().<name>` resolves to, instead of `keras.Model`'s method on `wrapper`.
    """

    def resolve_attribute(name: str) -> Any:
        if replacements and name in replacements:
            return replacements[name]
        if name in DELEGATED_METHODS:
            return functools.partial(getattr(keras.Model, name), wrapper)
        return getattr(wrapper, name)

    view = create_view(wrapper.model, _get_view_class(wrapper.model.__class__))
    object.__setattr__(view, "_resolve_attribute", resolve_attribute)
    return view


def delegate_method(name: str) -> Callable[..., Any]:
    """Return a method that runs the inner model's override of `name`, or else `keras.Model`'s."""

    @functools.wraps(getattr(keras.Model, name))
    def call_method(wrapper: keras.Model, *args: Any, **kwargs: Any) -> Any:
        if has_override(wrapper.model, name):
            return getattr(create_redirected_view(wrapper), name)(*args, **kwargs)
        return getattr(keras.Model, name)(wrapper, *args, **kwargs)

    return call_method
