"""The options of an analysis, and reading and checking its inputs."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..data.annotations.boxes import BOX_FORMATS, ReaderOptions
from ..data.annotations.class_names import ClassNames, resolve_class_names
from ..data.annotations.formats import read_boxes
from ..data.annotations.frames import STORED_FRAMES
from ..data.annotations.image_sources import create_image_source
from ..data.annotations.predictions import MISSING_IMAGE_CHOICES, Layout, Predictions
from ..data.annotations.truth import Boxes, Truth
from ..utils.validation import validate_choice, validate_number, validate_positive
from .misreadings import BASELINE_ADVICE, check_layout, check_score_scale

type PerDetector[T] = T | tuple[T | None, T | None] | None


@dataclasses.dataclass(frozen=True)
class AnalysisOptions:
    """The options of `tf_gridmix.sensitivity_report`, which describes them."""

    iou: float = 0.5
    score: float = 0.5
    names: ClassNames | None = None
    box_format: str | None = None
    prediction_names: ClassNames | None = None
    class_map: Mapping[str, str] | None = None
    prediction_format: PerDetector[str] = None
    class_offset: PerDetector[int] = None
    score_column: PerDetector[str] = None
    score_scale: PerDetector[str] = None
    image_ids: PerDetector[str] = None
    missing_images: str | None = None
    stored_frame: str | None = None

    def __post_init__(self) -> None:
        validate_positive("iou", self.iou, 1)
        validate_number("score", self.score)
        choices = {
            "box_format": BOX_FORMATS,
            "missing_images": MISSING_IMAGE_CHOICES,
            "stored_frame": STORED_FRAMES,
        }
        for name in choices:
            if (value := getattr(self, name)) is not None:
                validate_choice(name, value, choices[name])

    def get_layout(self, role: str) -> Layout:
        """Return the layout of the predictions or the baseline. Each option is one value, or a pair."""
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(Layout)}
        for name, value in values.items():
            if isinstance(value, list | tuple):
                if len(value) not in (1, 2):
                    raise ValueError(f"`{name}` must be one value or a pair. Received: {name}={value!r}")
                values[name] = value[-1 if role == "baseline" else 0]
        return Layout(**values)

    def to_settings(self) -> dict[str, Any]:
        """Return the options to record in `results.json`."""
        settings = {name: x for name, x in vars(self).items() if x is not None and not name.endswith("names")}
        return settings | {"iou": float(self.iou), "score": float(self.score)}


class JoinedPredictions(NamedTuple):
    predictions: Predictions
    detections: Boxes
    notes: list[str]


def read_truth(images: Any, sources: dict[str, Any], options: AnalysisOptions) -> Truth:
    """Read `sources["truth"]`, and join it to the images."""
    names = resolve_class_names(options.names)
    # Beside a model's output in memory, `names` are that model's, and do not replace the truth's own.
    replaces_names = isinstance(sources["predictions"], str | Path)
    reader_options = ReaderOptions(names if replaces_names else {}, names, options.box_format)
    return Truth(sources["truth"], create_image_source(images), reader_options)


def read_predictions(
    truth: Truth, sources: dict[str, Any], options: AnalysisOptions
) -> dict[str, JoinedPredictions]:
    """Read, check and join the predictions and any baseline. Unevaluated images are removed from `truth`."""
    names = resolve_class_names(options.prediction_names) or resolve_class_names(options.names)
    advice, by_role = BASELINE_ADVICE * ("baseline" in sources), {}
    for role in filter(sources.__contains__, ("predictions", "baseline")):
        layout = options.get_layout(role)
        reader_options = ReaderOptions(names, box_format=layout.prediction_format or options.box_format)
        annotations = read_boxes(sources[role], role, truth.image_source, reader_options)
        by_role[role] = Predictions(annotations, truth, layout, options.class_map or {})
        check_layout(by_role[role], options.iou, options.stored_frame, advice)
        by_role[role].validate_keys()
    is_unevaluated = np.any([x.find_unevaluated_images(options.missing_images) for x in by_role.values()], 0)
    if is_unevaluated.any():
        truth.exclude_images(is_unevaluated)
        truth.notes.append(
            f"Images that are skipped, since the detector was not run on them: {is_unevaluated.sum():,}, "
            f"such as {truth.image_source.names[is_unevaluated.argmax()]}. "
            "To count them, pass --missing-images empty."
        )
    joined = {}
    for role, predictions in by_role.items():
        detections, notes = predictions.join_boxes(options.stored_frame is None, options.missing_images)
        if 0 <= options.score <= 1:  # Any other threshold is on the scores' own scale.
            check_score_scale(predictions, detections.scores, advice)
        joined[role] = JoinedPredictions(predictions, detections, notes)
    return joined
