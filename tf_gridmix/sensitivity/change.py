"""The paired change from a baseline to the predictions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from .features import FEATURES
from .statistics import LEVEL, MIN_IMAGE_COUNT, compute_sensitivity

RESAMPLE_COUNT, RESAMPLES_PER_CHUNK = 2_000, 50


class DetectorCounts(NamedTuple):
    hits: np.ndarray  # (images, features, BUCKETS)
    detections: np.ndarray  # (images,)


def _compute_measures(boxes: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Return recall, precision and each sensitivity, from rows of flattened hits and a detection count."""
    hits = table[:, :-1].reshape(len(table), len(FEATURES), -1)
    boxes, hit_count = boxes.reshape(len(boxes), len(FEATURES), -1), hits[:, 0].sum(1)
    sensitivities = compute_sensitivity(hits, np.broadcast_to(boxes, hits.shape))
    with np.errstate(invalid="ignore"):
        return np.column_stack([hit_count / boxes[:, 0].sum(1), hit_count / table[:, -1], sensitivities])


def _sum_weighted_rows(table: np.ndarray, draw_weights: Callable[[], np.ndarray]) -> np.ndarray:
    """Return `RESAMPLE_COUNT` sums of the rows of `table`, each with newly drawn weights."""
    chunks = range(RESAMPLE_COUNT // RESAMPLES_PER_CHUNK)
    return np.vstack(
        [np.array([draw_weights() for _ in range(RESAMPLES_PER_CHUNK)], float) @ table for _ in chunks]
    )


def _to_json_number(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def compare_detectors(boxes: np.ndarray, baseline: DetectorCounts, current: DetectorCounts) -> dict[str, Any]:
    """Return the change in recall, precision and each sensitivity, from `(images, ...)` counts.

    Intervals come from a bootstrap of the images. P-values come from swapping the two detectors on random
    images, which is exact for equal detectors however few the images are.
    """
    image_count, random = len(boxes), np.random.default_rng(0)
    boxes = boxes.reshape(image_count, -1)
    old, new = (np.column_stack([x.hits.reshape(image_count, -1), x.detections]) for x in (baseline, current))
    box_sums, old_sums, new_sums = (table.sum(0, keepdims=True) for table in (boxes, old, new))
    before, after = (_compute_measures(box_sums, sums)[0] for sums in (old_sums, new_sums))

    resampled = _sum_weighted_rows(
        np.hstack([boxes, old, new]),
        lambda: np.bincount(random.integers(image_count, size=image_count), minlength=image_count),
    )
    box_draws, old_draws, new_draws = np.hsplit(resampled, np.cumsum([boxes.shape[1], old.shape[1]]))
    changes = _compute_measures(box_draws, new_draws) - _compute_measures(box_draws, old_draws)
    swaps = _sum_weighted_rows(new - old, lambda: random.integers(2, size=image_count, dtype=bool))
    null_changes = _compute_measures(box_sums, new_sums - swaps) - _compute_measures(
        box_sums, old_sums + swaps
    )
    p_values = (1 + (~(abs(null_changes) < abs(after - before) - 1e-12)).sum(0)) / (1 + RESAMPLE_COUNT)

    def summarize_measure(index: int, test_count: int) -> dict[str, Any]:
        draws, interval = changes[~np.isnan(changes[:, index]), index], None
        if len(draws) and image_count >= MIN_IMAGE_COUNT:
            # The expanded percentile interval, since the plain one is too narrow on few images.
            width = stats.t.isf(LEVEL / 2, image_count - 1) * (image_count / (image_count - 1)) ** 0.5
            interval = np.quantile(draws, stats.norm.cdf([-width, width])).tolist()
        adjusted_p_value = min(1.0, float(p_values[index]) * test_count)
        excludes_zero = interval is not None and not interval[0] <= 0 <= interval[1]
        return {
            "before": _to_json_number(before[index]),
            "after": _to_json_number(after[index]),
            "change": _to_json_number(after[index] - before[index]),
            "interval": interval,
            "adjusted_p_value": adjusted_p_value,
            "significant": excludes_zero and adjusted_p_value < LEVEL,
        }

    testable = np.flatnonzero((box_sums.reshape(len(FEATURES), -1) > 0).sum(1) > 1).tolist()
    return {
        "recall": summarize_measure(0, 2),
        "precision": summarize_measure(1, 2),
        "features": {FEATURES[index]: summarize_measure(2 + index, len(testable)) for index in testable},
    }
