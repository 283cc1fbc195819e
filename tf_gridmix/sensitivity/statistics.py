"""Recall by bucket, and the statistical significance of its spread.

Outcomes within an image are correlated, so every interval and test treats images as clusters.
"""

import functools

import numpy as np

BUCKETS = 5
LEVEL = 0.05
Z = 1.959964
DRAWS = 20_000
MIN_IMAGE_COUNT = 10
SIGN_FLIP_IMAGES = 200


def assign_buckets(values: np.ndarray) -> np.ndarray:
    """Return each value's quantile bucket. Tied values share the lowest of their buckets."""
    return np.searchsorted(np.sort(values), values) * BUCKETS // len(values)


def count_by_bucket(
    image: np.ndarray, bucket: np.ndarray, weights: np.ndarray | None, images: int
) -> np.ndarray:
    """Return counts, or sums of `weights`, as `(images, features, BUCKETS)`, from `(N, features)`."""
    sums = [np.bincount(image * BUCKETS + column, weights, images * BUCKETS) for column in bucket.T]
    return np.stack(sums).reshape(-1, images, BUCKETS).swapaxes(0, 1).astype(float)


def _compute_spread(recalls: np.ndarray, filled: np.ndarray) -> np.ndarray:
    """Return the population standard deviation over the filled buckets, which are the last axis."""
    weights = filled / np.maximum(filled.sum(-1, keepdims=True), 1)
    deviations = recalls - np.einsum("...b,...b", recalls, weights)[..., None]
    return np.sqrt(np.einsum("...b,...b,...b", deviations, deviations, weights))


def compute_sensitivity(hits: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    return _compute_spread(hits / np.maximum(boxes, 1), boxes > 0)


@functools.cache
def _draw_multipliers(signs: bool) -> np.ndarray:
    random = np.random.default_rng(0)
    if signs:
        return random.integers(0, 2, (SIGN_FLIP_IMAGES, DRAWS), "int8") * 2.0 - 1
    return random.standard_normal((BUCKETS, DRAWS))


def run_wild_bootstrap(contributions: np.ndarray, inflation: float = 1) -> tuple[float, float]:
    """Test whether the `(images, K)` contributions to a statistic have a mean of zero.

    Under that hypothesis each image's contribution is as likely to have had the other sign, so signs are
    drawn at random. `inflation` scales the draws, to allow for fitted parameters.

    Returns:
        The mean norm of the contributions' sum under the hypothesis, and the p-value.
    """
    observed, uses_signs = np.linalg.norm(contributions.sum(0)), len(contributions) <= SIGN_FLIP_IMAGES
    if not uses_signs:  # A long sum is normal, so K rows with the same covariance can replace the images.
        contributions = np.linalg.qr(contributions, "r")
    sums = inflation * contributions.T @ _draw_multipliers(uses_signs)[: len(contributions)]
    norms = np.sqrt(np.einsum("kd,kd->d", sums, sums))
    return float(norms.mean()), float((1 + (norms >= observed - 1e-12).sum()) / (1 + DRAWS))


def compute_null_statistics(hits: np.ndarray, boxes: np.ndarray) -> tuple[float, float]:
    """Return the mean sensitivity under no effect, and the p-value, from `(images, BUCKETS)` counts."""
    totals = boxes.sum(0)
    residuals = (hits - boxes * hits.sum() / totals.sum())[:, totals > 0] / totals[totals > 0]
    mean_norm, p_value = run_wild_bootstrap(residuals - residuals.mean(1, keepdims=True))
    return mean_norm / residuals.shape[1] ** 0.5, p_value


def compute_recall_intervals(hits: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return `(..., 2)` 95% Wilson intervals on the effective box count, from `(images, ...)` counts."""
    count, images = np.maximum(boxes.sum(0), 1), np.maximum((boxes > 0).sum(0), 1)
    recall = hits.sum(0) / count
    variance = ((hits - boxes * recall) ** 2).sum(0) / count**2 * images / np.maximum(images - 1, 1)
    # Where the variance between images is zero, each image counts as a single box.
    n = np.where(
        variance > 1e-15, np.minimum(recall * (1 - recall) / np.maximum(variance, 1e-15), count), images
    )
    centre, half = recall + Z**2 / (2 * n), Z * np.sqrt(recall * (1 - recall) / n + Z**2 / (4 * n**2))
    return (np.stack([centre - half, centre + half], -1) / (1 + Z**2 / n)[..., None]).clip(0, 1)


def apply_holm_correction(p_values: np.ndarray) -> np.ndarray:
    """Return p-values adjusted for the family-wise error rate."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(0, 1)
