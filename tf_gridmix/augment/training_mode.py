"""Whether a call of an augmentation layer without a `training` argument augments."""

import keras

from ..core import compat
from ..core.random_layer import RandomLayer


def infer_training(layer: keras.Layer, mixes_targets: bool) -> bool:
    """Decide from the call in progress alone, never from the layer's earlier calls.

    Args:
        layer: The layer that is called.
        mixes_targets: Whether it is a mixer that received more than images.
    """
    if (inherited := compat.get_inherited_training_flag()) is not None:
        return inherited
    outermost = compat.get_outermost_layer()
    if outermost is None or outermost is layer:
        return True
    if not mixes_targets and not compat.is_in_tf_data():
        return False
    if any(_has_learned_weights(inner) for inner in compat.list_all_layers(outermost)):
        raise ValueError(
            f"Layer {layer.name!r} is part of {outermost.name!r}, which has weights and may be either "
            "predicting or preprocessing. Call it with `training=True` to augment, or `training=False` not "
            "to."
        )
    return True


def _has_learned_weights(layer: keras.Layer) -> bool:
    """Return whether `layer` has weights, other than a schedule's step and a normalisation's statistics."""
    inner_layers = compat.list_all_layers(layer)[1:]
    own_weights = set(map(id, layer.weights)) - {
        id(weight) for inner in inner_layers for weight in inner.weights
    }
    return bool(own_weights) and not isinstance(layer, RandomLayer | keras.layers.Normalization)
