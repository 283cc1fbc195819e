"""The outcome of each true box: a hit, or the cause of the miss."""

from typing import NamedTuple

import numpy as np

from ..data.annotations.truth import Boxes
from .matching import Matches, Pairs, has_min_iou, iterate_pairs

# In order of priority: a box gets the first outcome that applies.
OUTCOMES = ("hit", "wrong_class", "low_score", "duplicate", "low_iou", "no_detection")
HIT, WRONG_CLASS, LOW_SCORE, DUPLICATE, LOW_IOU, NO_DETECTION = range(len(OUTCOMES))
MIN_LOCALIZATION_IOU = 0.1  # TIDE's threshold between a localisation error and background.


class Outcomes(NamedTuple):
    """For each true box, an index into `OUTCOMES`, and the detection that explains it."""

    outcome: np.ndarray
    detection: np.ndarray  # -1 if no detection overlaps the box.
    iou: np.ndarray


def assign_outcomes(
    truth: Boxes, detections: Boxes, matches: Matches, iou: float, score: float, windows: np.ndarray | None
) -> Outcomes:
    """Classify each true box, given detections at all scores and their `matches`."""
    best = Outcomes(np.full(len(truth), NO_DETECTION), np.full(len(truth), -1), np.zeros(len(truth)))
    is_confident, is_unmatched = detections.scores >= score, ~(matches.is_correct | matches.is_ignored)

    def update_best(pairs: Pairs, outcome: np.ndarray) -> None:
        """Keep, for each box, the pair with the first outcome and then the highest IoU."""
        rank = outcome - pairs.iou / 2
        rows = np.flatnonzero(rank < best.outcome[pairs.box] - best.iou[pairs.box] / 2)
        rows = rows[np.argsort(rank[rows], kind="stable")]
        boxes, first = np.unique(pairs.box[rows], return_index=True)
        for field, values in zip(best, (outcome, pairs.detection, pairs.iou), strict=True):
            field[boxes] = values[rows[first]]

    for pairs in iterate_pairs(truth, detections, windows):
        is_own, confident = matches.detection[pairs.box] == pairs.detection, is_confident[pairs.detection]

        conditions = {
            HIT: is_own & confident,
            LOW_SCORE: is_own,
            DUPLICATE: has_min_iou(pairs.iou, iou) & confident,
            LOW_IOU: (pairs.iou >= MIN_LOCALIZATION_IOU) & confident & is_unmatched[pairs.detection],
        }
        update_best(pairs, np.select(list(conditions.values()), list(conditions), NO_DETECTION))
    confident_indices = np.flatnonzero(is_confident)
    for pairs in iterate_pairs(truth, detections[confident_indices], windows, by_class=False):
        pairs = pairs._replace(detection=confident_indices[pairs.detection])
        is_wrong = has_min_iou(pairs.iou, iou) & (detections.label[pairs.detection] != truth.label[pairs.box])
        # A correct detection of an overlapping object is no classification error.
        is_wrong &= is_unmatched[pairs.detection]
        update_best(pairs, np.where(is_wrong, WRONG_CLASS, NO_DETECTION))
    return best
