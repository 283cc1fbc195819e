"""Scoring a network on the validation and test splits."""

import dataclasses
import math
from typing import Any

import keras
import numpy as np
from keras import ops

from ..data.dataset import Split
from .callbacks import DivergenceError
from .inspection import NetworkProfile, format_labels
from .metrics import METRIC_TITLES, compute_metrics, encode_array, to_predictions, to_probabilities

JACKKNIFE_GROUPS = 20


class Predictor(keras.Model):
    """Runs a network in batches of one size, so that it is compiled once."""

    def __init__(self, network: keras.Model, max_batch_size: int, xla: bool) -> None:
        super().__init__(dtype="float32")
        self.network, self.max_batch_size, self.jit_compile = network, max_batch_size, xla
        self.run_eagerly, self.built = network.run_eagerly, True

    def call(self, images: Any) -> Any:
        return ops.cast(self.network(ops.cast(images, "float32"), training=False), "float32")

    def predict_split(self, split: Split) -> np.ndarray:
        """Return the `(N, K)` outputs. Raises `DivergenceError`."""
        batch_count = math.ceil(len(split) / self.max_batch_size)
        padded_indices = np.resize(np.arange(len(split)), (batch_count, math.ceil(len(split) / batch_count)))
        outputs = np.concatenate([self.predict_on_batch(split.images(indices)) for indices in padded_indices])
        if not np.isfinite(outputs).all():
            raise DivergenceError("the predictions were not finite")
        return outputs[: len(split)]


@dataclasses.dataclass(frozen=True)
class Scorer:
    """Computes metrics from a network's outputs. `metric` is the one that ranks the results."""

    profile: NetworkProfile
    metric: str

    def compute_scores(self, outputs: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        """Return the built-in metrics, and the compiled ones with other names. Raises `DivergenceError`."""
        probabilities = to_probabilities(outputs, self.profile.is_logits, labels.ndim == 2)
        scores = self.compute_compiled_metrics(outputs, labels) | compute_metrics(probabilities, labels)
        if self.metric not in scores:
            raise DivergenceError(f"{self.metric} was not finite")
        return scores

    def compute_compiled_metrics(self, outputs: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        """Return those of a compiled model's metrics that are finite scalars."""
        if (network := self.profile.compiled_network) is None:
            return {}
        targets = format_labels(labels, self.profile.label_format, outputs.shape[1])
        with keras.device("cpu"):
            network.reset_metrics()
            results = network.compute_metrics(
                None, ops.convert_to_tensor(targets), ops.convert_to_tensor(outputs)
            )
        values = {name: ops.convert_to_numpy(value) for name, value in results.items() if name != "loss"}
        return {name: float(value) for name, value in values.items() if not value.ndim and np.isfinite(value)}

    def compute_test_results(self, outputs: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
        """Return a run's test metrics and per-image results, under the keys of `results.json`."""
        scores = self.compute_scores(outputs, labels)
        results: dict[str, Any] = {"calibration_error": scores.pop("calibration_error")}
        results |= {f"test_{name}": value for name, value in scores.items()}
        probabilities = to_probabilities(outputs, self.profile.is_logits, labels.ndim == 2)
        # XOR with the labels is 0 for a correct prediction, which compresses well.
        results["test_errors"] = encode_array(
            to_predictions(probabilities, labels.ndim == 2) ^ labels.astype(int)
        )
        if self.metric not in METRIC_TITLES:
            results["test_pseudovalues"] = self._compute_pseudovalues(outputs, labels, scores[self.metric])
        return results

    def _compute_pseudovalues(self, outputs: np.ndarray, labels: np.ndarray, score: float) -> list[float]:
        """Return the grouped jackknife's values, since a metric such as AUC has none for a single image."""
        count = min(JACKKNIFE_GROUPS, len(labels))
        masks = [np.arange(len(labels)) % count != group for group in range(count)]
        scores = [self.compute_compiled_metrics(outputs[x], labels[x]).get(self.metric, score) for x in masks]
        return [round(count * score - (count - 1) * partial_score, 6) for partial_score in scores]


class ValidationCallback(keras.callbacks.Callback):
    """Adds `val_` scores to the logs of every `interval`-th epoch, counted back from the last."""

    def __init__(self, predictor: Predictor, scorer: Scorer, split: Split, interval: int) -> None:
        super().__init__()
        self.predictor, self.scorer, self.split, self.interval = predictor, scorer, split, interval

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        remaining_epochs = self.params["epochs"] - 1 - epoch
        if remaining_epochs % self.interval:
            return
        if not remaining_epochs:  # Score the moving average that `fit` ends with, if there is one.
            self.model.optimizer.finalize_variable_values(self.model.trainable_weights)
        scores = self.scorer.compute_scores(self.predictor.predict_split(self.split), self.split.labels)
        logs.update({f"val_{name}": scores[name] for name in ("accuracy", "loss", self.scorer.metric)})
        if self.interval > 1:
            logs["val_epoch"] = epoch + 1
