"""A classifier's metrics, and each test image's contribution to them.

Labels and predictions are `(N,)` class ids, or `(N, K)` arrays of 0 and 1 for multi-label data.
"""

import base64
import io
import zlib

import numpy as np
from scipy import sparse, special

CALIBRATION_BINS = 15
METRIC_TITLES = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy", "macro_f1": "macro F1"}


def to_probabilities(outputs: np.ndarray, is_logits: bool, is_multi_label: bool) -> np.ndarray:
    """Return `(N, K)` probabilities. A single output of a binary classifier is that of class 1."""
    outputs, is_binary = outputs.astype("float64"), outputs.shape[1] == 1 and not is_multi_label
    if is_logits:
        outputs = special.expit(outputs) if is_multi_label or is_binary else special.softmax(outputs, 1)
    return np.hstack([1 - outputs, outputs]) if is_binary else outputs


def to_predictions(probabilities: np.ndarray, is_multi_label: bool) -> np.ndarray:
    return (probabilities > 0.5).astype("uint8") if is_multi_label else probabilities.argmax(1)


def compute_metrics(probabilities: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Return those of `METRIC_TITLES`, the cross-entropy and the expected calibration error.

    For multi-label data, accuracy needs every label of an image right. Balanced accuracy, the loss and
    the calibration error treat each label as a binary problem, and average over them.
    """
    predictions = to_predictions(probabilities, labels.ndim == 2)
    if labels.ndim == 2:
        likelihood = np.where(labels, probabilities, 1 - probabilities).ravel()
        confidence = np.maximum(probabilities, 1 - probabilities).ravel()
    else:
        likelihood, confidence = probabilities[np.arange(len(labels)), labels], probabilities.max(1)
    bins = np.minimum(confidence * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    gaps = np.bincount(bins, (predictions == labels).ravel() - confidence)
    actual, predicted = _to_indicators(labels, predictions)
    return {
        "accuracy": float(compute_contributions("accuracy", predictions, labels).mean()),
        "balanced_accuracy": float(compute_contributions("balanced_accuracy", predictions, labels).mean()),
        "macro_f1": float(_compute_class_f1(actual, predicted).mean()),
        "loss": float(-np.log(likelihood.clip(1e-12)).mean()),
        "calibration_error": float(np.abs(gaps).sum() / len(confidence)),
    }


def compute_contributions(metric: str, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return one value per image, whose mean varies between test sets as `metric` does.

    The values are not centred within a class, which would hide the variance of a class with one image.
    """
    if metric == "accuracy":
        return (predictions == labels).reshape(len(labels), -1).all(1).astype(float)
    if metric == "balanced_accuracy" and labels.ndim == 2:
        labels, predictions = np.hstack([labels, 1 - labels]), np.hstack([predictions, 1 - predictions])
    actual, predicted = _to_indicators(labels, predictions)
    hits, scale = actual.multiply(predicted), len(labels) / actual.shape[1]
    if metric == "balanced_accuracy":
        return scale * (hits @ (1 / actual.sum(0)))
    # The change in each class's 2 * hits / (actual + predicted) when one image is removed.
    weights = 1 / np.maximum(actual.sum(0) + predicted.sum(0) - 1, 1)
    return scale * (hits @ (2 * weights) - predicted @ (_compute_class_f1(actual, predicted) * weights))


def _to_indicators(labels: np.ndarray, predictions: np.ndarray) -> tuple[sparse.csc_array, sparse.csc_array]:
    """Return both as sparse 0/1 matrices, with a column for each class that occurs in `labels`."""
    shape = (len(labels), int(max(labels.max(), predictions.max())) + 1)
    actual, predicted = (
        sparse.csc_array(values, dtype=float)
        if values.ndim == 2
        else sparse.csc_array((np.ones(len(values)), (np.arange(len(values)), values)), shape)
        for values in (labels, predictions)
    )
    present = np.flatnonzero(actual.sum(0))
    return actual[:, present], predicted[:, present]


def _compute_class_f1(actual: sparse.csc_array, predicted: sparse.csc_array) -> np.ndarray:
    return 2 * actual.multiply(predicted).sum(0) / (actual.sum(0) + predicted.sum(0))


def encode_array(values: np.ndarray) -> str:
    """Return non-negative integers as the Base64 text of a zlib-compressed `.npy` file."""
    buffer = io.BytesIO()
    np.save(buffer, values.astype(np.min_scalar_type(int(values.max()))))
    return base64.b64encode(zlib.compress(buffer.getvalue(), 9)).decode()


def decode_array(text: str) -> np.ndarray:
    return np.load(io.BytesIO(zlib.decompress(base64.b64decode(text)))).astype(int)
