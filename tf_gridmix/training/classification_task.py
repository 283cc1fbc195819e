"""Image classification as a task: the network, the loss and the batches that a config selects."""

import dataclasses
import functools
from typing import Any

import keras
import numpy as np

from ..core.compat import list_all_layers
from ..data.dataset import Data, Split
from ..utils.validation import validate_choice
from . import compat
from .base_augmentation import BaseAugmentation, RandAugment
from .batches import Batches
from .config import TrainingConfig, import_function
from .device import Device
from .evaluation import Scorer
from .inspection import (
    NetworkProfile,
    fingerprint_augmentation,
    format_labels,
    inspect_network,
    inspect_preset,
)
from .metrics import METRIC_TITLES
from .models import build_reference_cnn
from .optimization import get_recipe_arguments
from .presets import build_preset_network, convert_hub_task

PROBE_SIZE = 4
STATISTICS_SAMPLE_SIZE = 256


class ClassificationTask:
    """A classification set with its network. The constructor raises on an invalid model or metric.

    Attributes:
        metric: The name of the metric that ranks results. Higher is better.
        profile: What inspecting the network showed.
    """

    def __init__(self, data: Data, config: TrainingConfig) -> None:
        if keras.config.image_data_format() != "channels_last":
            raise ValueError(
                "Training reads (N, H, W, C) images: set Keras's image_data_format to channels_last."
            )
        self.data, self.config = data, config
        self.has_builtin_network = config.model is None
        self.batch_size = config.batch_size or (32 if config.preset else 128)
        self.metric = config.metric or ("macro_f1" if data.is_multi_label else "accuracy")
        # On the CPU and in float32, so that the fingerprints are the same on every machine.
        cpu = Device("cpu", "float32", False)
        self.profile = NetworkProfile()
        if not self.has_builtin_network:
            with keras.device("cpu"), cpu.open_build_scope(0):
                self.profile = self._inspect_network()
        with keras.device("cpu"), cpu.open_build_scope(0):
            self._augment_name = self._describe_augment_layer()
        self.scorer = Scorer(self.profile, self.metric)
        self._validate_metric()

    def build_network(self) -> keras.Model:
        shape, class_count = self.data.image_shape, len(self.data.classes)
        if self.has_builtin_network:
            return build_reference_cnn(shape, class_count, *self._channel_moments)
        if preset := self.config.preset:
            return build_preset_network(
                preset, shape, class_count, self.config.image_size, self._get_pixel_scale()
            )
        builder = import_function("model", self.config.model)
        if isinstance(builder, keras.Layer) or not callable(builder):
            raise ValueError(
                "`model` must be a preset or a function (image_shape, num_classes) -> keras.Model, so that "
                f"each run starts from new weights. Received a {type(builder).__name__}."
            )
        network = builder(shape, class_count)
        if not isinstance(network, keras.Model):
            raise ValueError(f"`model` must return a keras.Model. It returned a {type(network).__name__}.")
        if not all(layer.built for layer in list_all_layers(network)):
            network(np.zeros((1, *shape), "float32"))
        inspected = self.profile.network.trainable_weights if self.profile.network is not None else []
        if set(map(id, inspected)) & set(map(id, network.trainable_weights)):
            raise ValueError(
                "`model` returned the same trainable weights twice, so a run would continue from the "
                "previous one. Create or load every trainable layer inside the function."
            )
        return convert_hub_task(network, shape)

    def get_compile_options(self, network: keras.Model) -> dict[str, Any]:
        if network.compiled:
            return get_recipe_arguments(network)
        is_logits = self.profile.is_logits
        if self.data.is_multi_label or self.profile.label_format == "binary":
            accuracy = keras.metrics.BinaryAccuracy(threshold=1e-9 if is_logits else 0.5)
            return {"loss": keras.losses.BinaryCrossentropy(is_logits), "metrics": [accuracy]}
        return {"loss": keras.losses.SparseCategoricalCrossentropy(is_logits), "metrics": ["accuracy"]}

    def create_training_batches(self, seed: int, replica_count: int) -> Batches:
        return Batches(self._training_split, self.batch_size, seed, self.augmentation, replica_count)

    def compute_mean_pixel(self) -> float:
        mean = float(self._channel_moments[0].mean())
        return round(mean) if self.data.train.store.dtype == np.uint8 else mean

    def count_training_steps(self) -> int:
        """Return the length of a run of `config.epochs`."""
        return self.config.epochs * len(Batches(self.data.train, self.batch_size, 0))

    def get_settings(self) -> dict[str, Any]:
        """Return the resolved settings, apart from a recipe's, that comparable runs must share."""
        settings = {
            "data": self.data.fingerprint,
            "model": self.profile.layout,
            "batch_size": self.batch_size,
            "flip": self.config.flip,
            "crop": self.config.crop,
            "augment": self._augment_name,
            "metric": self.metric,
            "compiled": self.profile.compiled_network is not None,
        }
        return settings | (
            {"model_fingerprint": self.profile.fingerprint} if self.profile.fingerprint else {}
        )

    @functools.cached_property
    def augmentation(self) -> BaseAugmentation | None:
        """The flips, crops and `augment` layer, if the config has any."""
        config = self.config
        if not (config.flip or config.crop or config.augment):
            return None
        layer = self._create_augment_layer()
        if layer is not None:
            layer(keras.Input(self.data.image_shape))
        return BaseAugmentation(self.data.image_shape, config.flip, config.crop, layer)

    @functools.cached_property
    def _channel_moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self.data.compute_channel_moments()

    @functools.cached_property
    def _training_split(self) -> Split:
        labels = format_labels(self.data.train.labels, self.profile.label_format, len(self.data.classes))
        return dataclasses.replace(self.data.train, labels=labels)

    def _get_value_range(self) -> tuple[float, float]:
        if self.data.train.store.dtype == np.uint8:
            return 0, 255
        sample = self.data.train.images(slice(STATISTICS_SAMPLE_SIZE))
        return float(sample.min()), float(sample.max())

    def _get_pixel_scale(self) -> float:
        low, high = self._get_value_range()
        if low < 0 or high > 255:
            raise ValueError(
                "A preset normalises images itself, and requires pixels from 0 to 255 or from 0 to 1. "
                f"Received values from {low:g} to {high:g}."
            )
        return 255 if high <= 1 else 1

    def _inspect_network(self) -> NetworkProfile:
        network, train = self.build_network(), self.data.train
        if self.config.preset:
            return inspect_preset(network)
        return inspect_network(
            network,
            train.images(slice(PROBE_SIZE)),
            train.labels[:PROBE_SIZE],
            len(self.data.classes),
            self.count_training_steps(),
        )

    def _create_augment_layer(self) -> keras.Layer | None:
        if self.config.augment is None:
            return None
        if self.config.augment == "randaugment":
            return RandAugment(self._get_value_range(), self.data.image_shape[-1])
        function = import_function("augment", self.config.augment)
        layer = function() if callable(function) and not isinstance(function, keras.Layer) else None
        if not isinstance(layer, keras.Layer):
            raise ValueError(
                "`augment` must be randaugment or a function without arguments that returns a Keras layer. "
                f"Received: augment={self.config.augment!r}"
            )
        return layer

    def _describe_augment_layer(self) -> Any:
        if self.config.augment in (None, "randaugment"):
            return self.config.augment
        layer = self._create_augment_layer()
        fingerprint = fingerprint_augmentation(layer, self.data.train.images(slice(PROBE_SIZE)))
        return f"{type(layer).__name__} {fingerprint}"

    def _validate_metric(self) -> None:
        if self.metric in METRIC_TITLES:
            return
        names = list(METRIC_TITLES)
        if (network := self.profile.compiled_network) is not None:
            results = network.get_metrics_result()
            minimized = {
                metric.name for metric in compat.list_metrics(network) if compat.is_lower_better(metric)
            }
            if self.metric in minimized:
                raise ValueError(
                    f"`metric` must be one for which higher is better. Received: {self.metric!r}"
                )
            names += [
                name
                for name, value in results.items()
                if name not in {"loss", *minimized, *names} and not np.ndim(value)
            ]
        validate_choice("metric", self.metric, names)
