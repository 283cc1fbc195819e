"""The table of true boxes, with their features and their outcomes under each detector."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..data.annotations.frames import is_on_stored_pixels
from ..data.annotations.image_sources import ImageSource
from ..data.annotations.truth import Boxes, Truth
from .inputs import AnalysisOptions, JoinedPredictions, read_predictions, read_truth
from .matching import match_boxes
from .measurement import MeasuredBoxes, measure_in_background
from .misreadings import check_class_names
from .outcomes import HIT, Outcomes, assign_outcomes


class DetectorResult(NamedTuple):
    detections: Boxes  # At all scores, in viewed pixels
    classes: list[str]  # The names of the detections' labels
    is_correct: np.ndarray  # For each detection, whether it matched a box that counts.
    is_counted: np.ndarray  # For each detection, whether it is correct or a false positive.
    outcomes: Outcomes

    @property
    def is_hit(self) -> np.ndarray:
        return self.outcomes.outcome == HIT


class Evaluation(NamedTuple):
    image_source: ImageSource
    covered: np.ndarray  # For each image, whether it is evaluated.
    classes: list[str]
    boxes: Boxes  # The true boxes that count, in viewed pixels
    features: np.ndarray
    detectors: dict[str, DetectorResult]  # By role
    score: float
    excluded_counts: dict[str, int]
    notes: list[str]


def evaluate_detections(
    images: Any,
    sources: dict[str, Any],
    options: AnalysisOptions,
    verbose: bool,
    on_wait: Callable[[], object] = lambda: None,
) -> Evaluation:
    """Measure every true box, and match each detector's output to the boxes.

    Args:
        images: As for `tf_gridmix.sensitivity_report`.
        sources: Its `truth`, its `predictions` and perhaps its `baseline`.
        options: Its other options.
        verbose: Whether to show progress.
        on_wait: Work for this thread while the images are decoded.
    """
    truth = read_truth(images, sources, options)
    boxes, is_stored = truth.boxes, is_on_stored_pixels("truth", options.stored_frame)
    with measure_in_background(boxes, truth.image_source, is_stored, verbose) as future:
        joined = read_predictions(truth, sources, options)
        if len(truth.boxes) == len(boxes):
            on_wait()
            return _match_detectors(truth, future.result(), joined, options)
    # The predictions cover fewer images than the truth, so the measurement restarts on those alone.
    return _match_detectors(
        truth, MeasuredBoxes(truth.boxes, truth.image_source, is_stored, verbose), joined, options
    )


def _match_detectors(
    truth: Truth, measured: MeasuredBoxes, joined: dict[str, JoinedPredictions], options: AnalysisOptions
) -> Evaluation:
    notes = [*truth.notes, *(note for entry in joined.values() for note in entry.notes)]
    is_counted = ~measured.boxes.ignored
    if not is_counted.any():
        raise ValueError("The truth has no box to find: none has an area and is not a crowd or difficult.")
    boxes, detectors = measured.boxes[is_counted], {}
    for role, (predictions, detections, _) in joined.items():
        is_stored = is_on_stored_pixels(role, options.stored_frame)
        detections = measured.to_viewed_pixels(detections, f"the {role}", is_stored)
        matches = match_boxes(measured.boxes, detections, options.iou, measured.windows)
        outcomes = assign_outcomes(
            measured.boxes, detections, matches, options.iou, options.score, measured.windows
        )
        outcomes = Outcomes(*(field[is_counted] for field in outcomes))
        check_class_names(predictions, boxes, detections, outcomes)
        detectors[role] = DetectorResult(
            detections, predictions.list_classes(), matches.is_correct, ~matches.is_ignored, outcomes
        )
        if len(detections) and (highest := detections.scores.max()) < options.score:
            notes.append(f"No score of the {role} reaches --score. The highest is {highest:.3g}.")
    if options.stored_frame is None and (rotated_count := (measured.orientations > 1).sum()):
        notes.append(
            f"Images with an EXIF orientation: {rotated_count:,}. Boxes are read in the viewed frame unless "
            "a declared size says otherwise; --stored-frame selects the stored pixels."
        )
    if measured.truncated_count:
        notes.append(
            f"Truncated JPEG files, measured with their missing rows grey: {measured.truncated_count:,}."
        )
    excluded_counts = {
        "ignored": int((~is_counted).sum()),
        "skipped": measured.skipped_count,
        "clipped": measured.clipped_count,
    }
    return Evaluation(
        truth.image_source,
        truth.covered,
        truth.classes,
        boxes,
        measured.features[is_counted],
        detectors,
        options.score,
        excluded_counts,
        notes,
    )
