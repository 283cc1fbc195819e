"""Checks that a low recall comes from the detector, and not from a misreading of its output."""

import contextlib
import dataclasses
import itertools
import shlex
from collections import Counter

import numpy as np

from ..data.annotations.frames import is_on_stored_pixels
from ..data.annotations.predictions import LAYOUT_CHOICES, Layout, Predictions
from ..data.annotations.truth import Boxes
from .matching import match_boxes
from .measurement import MeasuredBoxes
from .outcomes import HIT, WRONG_CLASS, Outcomes

SAMPLE_IMAGE_COUNT = 48
MIN_GAIN_RATIO = 1.5
BASELINE_ADVICE = " These options take two values where the baseline differs: the predictions', then its own."


def _list_layouts(predictions: Predictions) -> list[Layout]:
    """Return every layout that differs from the current one only in options that the user left unset."""
    annotations, layout = predictions.annotations, predictions.layout
    assert layout.class_offset is not None
    alternatives: dict[str, list] = {"prediction_format": LAYOUT_CHOICES["prediction_format"]}
    if annotations.has_class_ids and annotations.format_name != "COCO":
        alternatives["class_offset"] = [layout.class_offset + 1, layout.class_offset - 1]
    if annotations.format_name == "YOLO":
        alternatives["score_column"] = ["second"]
    if annotations.image_key == "id" and layout.image_ids == "truth":
        with contextlib.suppress(ValueError):  # The ids are no unambiguous stems.
            predictions.find_image_indices(dataclasses.replace(layout, image_ids="stem"))
            alternatives["image_ids"] = ["stem"]
    given = predictions.requested.get_given_options()
    choices = [
        dict.fromkeys([value, *(() if name in given else alternatives.get(name, ()))])
        for name, value in vars(layout).items()
    ]
    return [Layout(*values) for values in itertools.product(*choices)]


def _select_top_detections(detections: Boxes, box_counts: np.ndarray) -> Boxes:
    """Keep as many of an image's best detections as it has true boxes, whatever the scores' scale."""
    order = np.lexsort((-detections.scores, detections.image))
    images = detections.image[order]
    return detections[order[np.arange(len(order)) - np.searchsorted(images, images) < box_counts[images]]]


def _format_options(layout: Layout, names: list[str]) -> str:
    return " ".join(f"--{name.replace('_', '-')} {getattr(layout, name)}" for name in names)


def check_layout(predictions: Predictions, iou: float, stored_frame: str | None, advice: str) -> None:
    """Raise if another layout matches far more true boxes, on a sample of the images."""
    truth, annotations, layouts = predictions.truth, predictions.annotations, _list_layouts(predictions)
    images = {x.image_ids: predictions.find_image_indices(x) for x in layouts}
    candidates = np.intersect1d(truth.boxes.image, np.concatenate(list(images.values())))
    if len(layouts) == 1 or not len(candidates) or not len(annotations.image):
        return
    sample = candidates[:: -(-len(candidates) // SAMPLE_IMAGE_COUNT)]
    boxes = truth.boxes[np.isin(truth.boxes.image, sample)]
    measured = MeasuredBoxes(
        boxes, truth.image_source, is_on_stored_pixels("truth", stored_frame), verbose=False
    )
    box_counts = np.bincount(boxes.image, minlength=len(truth.covered))
    rows = {mode: np.flatnonzero(np.isin(x, sample)[annotations.image]) for mode, x in images.items()}

    def count_matches(layout: Layout) -> int:
        detections = predictions.create_boxes(layout, stored_frame is None, rows[layout.image_ids])
        detections = measured.to_viewed_pixels(
            _select_top_detections(detections, box_counts),
            annotations.source,
            is_on_stored_pixels("predictions", stored_frame),
        )
        return int(match_boxes(measured.boxes, detections, iou, measured.windows).is_correct.sum())

    def list_changes(layout: Layout) -> list[str]:
        return [name for name, value in vars(layout).items() if value != getattr(predictions.layout, name)]

    box_count, current_count = int((~measured.boxes.ignored).sum()), count_matches(predictions.layout)
    if MIN_GAIN_RATIO * current_count > box_count:
        return
    counts = {layout: count_matches(layout) for layout in layouts[1:]}
    best = max(counts, key=lambda layout: (counts[layout], -len(list_changes(layout))))
    # Four standard errors guard against chance. A small sample needs a quarter of its boxes instead.
    min_gain = max(3, min(box_count / 4, 4 * (counts[best] + current_count) ** 0.5))
    if counts[best] >= max(MIN_GAIN_RATIO * current_count, current_count + min_gain):
        current, likely = (_format_options(x, list_changes(best)) for x in (predictions.layout, best))
        raise ValueError(
            f"With {current}, {current_count:,} of {box_count:,} sampled true boxes are matched by "
            f"{annotations.source}, but {counts[best]:,} are with {likely}. "
            f"Pass {likely}, or confirm the first.{advice}"
        )


def check_score_scale(predictions: Predictions, scores: np.ndarray, advice: str) -> None:
    """Raise if `scores`, as the layout reads them, are not probabilities."""
    low, high = scores.min(initial=1), scores.max(initial=0)
    if low < -1e-3 or high > 1 + 1e-3:
        likely = "percent" if low >= 0 and high <= 100 else "logit"
        raise ValueError(
            f"The scores of {predictions.annotations.source} range from {low:.3g} to {high:.3g}, but --score "
            f"is a probability. Select their scale with --score-scale, which is likely {likely}.{advice}"
        )


def check_class_names(predictions: Predictions, truth: Boxes, detections: Boxes, outcomes: Outcomes) -> None:
    """Raise if a predicted class consistently covers one other true class, and neither has hits."""
    classes, true_class_count = predictions.list_classes(), len(predictions.truth.classes)
    box_counts = np.bincount(truth.label, minlength=len(classes))
    hit_counts = np.bincount(truth.label[outcomes.outcome == HIT], minlength=len(classes))
    is_predicted = np.bincount(detections.label, minlength=len(classes)) > 0
    is_wrong = outcomes.outcome == WRONG_CLASS
    confusions = Counter(
        zip(detections.label[outcomes.detection[is_wrong]], truth.label[is_wrong], strict=True)
    )
    renames: dict[str, str] = {}
    gain = 0
    for (predicted, true), count in confusions.most_common():
        is_synonym = predicted >= true_class_count and not is_predicted[true]
        min_count = max(2, box_counts[true] / 5) if is_synonym else max(5, box_counts[true] / 2)
        is_settled = classes[predicted] in (*predictions.class_map.values(), *renames)
        if not is_settled and count >= max(min_count, 10 * (hit_counts[predicted] + hit_counts[true])):
            renames[classes[predicted]] = classes[true]
            gain += count
    if renames:
        pairs, example = shlex.join(f"{old}={new}" for old, new in renames.items()), next(iter(renames))
        raise ValueError(
            f"The classes of {predictions.annotations.source} seem to be named or numbered differently from "
            f"the truth's: {hit_counts.sum():,} boxes match, and {gain:,} more with --class-map {pairs}. "
            f"Pass that, correct --prediction-names, or keep a class with "
            f"{shlex.quote(f'{example}={example}')}."
        )
