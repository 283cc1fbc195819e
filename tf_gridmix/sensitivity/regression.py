"""Each feature's effect on recall, with the other features and the class held fixed.

The model is a linear probability model: the feature's buckets, a linear spline in the rank of each other
feature, and an intercept for each class. By the Frisch-Waugh-Lovell theorem the controls are regressed out
first, so that memory does not grow with the number of classes.
"""

from typing import Any

import numpy as np
from scipy import linalg, stats
from statsmodels.regression.linear_model import OLS

from .statistics import BUCKETS, LEVEL, MIN_IMAGE_COUNT, run_wild_bootstrap

MAX_SPLINE_SEGMENTS = 10
MIN_RESIDUAL_SHARE = 1e-3  # With less of its variance left, a bucket is determined by the controls.


def _build_design(
    features: np.ndarray, buckets: np.ndarray, is_hit: np.ndarray, label: np.ndarray, segment_count: int
) -> np.ndarray:
    """Return, as rows, the splines, the bucket indicators and the outcome, less their class means."""
    quantiles, rows = stats.rankdata(features.T, axis=1) / len(features) * segment_count, list[np.ndarray]()
    design = np.empty((features.shape[1] * (segment_count + BUCKETS) + 1, len(features)))
    rows += [column.clip(start, start + 1) - start for column in quantiles for start in range(segment_count)]
    rows += [column == bucket for column in buckets.T for bucket in range(BUCKETS)]
    class_sizes = np.maximum(np.bincount(label), 1)
    for output, row in zip(design, [*rows, is_hit], strict=True):
        output[:] = row - (np.bincount(label, row) / class_sizes)[label]
    return design


def estimate_controlled_effects(
    image: np.ndarray, label: np.ndarray, features: np.ndarray, buckets: np.ndarray, is_hit: np.ndarray
) -> list[dict[str, Any] | None]:
    """Return each feature's controlled effect, or None where the data cannot identify it.

    Args:
        image: Each box's image index. Images are the clusters.
        label: Each box's class index.
        features: `(N, F)` values.
        buckets: `(N, F)` bucket indices.
        is_hit: Whether each box was found.
    """
    clusters, image = np.unique(image, return_inverse=True)
    (box_count, feature_count), image_count = features.shape, len(clusters)
    residual_box_count = box_count - len(np.unique(label))
    segment_count = int(np.clip(round(image_count**0.5 / 2.5), 1, MAX_SPLINE_SEGMENTS))
    if image_count < MIN_IMAGE_COUNT or residual_box_count < MIN_IMAGE_COUNT:
        return [None] * feature_count
    design = _build_design(features, buckets, is_hit, label, segment_count)
    gram, spline_count = design @ design.T, feature_count * segment_count
    effects: list[dict[str, Any] | None] = []
    for index in range(feature_count):
        bucket_sizes = np.bincount(buckets[:, index], minlength=BUCKETS)
        filled = np.flatnonzero(bucket_sizes)
        controls = np.flatnonzero(np.arange(spline_count) // segment_count != index)
        targets = [*(spline_count + index * BUCKETS + filled[1:]), len(design) - 1]
        weights = np.zeros((len(targets), spline_count))
        solution, _, rank, _ = linalg.lstsq(
            gram[np.ix_(controls, controls)], gram[np.ix_(controls, targets)], 1e-10
        )
        weights[:, controls] = solution.T
        residuals = (design[targets] - weights @ design[:spline_count]).T
        variances = np.linalg.eigvalsh(residuals[:, :-1].T @ residuals[:, :-1])
        if len(filled) < 2 or variances[0] < MIN_RESIDUAL_SHARE * bucket_sizes[filled].min():
            effects.append(None)
            continue
        # Fitting the controls shrinks the residuals, by at most one degree of freedom of the clusters each.
        inflation = (image_count / (image_count - rank) * box_count / residual_box_count) ** 0.5
        effects.append(_fit_bucket_effects(residuals[:, :-1], residuals[:, -1], image, filled, inflation))
    return effects


def _fit_bucket_effects(
    indicators: np.ndarray, outcome: np.ndarray, image: np.ndarray, filled: np.ndarray, inflation: float
) -> dict[str, Any]:
    """Regress `outcome` on the `indicators` of all `filled` buckets but the lowest."""
    fit = OLS(outcome, indicators, hasconst=False).fit(
        cov_type="cluster", cov_kwds={"groups": image}, use_t=True
    )
    effect, levels = fit.params[-1], np.array([0, *fit.params])
    interval = effect + inflation * (fit.conf_int(LEVEL)[-1] - effect)
    # The Wald test rejects too often with few images or few misses, so the p-value is a score bootstrap's.
    whitened = indicators @ np.linalg.cholesky(fit.normalized_cov_params)
    scores = np.stack([np.bincount(image, column * outcome) for column in whitened.T], 1)
    offsets = dict(zip(filled.tolist(), (levels - levels.mean()).tolist(), strict=True))
    return {
        "offsets": [offsets.get(bucket) for bucket in range(BUCKETS)],
        "worst_bucket": int(filled[levels.argmin()]),
        "best_bucket": int(filled[levels.argmax()]),
        "sensitivity": float(levels.std()),
        "effect": float(effect),
        "interval": interval.tolist(),
        "p_value": run_wild_bootstrap(scores, inflation)[1],
    }
