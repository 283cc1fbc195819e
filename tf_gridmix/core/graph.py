"""Traversing Sequential and Functional models."""

from collections.abc import Iterator
from typing import Any

import keras

from . import compat


def is_graph_model(layer: Any) -> bool:
    """Return whether `layer` is a Sequential or Functional model, which its layers describe in full."""
    model_class = getattr(layer, "original_class", type(layer))
    return isinstance(layer, keras.Model) and model_class.call in (
        keras.Sequential.call,
        compat.Functional.call,
    )


def has_own_constructor(model: keras.Model) -> bool:
    """Return whether the class of a graph model builds its layers itself, as keras-hub's do."""
    return type(model).__init__ not in (keras.Sequential.__init__, compat.Functional.__init__)


def walk_layers(model: Any) -> Iterator[keras.Layer]:
    """Yield every layer except the inputs, each nested model before its own layers."""
    for layer in model.layers:
        if not isinstance(layer, keras.layers.InputLayer):
            yield layer
            if is_graph_model(layer):
                yield from walk_layers(layer)
