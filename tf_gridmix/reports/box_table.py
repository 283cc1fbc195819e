"""`boxes.csv`: one row for each true box that counts."""

import csv
import re
from pathlib import Path

import numpy as np

from ..sensitivity.evaluation import Evaluation
from ..sensitivity.features import FEATURES
from ..sensitivity.outcomes import OUTCOMES

COLUMNS = (
    "image",
    "class",
    "xmin",
    "ymin",
    "xmax",
    "ymax",
    *FEATURES,
    "score",
    "predicted_class",
    "iou",
    "outcome",
)
# A formula, a Boolean, or digits that a spreadsheet would convert to a number or a date.
_CONVERTED_TEXT = re.compile(r"\s*[=+\-@'].*|[\t\r].*|true|false|(?=.*\d)[\d\s.,:/%e+-]+", re.I | re.S)
_PLAIN_INTEGER = re.compile(r"0|[1-9]\d{0,10}")


def escape_spreadsheet_text(text: str) -> str:
    """Return `text`, after an apostrophe if a spreadsheet would evaluate or change it."""
    return f"'{text}" if _CONVERTED_TEXT.fullmatch(text) and not _PLAIN_INTEGER.fullmatch(text) else text


def write_box_table(path: Path, evaluation: Evaluation) -> None:
    boxes, detector = evaluation.boxes, evaluation.detectors["predictions"]
    outcomes, has_detection = detector.outcomes, detector.outcomes.detection >= 0
    detections = detector.detections[outcomes.detection[has_detection]]
    images, classes = (
        np.array([escape_spreadsheet_text(name) for name in names], object)
        for names in (evaluation.image_source.names, detector.classes)
    )
    detection_columns = np.full((3, len(boxes)), "", object)
    detection_columns[0, has_detection] = detections.scores
    detection_columns[1, has_detection] = classes[detections.label]
    detection_columns[2, has_detection] = outcomes.iou[has_detection].round(4)
    columns = [
        images[boxes.image],
        classes[boxes.label],
        *boxes.corners.round(3).T,
        *evaluation.features.round(7).T,
        *detection_columns,
        np.array(OUTCOMES, object)[outcomes.outcome],
    ]
    # Without the byte order mark, Excel does not read the file as UTF-8.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS)
        writer.writerows(zip(*(column.tolist() for column in columns), strict=True))
