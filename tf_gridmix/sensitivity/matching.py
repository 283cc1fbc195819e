"""COCO's greedy matching of detections to true boxes, at one IoU."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..data.annotations.truth import Boxes

PAIRS_PER_CHUNK = 2**16


class Matches(NamedTuple):
    """Since matching goes by descending score, this also gives the result at any score threshold."""

    detection: np.ndarray  # For each true box, the index of its detection, or -1.
    is_correct: np.ndarray  # For each detection, whether it matched a box that counts.
    is_ignored: np.ndarray  # For each detection, whether it matched only an ignored box.


class Pairs(NamedTuple):
    detection: np.ndarray
    box: np.ndarray
    iou: np.ndarray


def compute_areas(corners: np.ndarray) -> np.ndarray:
    return np.maximum(corners[:, 2] - corners[:, 0], 0) * np.maximum(corners[:, 3] - corners[:, 1], 0)


def clip_boxes(corners: np.ndarray, window: np.ndarray) -> np.ndarray:
    clipped = np.maximum(corners, window)
    clipped[:, 2:] = np.minimum(corners, window)[:, 2:]
    return clipped


def has_min_iou(iou: np.ndarray, threshold: float) -> np.ndarray:
    return iou >= min(threshold, 1 - 1e-10)


def iterate_pairs(
    truth: Boxes, detections: Boxes, windows: np.ndarray | None, by_class: bool = True
) -> Iterator[Pairs]:
    """Yield every detection and true box of the same image and class, in chunks, by descending score.

    The IoU with a crowd is a share of the detection. `windows` holds, for each true box, a rectangle to
    clip detections to.
    """
    class_count = max(truth.label.max(initial=0), detections.label.max(initial=0)) + 1
    box_keys, detection_keys = (x.image * class_count + x.label * by_class for x in (truth, detections))
    by_key = np.argsort(box_keys, kind="stable")
    order = np.flatnonzero(np.isin(detection_keys, box_keys))
    order = order[np.argsort(-detections.scores[order], kind="stable")]
    keys, starts, counts = np.unique(box_keys[by_key], return_index=True, return_counts=True)
    groups = np.searchsorted(keys, detection_keys[order])
    edges = np.flatnonzero(np.diff(np.cumsum(counts[groups]) // PAIRS_PER_CHUNK)) + 1
    for chunk, group in zip(np.split(order, edges), np.split(groups, edges), strict=True):
        offsets = np.repeat(starts[group] - (np.cumsum(counts[group]) - counts[group]), counts[group])
        detection, box = np.repeat(chunk, counts[group]), by_key[offsets + np.arange(len(offsets))]
        predicted, true = detections.corners.take(detection, 0), truth.corners.take(box, 0)
        predicted = predicted if windows is None else clip_boxes(predicted, windows.take(box, 0))
        intersection, predicted_area = compute_areas(clip_boxes(predicted, true)), compute_areas(predicted)
        union = np.where(
            truth.crowd[box], predicted_area, predicted_area + compute_areas(true) - intersection
        )
        yield Pairs(detection, box, intersection / np.maximum(union, 1e-300))


def match_boxes(
    truth: Boxes, detections: Boxes, threshold: float, windows: np.ndarray | None = None
) -> Matches:
    """By descending score, match each detection to the unmatched true box with which its IoU is highest.

    An ignored box is matched only if no other box is, and any number of times.
    """
    matched_detections, is_matched = [-1] * len(truth), bytearray(len(detections))
    is_ignored = np.zeros(len(detections), bool)
    for detection, box, iou in iterate_pairs(truth, detections, windows):
        is_candidate = has_min_iou(iou, threshold)
        is_ignored[detection[is_candidate & truth.ignored[box]]] = True
        is_candidate &= ~truth.ignored[box]
        detection, box, iou = detection[is_candidate], box[is_candidate], iou[is_candidate]
        order = np.lexsort((-box, -iou, np.cumsum(np.diff(detection, prepend=-1) != 0)))
        for detection_index, box_index in zip(detection[order].tolist(), box[order].tolist(), strict=True):
            if matched_detections[box_index] < 0 and not is_matched[detection_index]:
                matched_detections[box_index], is_matched[detection_index] = detection_index, True
    is_correct = np.frombuffer(is_matched, bool)
    return Matches(np.array(matched_detections, int), is_correct, is_ignored & ~is_correct)
