"""Missed boxes in their surroundings, with the true box and the nearest detection drawn."""

import io

import numpy as np
from PIL import Image, ImageDraw

from ..sensitivity.evaluation import Evaluation
from ..sensitivity.features import FEATURES
from ..sensitivity.outcomes import OUTCOMES
from ..sensitivity.statistics import assign_buckets
from .page import Figures

MAX_CROP_COUNT, CROP_SIDE = 12, 150
CONTEXT_FACTOR, MIN_CONTEXT_SIDE = 2.0, 48
TRUE_COLOUR, PREDICTED_COLOUR, BACKGROUND_COLOUR = "#00e050", "#ff30ff", "#e8ebef"


def draw_crop(image: Image.Image, true: np.ndarray, predicted: np.ndarray | None) -> Image.Image:
    """Return a square around the `true` corners, with both boxes drawn."""
    side = np.clip(CONTEXT_FACTOR * (true[2:] - true[:2]).max(), MIN_CONTEXT_SIDE, None).clip(
        0, max(image.size)
    )
    # The square stays inside the image where it fits, and is centred on the image where it does not.
    slack = np.array(image.size) - side
    origin = np.where(slack > 0, ((true[:2] + true[2:] - side) / 2).clip(0, slack.clip(0)), slack / 2)
    scale, region = CROP_SIDE / side, np.hstack([origin.clip(0), np.minimum(origin + side, image.size)])
    size = ((region[2:] - region[:2]) * scale).round().clip(1).astype(int)
    crop = Image.new("RGB", (CROP_SIDE, CROP_SIDE), BACKGROUND_COLOUR)
    left, top = ((region[:2] - origin) * scale).round().astype(int).tolist()
    crop.paste(image.resize(size.tolist(), box=tuple(region.tolist()), reducing_gap=2), (left, top))
    for corners, colour in ((predicted, PREDICTED_COLOUR), (true, TRUE_COLOUR)):
        if corners is not None:
            outline = ((corners - np.tile(origin, 2)) * scale).clip(-2, CROP_SIDE + 1)
            ImageDraw.Draw(crop).rectangle(outline.tolist(), outline=colour, width=2)
    return crop


def build_missed_box_figures(evaluation: Evaluation, feature: str, bucket: int) -> Figures:
    """Return an evenly spaced sample of the misses in one bucket of `feature`."""
    boxes, detector = evaluation.boxes, evaluation.detectors["predictions"]
    values, detections = evaluation.features[:, FEATURES.index(feature)], detector.detections
    missed = np.flatnonzero((assign_buckets(values) == bucket) & ~detector.is_hit)
    missed = missed[np.argsort(values[missed], kind="stable")]
    items = []
    for row in missed[np.linspace(0, len(missed) - 1, min(len(missed), MAX_CROP_COUNT)).astype(int)]:
        image_index, detection = boxes.image[row], detector.outcomes.detection[row]
        width, height = boxes.corners[row, 2:] - boxes.corners[row, :2]
        caption = (
            f"{evaluation.classes[boxes.label[row]]} in {evaluation.image_source.names[image_index]}, "
            f"{width:.0f}x{height:.0f} px, {feature} {values[row]:.3g}: "
            f"{OUTCOMES[detector.outcomes.outcome[row]]}"
        )
        if detection >= 0:
            caption += (
                f" ({detector.classes[detections.label[detection]]}, "
                f"score {detections.scores[detection]:.2f}, IoU {detector.outcomes.iou[row]:.2f})"
            )
        image, buffer = evaluation.image_source[image_index].load_image("RGB").image, io.BytesIO()
        predicted = detections.corners[detection] if detection >= 0 else None
        draw_crop(image, boxes.corners[row], predicted).save(buffer, "png", compress_level=1)
        items.append((buffer.getvalue(), caption))
    note = "The true box is green, and the nearest detection magenta. boxes.csv lists every box."
    return Figures(f"Missed boxes from the worst {feature} bucket", items, note)
