import numpy as np
import pytest
from scipy import stats

from tf_gridmix.training.metrics import compute_contributions, compute_metrics, encode_array
from tf_gridmix.training.summary import compute_half_width, compute_paired_difference, summarize_runs

DEVICE = {"backend": "jax", "precision": "float32", "replicas": 1}


def make_run(method, seed, predictions, labels):
    scores = compute_metrics(np.eye(labels.max() + 1)[predictions], labels)
    curve = [scores["accuracy"] - 0.15, scores["accuracy"]]
    return {
        "method": method,
        "seed": seed,
        "failure": None,
        "calibration_error": 0,
        "seconds": 1,
        **DEVICE,
        **{f"test_{name}": value for name, value in scores.items()},
        "history": {"val_accuracy": curve, "val_loss": [1, 1], "val_epoch": [5, 10]},
        "test_errors": encode_array(predictions ^ labels),
    }


def make_runs(labels, **error_counts):
    """Return runs that misclassify the first `count` images, for each count of each method."""
    return [
        make_run(method, seed, labels ^ (np.arange(len(labels)) < count), labels)
        for method, counts in error_counts.items()
        for seed, count in enumerate(counts)
    ]


def test_winner_requires_a_significant_difference_from_every_other_method():
    labels, a, b = np.arange(10_000) % 2, [2000, 1600, 1800], [1000, 700, 800]
    summary = summarize_runs(make_runs(labels, a=a, b=b), ["a", "b"], "accuracy", labels)
    assert summary["winner"] == "b"
    assert [summary["methods"][name]["epochs_to_common_accuracy"] for name in "ab"] == [10, 10]
    for counts in (
        {"a": a, "b": b, "c": [800, 1000, 800]},
        {"a": [5000], "b": [1000]},
        {"a": [5] * 9, "b": [0] * 9},
    ):
        assert summarize_runs(make_runs(labels, **counts), list(counts), "accuracy", labels)["winner"] is None


def test_runs_from_different_devices_or_without_per_image_results_give_no_interval():
    labels = np.arange(1000) % 2
    runs = make_runs(labels, a=[500, 501], b=[0, 0])
    del runs[0]["test_errors"]
    assert (
        summarize_runs(runs, ["a", "b"], "accuracy", labels)["methods"]["b"]["difference"]["interval"] is None
    )
    runs[0]["precision"] = "mixed_bfloat16"
    assert summarize_runs(runs, ["a", "b"], "accuracy", labels)["methods"]["b"]["difference"]["mean"] == 0.501


def test_interval_reduces_to_a_t_interval_over_seeds_or_over_images():
    values = np.random.default_rng(0).uniform(-0.4, 0.4, 12)
    expected = np.ptp(stats.ttest_1samp(values, 0).confidence_interval()) / 2 + 1 / 12
    for contributions in (np.tile(values, (12, 1)), np.tile(values, (12, 1)).T):
        assert compute_half_width(contributions.mean(1), contributions, 12) == pytest.approx(expected)


def test_paired_difference_equals_scipy():
    a, b = [0.80, 0.84, 0.82], [0.90, 0.93, 0.92]
    actual = compute_paired_difference(dict(enumerate(b)), dict(enumerate(a)))["interval"]
    assert actual == pytest.approx(stats.ttest_rel(b, a).confidence_interval())


def measure_winner_rate(metric, seed_count, test_size, seed_noise, advantage=0.0, trial_count=300):
    """Return how often one of two methods wins. Each has its own difficult images, in imbalanced classes."""
    rng, winner_count = np.random.default_rng(0), 0
    for _ in range(trial_count):
        labels = rng.choice(5, test_size, p=[0.55, 0.25, 0.12, 0.05, 0.03])
        ability = 1 + rng.normal(size=test_size) + 0.7 * rng.normal(size=(2, 1, test_size))
        ability = ability + seed_noise * rng.normal(size=(2, seed_count, test_size))
        ability += 0.1 * seed_noise * rng.normal(size=(2, seed_count, 1)) + [[[advantage]], [[0]]]
        predictions = np.where(ability > 0, labels, (labels + rng.integers(1, 5, (2, 1, test_size))) % 5)
        contributions = np.array(
            [[compute_contributions(metric, x, labels) for x in runs] for runs in predictions]
        )
        scores = contributions.mean(2)
        if metric == "macro_f1":
            scores = np.array(
                [[compute_metrics(np.eye(5)[x], labels)[metric] for x in runs] for runs in predictions]
            )
        differences = scores[0] - scores[1]
        half_width = compute_half_width(differences, contributions[0] - contributions[1], test_size)
        winner_count += abs(differences.mean()) > half_width
    return winner_count / trial_count


@pytest.mark.parametrize(
    ("metric", "seed_count", "test_size", "seed_noise", "trial_count"),
    [
        ("accuracy", 3, 200, 0.5, 1000),
        ("accuracy", 10, 200, 0.5, 1000),
        ("accuracy", 10, 200, 0.0, 1000),
        ("accuracy", 2, 2000, 2.0, 1000),
        ("accuracy", 5, 20, 0.2, 1000),
        ("balanced_accuracy", 3, 60, 0.05, 200),
        ("macro_f1", 2, 200, 0.0, 100),
    ],
)
def test_equal_methods_have_a_winner_in_at_most_5_percent(
    metric, seed_count, test_size, seed_noise, trial_count
):
    assert measure_winner_rate(metric, seed_count, test_size, seed_noise, trial_count=trial_count) <= 0.05


def test_a_real_advantage_is_detected():
    assert measure_winner_rate("accuracy", 5, 2000, 0.5, advantage=0.4, trial_count=100) > 0.9
