"""Statistics over the runs of a comparison."""

import math
from typing import Any

import numpy as np
from scipy import stats

from .metrics import METRIC_TITLES, compute_contributions, decode_array

type Run = dict[str, Any]
DEVICE_KEYS = ("backend", "precision", "replicas")  # These change a run's initial weights or its training.


def compute_paired_difference(
    a: dict[int, float], b: dict[int, float], resolution: float = 0
) -> dict[str, Any] | None:
    """Return the mean of `a - b` over their common seeds, with a 95% t interval if there are two or more.

    The spread is taken as at least `resolution`, the smallest step that the score can make: a few
    differences that happen to be equal do not make their mean certain.
    """
    differences = [a[seed] - b[seed] for seed in a if seed in b]
    if not differences:
        return None
    count, mean, interval = len(differences), float(np.mean(differences)), None
    if count > 1:
        half_width = stats.t.ppf(0.975, count - 1) * max(np.std(differences, ddof=1), resolution) / count**0.5
        interval = [mean - float(half_width), mean + float(half_width)]
    return {"mean": mean, "interval": interval}


def compute_half_width(differences: np.ndarray, contributions: np.ndarray, test_size: int) -> float:
    """Return the half-width of a 95% interval for the mean of `differences`, over seeds and test sets.

    Seeds and test images are crossed random effects. The variance between seeds already includes their
    interaction, so that is subtracted from the variance between images. Each part has its own t quantile,
    and the largest effect of one image is added as a continuity correction.

    Args:
        differences: `(S,)` differences between two methods' scores, for two or more seeds.
        contributions: `(S, N)` differences between their contributions from each image or group of images.
        test_size: The number of test images.
    """
    seed_count, unit_count = contributions.shape
    unit_effects = contributions.mean(0) - contributions.mean()
    residuals = contributions - contributions.mean(1, keepdims=True) - unit_effects
    interaction = np.square(residuals).sum() / (seed_count * (seed_count - 1))
    test_variance = max(np.square(unit_effects).sum() - interaction, 0) / (unit_count * (unit_count - 1))
    seed_part = stats.t.ppf(0.975, seed_count - 1) * differences.std(ddof=1) / math.sqrt(seed_count)
    test_part = stats.t.ppf(0.975, unit_count - 1) * math.sqrt(test_variance)
    return math.hypot(seed_part, test_part) + max(1, float(np.abs(unit_effects).max())) / test_size


def get_validation_epochs(history: dict[str, list[float]]) -> np.ndarray:
    """Return the epochs, counted from 1, that the `val_` values of `history` belong to."""
    return np.array(history.get("val_epoch", range(1, len(history["val_loss"]) + 1)), int)


def get_contributions(run: Run, metric: str, labels: np.ndarray | None) -> np.ndarray | None:
    if metric not in METRIC_TITLES:
        return np.array(run["test_pseudovalues"])
    if labels is None or "test_errors" not in run:
        return None
    return compute_contributions(metric, decode_array(run["test_errors"]) ^ labels, labels)


def _compare_runs(
    a: list[Run], b: list[Run], metric: str, labels: np.ndarray | None
) -> dict[str, Any] | None:
    """Return the mean difference of `a` from `b`, over the pairs with the same seed and device settings."""
    keys = ("seed", *DEVICE_KEYS)
    pairs = [(x, y) for x in a for y in b if all(x[key] == y[key] for key in keys)]
    if not pairs:
        return None
    differences = np.array([x[f"test_{metric}"] - y[f"test_{metric}"] for x, y in pairs])
    contributions = [get_contributions(run, metric, labels) for pair in pairs for run in pair]
    mean, interval = float(differences.mean()), None
    if labels is not None and min(len(pairs), len(labels)) > 1 and all(x is not None for x in contributions):
        stacked = np.array(contributions)
        half_width = compute_half_width(differences, stacked[0::2] - stacked[1::2], len(labels))
        interval = [mean - half_width, mean + half_width]
    return {"mean": mean, "interval": interval}


def summarize_runs(
    runs: list[Run], order: list[str], metric: str, labels: np.ndarray | None
) -> dict[str, Any]:
    """Return each method's means, its difference from the first method, and the winner if there is one.

    Without the test `labels` and the runs' per-image results there are no intervals, and so no winner.
    """
    finished = {name: [r for r in runs if r["method"] == name and not r["failure"]] for name in order}
    finished = {name: group for name, group in finished.items() if group}
    if not finished:
        return {"methods": {}, "baseline": None, "best": None, "winner": None, "common_accuracy": None}
    curves = {
        name: np.mean([r["history"][f"val_{metric}"] for r in group], 0) for name, group in finished.items()
    }
    common_score, baseline = float(min(curve.max() for curve in curves.values())), next(iter(finished))
    methods: dict[str, dict[str, Any]] = {}
    for name, group in finished.items():
        keys = ("test_accuracy", f"test_{metric}", "test_loss", "calibration_error", "seconds")
        scores, epochs = [run[f"test_{metric}"] for run in group], get_validation_epochs(group[0]["history"])
        methods[name] = {
            "seeds": len(group),
            **{key: float(np.mean([run[key] for run in group])) for key in keys},
            "spread": float(np.std(scores, ddof=1)) if len(group) > 1 else None,
            "difference": None
            if name == baseline
            else _compare_runs(group, finished[baseline], metric, labels),
            "epochs_to_common_accuracy": int(epochs[np.argmax(curves[name] >= common_score)]),
        }
    best = max(methods, key=lambda name: methods[name][f"test_{metric}"])
    margins = [
        _compare_runs(finished[best], finished[name], metric, labels) for name in methods if name != best
    ]
    is_significant = bool(margins) and all(x and x["interval"] and x["interval"][0] > 0 for x in margins)
    has_failure = any(run["failure"] for run in runs if run["method"] == best)
    return {
        "methods": methods,
        "baseline": baseline,
        "best": best,
        "winner": best if is_significant and not has_failure else None,
        "common_accuracy": common_score,
    }
