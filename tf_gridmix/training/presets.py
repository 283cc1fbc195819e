"""keras-hub image classifiers as plain Keras models that include their preprocessing."""

import functools
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from ..core.ops import Tensor
from .optimization import get_recipe_arguments


def _load_classifier(preset: str, **options: Any) -> keras.Model:
    try:
        import keras_hub
    except ImportError as error:
        raise ImportError(f'--model {preset} requires keras-hub: pip install ".[hub]"') from error
    try:
        return keras_hub.models.ImageClassifier.from_preset(preset, activation=None, **options)
    except Exception as error:  # Each hub's client has its own exception types.
        raise ValueError(
            f"Cannot load --model {preset} as a keras-hub image preset, and it is not of the form "
            f"MODULE:FUNCTION. {type(error).__name__}: {error}"
        ) from error


@functools.cache
def get_input_size(preset: str) -> tuple[tuple[int, int], bool]:
    """Return the height and width that `preset` was trained at, and whether it accepts other sizes."""
    classifier = _load_classifier(preset, num_classes=2, load_weights=False)
    converter, input_size = _get_converter(classifier), classifier.input.shape[1:3]
    if None not in input_size:
        return input_size, False
    if converter is None or converter.image_size is None:
        raise ValueError(f"The preset {preset} defines no image size. Load it in a MODULE:FUNCTION builder.")
    return tuple(converter.image_size), True


def build_preset_network(
    preset: str, image_shape: tuple[int, ...], class_count: int, image_size: int | None, pixel_scale: float
) -> keras.Model:
    """Return the pretrained backbone with a new head, from raw pixels to logits.

    `image_size` replaces the preset's size, if the backbone accepts others. `pixel_scale` maps the data's
    values to the preset's 0 to 255.
    """
    size, is_resizable = get_input_size(preset)
    size = (image_size, image_size) if image_size and is_resizable else size
    options = {"image_shape": (*size, 3)} if is_resizable else {}  # DropBlock needs static map sizes.
    classifier = _load_classifier(preset, num_classes=class_count, **options)
    if converter := _get_converter(classifier):
        converter.image_size = size
    return _attach_preprocessing(classifier, image_shape, pixel_scale)


def convert_hub_task(model: keras.Model, image_shape: tuple[int, ...]) -> keras.Model:
    """Return `model`, or an equivalent that includes the preprocessor if it is a keras-hub task.

    A task runs its preprocessor only in `fit` and `predict`, on the host, before flips and mixing.
    """
    if not hasattr(model, "preprocess_samples"):
        return model
    network = _attach_preprocessing(model, image_shape, 1.0)
    if model.compiled:
        network.compile(**get_recipe_arguments(model))
    return network


def accept_any_image_size(network: keras.Model) -> keras.Model:
    """Return `network` behind a layer that resizes images as `load_data` does."""
    height, width, channel_count = network.input.shape[1:]
    images = keras.Input((None, None, channel_count))
    resized = layers.Resizing(height, width, "bicubic", antialias=True, dtype="float32")(images)
    model = keras.Model(images, network(resized), name=network.name)
    if keras.config.backend() == "tensorflow":
        # On a GPU `predict` defaults to XLA, which lacks this resizing. Only `compile` is saved to say so.
        model.compile("sgd", jit_compile=False)
        model.optimizer.build(model.trainable_variables)
    return model


def _get_converter(classifier: keras.Model) -> Any:
    return getattr(classifier.preprocessor, "image_converter", None)


def _attach_preprocessing(task: keras.Model, image_shape: tuple[int, ...], pixel_scale: float) -> keras.Model:
    if image_shape[-1] not in (1, 3):
        raise ValueError(f"A pretrained model requires grey or RGB images. Received shape {image_shape}")
    x = images = keras.Input(image_shape)
    if pixel_scale != 1:
        x = layers.Rescaling(pixel_scale, dtype="float32")(x)
    if image_shape[-1] == 1:
        x = layers.Concatenate(dtype="float32")([x] * 3)
    if task.preprocessor is not None:
        x = _apply_preprocessor(task, x)
    logits = keras.Model(task.input, task.output, name="classifier")(x)
    return keras.Model(images, layers.Identity(dtype="float32")(logits), name=task.backbone.name)


def _apply_preprocessor(task: keras.Model, x: Tensor) -> Tensor:
    """Apply standard layers that equal the task's preprocessor, which cannot run in a compiled step."""
    steps = []
    if converter := _get_converter(task):
        if converter.image_size and tuple(converter.image_size) != x.shape[1:3]:
            names = ("interpolation", "antialias", "crop_to_aspect_ratio", "pad_to_aspect_ratio")
            options = {name: getattr(converter, name) for name in names}
            steps.append(layers.Resizing(*converter.image_size, **options, dtype="float32"))
            steps[-1].supports_jit = keras.config.backend() != "tensorflow"  # Its XLA lacks bicubic.
        scale, offset = converter.scale, converter.offset
        scale, offset = 1.0 if scale is None else scale, 0.0 if offset is None else offset
        steps.append(layers.Rescaling(np.array(scale).tolist(), np.array(offset).tolist(), dtype="float32"))
    sample = np.random.default_rng(0).uniform(0, 255, (1, *x.shape[1:])).astype("float32")
    expected, actual = ops.convert_to_numpy(ops.cast(task.preprocessor(sample), "float32")), sample
    for step in steps:
        x, actual = step(x), ops.convert_to_numpy(step(actual))
    # The preprocessor may compute in 16 bits.
    if actual.shape != expected.shape or np.abs(actual - expected).max() > 0.03 * np.abs(expected).max():
        raise ValueError(
            f"The preprocessor of {task.name!r} does more than resize and rescale. Build the task with "
            "`preprocessor=None`, and put its preprocessing into the model as Keras layers."
        )
    return x
