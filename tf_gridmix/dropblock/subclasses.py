"""DropBlock in a model whose own constructor builds its graph, such as a keras-hub task or backbone.

The copy keeps the model's class, and so its preprocessing, loss and weights layout. Its graph is left as it
is: each selected layer passes its output through a DropBlock that it owns.
"""

import contextvars
import functools
from collections.abc import Iterable
from typing import Any

import keras

from ..core import compat
from ..core.graph import walk_layers
from ..core.models import create_view
from ..core.random_layer import register_serializable
from .layer import DropBlock

# The flag of the model's own call. Keras's can be overwritten by `training=False` on an earlier layer.
_TRAINING = contextvars.ContextVar[bool | None]("training", default=None)


@register_serializable
class ModelWithDropBlock:
    """Mixed into the model's class, so that its config also records the DropBlock layers."""

    original_class: type

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        token = _TRAINING.set(training)
        try:
            return super().call(inputs, training=training, mask=mask)  # type: ignore[misc]
        finally:
            _TRAINING.reset(token)

    def save_to_preset(self, *args: Any, **kwargs: Any) -> None:
        """Save a keras-hub preset of the original class, which has these weights and no DropBlock."""
        create_view(self, self.original_class).save_to_preset(*args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        model = keras.saving.serialize_keras_object(create_view(self, self.original_class))
        model.pop("compile_config", None)
        dropblocks = [
            [index, keras.saving.serialize_keras_object(dropblock)]
            for index, layer in enumerate(walk_layers(self))
            for dropblock in getattr(layer, "dropblocks", ())
        ]
        return {"model": model, "dropblocks": dropblocks}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> keras.Model:
        config = keras.saving.deserialize_keras_object(config, custom_objects)
        return attach_dropblocks(config["model"], config["dropblocks"])


@functools.cache
def _create_subclass(model_class: type) -> type:
    # Keras names a nested model's weights after its class, so the subclass has the same name.
    subclass = type(model_class.__name__, (ModelWithDropBlock, model_class), {"original_class": model_class})
    return keras.saving.register_keras_serializable("tf_gridmix", ModelWithDropBlock.__name__)(subclass)


def attach_dropblocks(model: keras.Model, dropblocks: Iterable[tuple[int, DropBlock]]) -> keras.Model:
    """Change `model` in place, so that each DropBlock follows the layer at that index of `walk_layers`."""
    layers = list(walk_layers(model))
    for index, dropblock in dropblocks:
        layer = layers[index]
        compat.set_tracked_attribute(layer, "dropblocks", [*getattr(layer, "dropblocks", ()), dropblock])
        layer.call = _chain_dropblock(layer.call, dropblock)
    if not isinstance(model, ModelWithDropBlock):
        object.__setattr__(model, "__class__", _create_subclass(model.__class__))
    return model


def _chain_dropblock(call: Any, dropblock: DropBlock) -> Any:
    @functools.wraps(call)
    def call_with_dropblock(*args: Any, **kwargs: Any) -> Any:
        training = _TRAINING.get()
        outputs = call(*args, **kwargs)
        return dropblock.call(
            outputs, bool(compat.get_inherited_training_flag() if training is None else training)
        )

    return call_with_dropblock
