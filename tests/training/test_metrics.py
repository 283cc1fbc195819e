import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from tf_gridmix.training.metrics import compute_metrics, decode_array, encode_array, to_probabilities


def test_loss_and_calibration_error_of_a_worked_example():
    actual = compute_metrics(np.array([[0.9, 0.1], [0.9, 0.1], [0.3, 0.7]]), np.array([0, 1, 1]))
    expected = {"accuracy": 2 / 3, "loss": -np.log(0.063) / 3, "calibration_error": (0.8 + 0.3) / 3}
    assert {name: actual[name] for name in expected} == pytest.approx(expected)


@given(st.integers(0, 1000), st.integers(1, 40), st.integers(2, 9))
def test_single_label_metrics_equal_scikit_learn(seed, count, class_count):
    rng = np.random.default_rng(seed)
    labels, probabilities = rng.integers(0, class_count, count), rng.dirichlet(np.ones(class_count), count)
    options = {
        "y_true": labels,
        "y_pred": probabilities.argmax(1),
        "labels": np.unique(labels),
        "average": "macro",
    }
    actual = compute_metrics(probabilities, labels)
    assert actual["macro_f1"] == pytest.approx(metrics.f1_score(**options))
    assert actual["balanced_accuracy"] == pytest.approx(metrics.recall_score(**options))
    assert actual["loss"] == pytest.approx(metrics.log_loss(labels, probabilities, labels=range(class_count)))


@given(st.integers(0, 1000))
def test_multi_label_metrics_equal_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    labels = np.vstack([np.eye(3), rng.random((20, 3)) < 0.3]).astype("uint8")
    probabilities = (0.4 * labels + 0.6 * rng.random(labels.shape)).clip(0.01, 0.99)
    predictions, actual = probabilities > 0.5, compute_metrics(probabilities, labels)
    balanced = [metrics.balanced_accuracy_score(labels[:, k], predictions[:, k]) for k in range(3)]
    assert actual["accuracy"] == pytest.approx(metrics.accuracy_score(labels, predictions))
    assert actual["macro_f1"] == pytest.approx(metrics.f1_score(labels, predictions, average="macro"))
    assert actual["balanced_accuracy"] == pytest.approx(np.mean(balanced))
    assert actual["loss"] == pytest.approx(metrics.log_loss(labels.ravel(), probabilities.ravel()))


def test_one_logit_is_the_probability_of_class_1():
    np.testing.assert_allclose(to_probabilities(np.log([[3.0]]), True, False), [[0.25, 0.75]])


def test_per_image_results_are_lossless_and_compact():
    rng = np.random.default_rng(0)
    errors = rng.integers(1, 10, 10_000) * (rng.random(10_000) < 0.25)
    assert len(encode_array(errors)) < 4500
    for values in (errors, np.array([0, 70_000]), np.eye(3, dtype=int)):
        np.testing.assert_array_equal(decode_array(encode_array(values)), values)
