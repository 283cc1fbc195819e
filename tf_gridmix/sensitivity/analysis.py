"""The figures of the report, from the table of true boxes and their outcomes."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from scipy import stats

from . import statistics
from .change import DetectorCounts, compare_detectors
from .evaluation import DetectorResult, Evaluation
from .features import FEATURES
from .matching import compute_areas
from .outcomes import HIT, OUTCOMES
from .regression import estimate_controlled_effects
from .remedies import FEATURE_REMEDIES

THRESHOLD_COUNT = 101


def analyze_evaluation(evaluation: Evaluation) -> dict[str, Any]:
    """Return the content of `results.json`."""
    buckets, detector = _assign_feature_buckets(evaluation.features), evaluation.detectors["predictions"]
    results = {"images": int(evaluation.covered.sum()), **_summarize_detector(evaluation, detector, buckets)}
    features = results["features"]
    _add_controlled_effects(features, evaluation, buckets)
    area_buckets, pixel_areas = buckets[:, FEATURES.index("area")], compute_areas(evaluation.boxes.corners)
    features["area"]["pixel_range"] = _list_bucket_ranges(pixel_areas, area_buckets)
    results["classes"] = _summarize_classes(evaluation, detector)
    if "baseline" in evaluation.detectors:
        results["baseline"] = _summarize_detector(evaluation, evaluation.detectors["baseline"], buckets)
        results["change"] = _compare_with_baseline(evaluation, buckets)
        for name, entry in results["change"]["features"].items():
            # A difference between two sensitivities that are both within chance is a change in noise.
            entry["significant"] &= any(
                x["features"][name]["significant"] for x in (results, results["baseline"])
            )
    notes = list(evaluation.notes)
    if len(np.unique(evaluation.boxes.image)) < statistics.MIN_IMAGE_COUNT:
        notes.append("With so few images, no effect can be separated from the differences between images.")
    return results | evaluation.excluded_counts | {"notes": notes, "focus": _select_focus(features)}


def _add_controlled_effects(features: dict[str, Any], evaluation: Evaluation, buckets: np.ndarray) -> None:
    """Test each feature with the others held fixed, and give a remedy to those that pass both tests."""
    boxes, is_hit = evaluation.boxes, evaluation.detectors["predictions"].is_hit
    effects = estimate_controlled_effects(boxes.image, boxes.label, evaluation.features, buckets, is_hit)
    significant_count = sum(feature["significant"] for feature in features.values())
    for (name, feature), effect in zip(features.items(), effects, strict=True):
        if effect:
            # The first test is corrected for all features, so this one is only for those that passed it.
            test_count = significant_count if feature["significant"] else len(features)
            effect["adjusted_p_value"] = min(1.0, test_count * effect["p_value"])
            effect["significant"] = effect["adjusted_p_value"] < statistics.LEVEL
        needs_remedy = feature["significant"] and effect and effect["significant"]
        feature |= {"controlled": effect, "remedy": FEATURE_REMEDIES[name] if needs_remedy else None}


def _select_focus(features: dict[str, Any]) -> str:
    """Return the feature whose missed boxes the report shows: the one with the clearest large effect."""

    def rank_feature(name: str) -> tuple[bool, float]:
        feature = features[name]
        if feature["remedy"]:
            return True, feature["controlled"]["sensitivity"]
        return False, feature["sensitivity"] if feature["significant"] else 0

    return max(FEATURES, key=rank_feature)


def _assign_feature_buckets(features: np.ndarray) -> np.ndarray:
    return np.stack([statistics.assign_buckets(column) for column in features.T], 1)


def _list_bucket_ranges(values: np.ndarray, buckets: np.ndarray) -> list[list[float] | None]:
    groups = (values[buckets == bucket] for bucket in range(statistics.BUCKETS))
    return [[float(group.min()), float(group.max())] if len(group) else None for group in groups]


def _summarize_detector(
    evaluation: Evaluation, detector: DetectorResult, buckets: np.ndarray
) -> dict[str, Any]:
    summary = _summarize_recall(evaluation.boxes.image, evaluation.features, buckets, detector.is_hit)
    _set_adjusted_p_values(summary["features"].values(), statistics.apply_holm_correction)
    masks = {name: detector.outcomes.outcome == index for index, name in enumerate(OUTCOMES)}
    for feature, column in zip(summary["features"].values(), buckets.T, strict=True):
        feature["outcomes"] = {
            name: np.bincount(column[mask], minlength=statistics.BUCKETS).tolist()
            for name, mask in masks.items()
        }
    detection_count = int((detector.detections.scores[detector.is_counted] >= evaluation.score).sum())
    return summary | {
        "detections": detection_count,
        "precision": summary["hits"] / detection_count if detection_count else None,
        "outcomes": {name: int(mask.sum()) for name, mask in masks.items()},
        "thresholds": _compute_threshold_curves(detector, len(buckets)),
    }


def _compute_threshold_curves(detector: DetectorResult, box_count: int) -> dict[str, list[Any]]:
    """Return recall and precision at evenly spaced score thresholds."""
    scores = detector.detections.scores
    thresholds = np.linspace(scores.min(initial=0), scores.max(initial=1), THRESHOLD_COUNT).round(10)
    hit_counts, detection_counts = (
        (mask.sum() - np.searchsorted(np.sort(scores[mask]), thresholds)).tolist()
        for mask in (detector.is_correct, detector.is_counted)
    )
    return {
        "score": thresholds.tolist(),
        "recall": [hits / box_count for hits in hit_counts],
        "precision": [hits / n if n else None for hits, n in zip(hit_counts, detection_counts, strict=True)],
    }


def _summarize_classes(evaluation: Evaluation, detector: DetectorResult) -> dict[str, Any]:
    boxes, classes = evaluation.boxes, {}
    order = np.argsort(boxes.label, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(boxes.label[order])) + 1):
        features, outcomes = evaluation.features[rows], detector.outcomes.outcome[rows]
        summary = _summarize_recall(
            boxes.image[rows], features, _assign_feature_buckets(features), outcomes == HIT
        )
        counts = np.bincount(outcomes, minlength=len(OUTCOMES)).tolist()
        summary["outcomes"] = dict(zip(OUTCOMES, counts, strict=True))
        classes[evaluation.classes[boxes.label[rows[0]]]] = summary
    tests = (feature for summary in classes.values() for feature in summary["features"].values())
    _set_adjusted_p_values(tests, stats.false_discovery_control)
    return classes


def _summarize_recall(
    image: np.ndarray, features: np.ndarray, buckets: np.ndarray, is_hit: np.ndarray
) -> dict[str, Any]:
    """Return the recall of some true boxes, overall and by each feature's buckets."""
    clusters, image = np.unique(image, return_inverse=True)
    boxes, hits = (statistics.count_by_bucket(image, buckets, x, len(clusters)) for x in (None, is_hit))
    intervals, summaries = statistics.compute_recall_intervals(hits, boxes), {}
    for index, name in enumerate(FEATURES):
        box_counts, hit_counts = boxes[:, index].sum(0), hits[:, index].sum(0)
        recall = [float(h / n) if n else None for h, n in zip(hit_counts, box_counts, strict=True)]
        sensitivity = chance = p_value = None
        if (box_counts > 0).sum() > 1:
            sensitivity = float(statistics.compute_sensitivity(hit_counts, box_counts))
            chance, p_value = statistics.compute_null_statistics(hits[:, index], boxes[:, index])
        summaries[name] = {
            "boxes": box_counts.astype(int).tolist(),
            "hits": hit_counts.astype(int).tolist(),
            "recall": recall,
            "interval": [
                x.tolist() if n else None for x, n in zip(intervals[index], box_counts, strict=True)
            ],
            "range": _list_bucket_ranges(features[:, index], buckets[:, index]),
            "worst_bucket": recall.index(min(value for value in recall if value is not None)),
            "sensitivity": sensitivity,
            "chance": chance,
            "p_value": p_value,
        }
    return {
        "boxes": len(is_hit),
        "hits": int(is_hit.sum()),
        "recall": float(is_hit.mean()),
        "interval": statistics.compute_recall_intervals(hits[:, 0].sum(1), boxes[:, 0].sum(1)).tolist(),
        "features": summaries,
    }


def _set_adjusted_p_values(
    tests: Iterable[dict[str, Any]], adjust: Callable[[np.ndarray], np.ndarray]
) -> None:
    performed = []
    for test in tests:
        test.update(adjusted_p_value=None, significant=False)
        if test["p_value"] is not None:
            performed.append(test)
    for test, p_value in zip(
        performed, adjust(np.array([x["p_value"] for x in performed])).tolist(), strict=True
    ):
        test.update(adjusted_p_value=p_value, significant=p_value < statistics.LEVEL)


def _compare_with_baseline(evaluation: Evaluation, buckets: np.ndarray) -> dict[str, Any]:
    covered = evaluation.covered

    def count_boxes(weights: np.ndarray | None) -> np.ndarray:
        return statistics.count_by_bucket(evaluation.boxes.image, buckets, weights, len(covered))[covered]

    def count_detector(role: str) -> DetectorCounts:
        detector = evaluation.detectors[role]
        images = detector.detections.image[
            detector.is_counted & (detector.detections.scores >= evaluation.score)
        ]
        return DetectorCounts(
            count_boxes(detector.is_hit), np.bincount(images, minlength=len(covered))[covered]
        )

    return compare_detectors(count_boxes(None), count_detector("baseline"), count_detector("predictions"))
