"""What the trainer needs to know about a user's network: its outputs, its labels and its identity."""

import dataclasses
import hashlib
import inspect
import json
import re
from contextlib import suppress
from typing import Any, Literal

import keras
import numpy as np
from keras import ops

from ..core.compat import is_excluded_from_weight_decay
from ..utils.hashing import hash_json
from .base_augmentation import call_with_seed
from .optimization import get_inner_optimizer, get_recipe_arguments, sample_learning_rates

type LabelFormat = Literal["unchanged", "one_hot", "binary"]


@dataclasses.dataclass(frozen=True)
class NetworkProfile:
    """The result of `inspect_network`. The defaults describe the built-in network.

    Attributes:
        is_logits: Whether the outputs are logits rather than probabilities.
        label_format: How the loss takes the data's labels.
        layout: The weight count and a hash of the layers' configs.
        fingerprint: A hash of the computation, the initial weights and the compile arguments.
        network: A float32 instance on the CPU, for checks and compiled metrics. It is never trained.
    """

    is_logits: bool = True
    label_format: LabelFormat = "unchanged"
    layout: str = "cnn"
    fingerprint: str | None = None
    network: keras.Model | None = None

    @property
    def compiled_network(self) -> keras.Model | None:
        return self.network if self.network is not None and self.network.compiled else None


def format_labels(labels: np.ndarray, label_format: LabelFormat, class_count: int) -> np.ndarray:
    if label_format == "one_hot":
        return (labels[:, None] == np.arange(class_count)).astype("uint8")
    return labels[:, None] if label_format == "binary" else labels


def inspect_preset(network: keras.Model) -> NetworkProfile:
    """Profile a preset's network, which its configs and weights define completely."""
    fingerprint = hash_json([_serialize_object(network), _hash_weights(network)])
    return NetworkProfile(layout=_describe_layout(network), fingerprint=fingerprint, network=network)


def inspect_network(
    network: keras.Model, images: np.ndarray, labels: np.ndarray, class_count: int, step_count: int
) -> NetworkProfile:
    """Profile a newly built `network` on a few training samples.

    Configs omit the code of subclasses, `Lambda` layers and losses, so the fingerprint also includes what
    they compute. The weights are perturbed first, since a zero-initialised layer would hide the others.
    """
    images, is_multi_label = images.astype("float32"), labels.ndim == 2
    output_shape = tuple(getattr(network(images), "shape", ()))
    is_binary = output_shape == (len(images), 1) and class_count == 2 and not is_multi_label
    if output_shape != (len(images), class_count) and not is_binary:
        raise ValueError(
            f"The model must return one array with a score for each of {class_count} classes. "
            f"Received shape {output_shape or None} for {len(images)} images."
        )
    layout, parts = _describe_layout(network), [_serialize_object(network), _hash_weights(network)]
    initial_weights, outputs = network.get_weights(), []
    initial_values = [weight.numpy() for weight in network.trainable_weights]
    for sign in (1, -1):
        rng = np.random.default_rng(0)
        for weight, value in zip(network.trainable_weights, initial_values, strict=True):
            weight.assign(value + sign * 0.05 * (value.std() or 1) * rng.standard_normal(value.shape))
        outputs.append(_to_numpy(network(images, training=False)))
    stacked = np.concatenate(outputs)
    is_normalized = is_multi_label or is_binary or np.allclose(stacked.sum(1), 1, atol=0.02)
    is_logits = not (is_normalized and stacked.min() >= 0 and stacked.max() <= 1)
    predictions = network(images, training=True)
    parts += [_summarize_values(stacked), _summarize_values(predictions)]
    label_format: LabelFormat = "binary" if is_binary else "unchanged"
    if network.compiled:
        if not is_binary and not is_multi_label:
            label_format = _infer_label_format(network, labels, predictions)
        targets = ops.convert_to_tensor(format_labels(labels, label_format, class_count))
        parts += _describe_compilation(
            network, (ops.convert_to_tensor(images), targets, predictions), step_count
        )
    network.set_weights(initial_weights)  # They may belong to a model of the caller's.
    return NetworkProfile(is_logits, label_format, layout, hash_json(parts), network)


def fingerprint_augmentation(layer: keras.Layer, images: np.ndarray) -> str:
    """Return a hash of what `layer` does to `images` in training mode. This builds it."""
    images = ops.convert_to_tensor(images.astype("float32"))
    output_shape = tuple(getattr(layer(images, training=True), "shape", ()))
    if output_shape != tuple(images.shape):
        raise ValueError(
            f"The `augment` layer must keep the images' shape {tuple(images.shape)}. Received {output_shape}"
        )
    outputs = [call_with_seed(layer, images, ops.convert_to_tensor(2 * seed, "int32")) for seed in range(4)]
    return hash_json([_serialize_object(layer), _summarize_values(ops.stack(outputs))])


def _infer_label_format(network: keras.Model, labels: np.ndarray, predictions: Any) -> LabelFormat:
    """Return the format that the compiled loss accepts. A custom loss declares none, so try each."""
    loss, class_count = get_recipe_arguments(network)["loss"], predictions.shape[1]
    if loss is None:
        return "unchanged"
    function = keras.losses.get(keras.tree.flatten(loss)[0])
    rows = np.zeros(class_count + 1, "int32")  # With `class_count` rows, ids would broadcast.
    errors = []
    label_format: LabelFormat
    for label_format in ("unchanged", "one_hot"):
        targets = format_labels(labels[rows], label_format, class_count).astype("float32")
        try:
            function(ops.convert_to_tensor(targets), ops.take(predictions, rows, axis=0))
        except Exception as error:  # Each backend has its own exception type for a shape mismatch.
            errors.append(error)
        else:
            return label_format
    raise ValueError(f"The compiled loss {loss!r} accepts neither class ids nor one-hot labels: {errors}")


def _describe_compilation(network: keras.Model, batch: tuple[Any, ...], step_count: int) -> list[Any]:
    arguments = {**get_recipe_arguments(network), "optimizer": get_inner_optimizer(network)}
    optimizer, metrics = arguments["optimizer"], network.compute_metrics(*batch)
    parts = [
        [_serialize_object(value) for value in keras.tree.flatten(arguments)],
        [is_excluded_from_weight_decay(optimizer, weight) for weight in network.trainable_weights],
        _summarize_values(sample_learning_rates(optimizer, step_count)),
        _summarize_values(network.compute_loss(*batch)),
        {name: _summarize_values(value) for name, value in metrics.items()},
    ]
    if type(network).train_step is not keras.Model.train_step:
        with suppress(OSError):  # Code from `exec` has no source.
            parts.append(inspect.getsource(type(network).train_step))
    return parts


def _to_numpy(values: Any) -> np.ndarray:
    return ops.convert_to_numpy(ops.cast(values, "float32"))


def _summarize_values(values: Any) -> str:
    """Return a weighted mean, to four digits so that it does not depend on the order of float sums."""
    magnitudes = np.abs(_to_numpy(values)).ravel().astype("float64")
    return f"{np.mean(magnitudes * np.random.default_rng(0).exponential(size=len(magnitudes))):.4g}"


def _hash_weights(network: keras.Model) -> str:
    digest = hashlib.sha256()
    for weight in network.weights:
        digest.update(weight.numpy().tobytes() + bytes([weight.trainable]))
    return digest.hexdigest()


def _serialize_config(config: Any) -> str:
    text = json.dumps(config, default=lambda value: type(value).__name__)
    # Object ids and the bytecode of Lambda layers change between processes.
    return re.sub(r'"shared_object_id": \d+|"code": "[^"]*"', "", text)


def _serialize_object(value: Any) -> str:
    """Return the type and config of `value`. A Functional model's has its graph, constants included."""
    config = value if isinstance(value, str | int | float) else None
    with suppress(AttributeError, NotImplementedError, TypeError):
        config = value.get_config()
    return type(value).__name__ + _serialize_config(config)


def _describe_layout(network: keras.Model) -> str:
    text = _serialize_config([layer.get_config() for layer in network.layers])
    return f"{network.count_params()} weights, layout {hash_json(text)}"
