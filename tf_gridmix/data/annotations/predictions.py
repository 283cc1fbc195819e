"""Predictions, joined to the truth's images and classes under one reading of their numbers."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...utils.validation import validate_choice, validate_integer
from .boxes import BOX_FORMATS, Annotations
from .image_sources import normalize_name
from .truth import Boxes, Truth, create_boxes, find_image_indices
from .yolo import is_in_range

LAYOUT_CHOICES = {
    "prediction_format": BOX_FORMATS,
    "score_column": ["last", "second"],
    "score_scale": ["probability", "percent", "logit"],
    "image_ids": ["truth", "stem"],
}
MISSING_IMAGE_CHOICES = ("empty", "skip")
MAX_EMPTY_IMAGE_SHARE = 0.1
# Ultralytics writes these, and not 1 to 80, when it validates on COCO.
_COCO_CATEGORY_IDS = [key for key in range(1, 91) if key not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


@dataclasses.dataclass(frozen=True)
class Layout:
    """How to read the numbers of predictions. Each field is an option, and None is the format's default."""

    prediction_format: str | None = None
    class_offset: int | None = None
    score_column: str | None = None
    score_scale: str | None = None
    image_ids: str | None = None

    def __post_init__(self) -> None:
        for name, choices in LAYOUT_CHOICES.items():
            if (value := getattr(self, name)) is not None:
                validate_choice(name, value, choices)
        if self.class_offset is not None:
            validate_integer("class_offset", self.class_offset, -1000)

    def get_given_options(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


class Predictions:
    """One detector's predictions.

    Attributes:
        requested: The options that the user gave.
        layout: `requested`, completed with the defaults of the format.
    """

    def __init__(
        self, annotations: Annotations, truth: Truth, requested: Layout, class_map: Mapping[str, str]
    ) -> None:
        self.annotations, self.truth, self.requested = annotations, truth, requested
        self.class_map = {normalize_name(str(key)): str(name) for key, name in class_map.items()}
        self._image_indices: dict[str | None, np.ndarray] = {}
        self._names_by_id, offset = self._select_class_names()
        shares_ids = annotations.image_key == "id" and not set(annotations.images).isdisjoint(
            truth.annotations.image_ids or ()
        )
        default = Layout(
            annotations.box_format, offset, "last", "probability", "truth" if shares_ids else "stem"
        )
        self.layout = dataclasses.replace(default, **requested.get_given_options())

    def _select_class_names(self) -> tuple[dict[str, str] | None, int]:
        """Return names by id, or None to join by id, and the first id's offset from those ids."""
        annotations, truth = self.annotations, self.truth
        is_ultralytics = annotations.format_name == "Ultralytics"
        if not truth.has_names:
            if annotations.classes and (annotations.format_name == "COCO" or not annotations.has_class_ids):
                raise ValueError(f"{truth.annotations.source} has class ids but no names. Pass --names.")
            return None, int(is_ultralytics)
        if not annotations.names and truth.annotations.format_name == "COCO":
            # YOLO counts from 0 whatever ids a COCO file has, so it never shares them.
            return {} if annotations.format_name == "YOLO" else truth.names_by_id, 0
        names = annotations.names or truth.names_by_id
        if is_ultralytics and len(names) == len(_COCO_CATEGORY_IDS) and names.get("0") == "person":
            coco_names = {str(key): names.get(str(index), "") for index, key in enumerate(_COCO_CATEGORY_IDS)}
            used_ids = set(annotations.classes)
            if used_ids <= coco_names.keys() and max(map(int, used_ids)) > len(names):
                return coco_names, 0
        return names, int(is_ultralytics)

    def resolve_class_names(self, layout: Layout) -> list[str | None]:
        """Return the name of each of `annotations.classes`, or None for an id that has none."""
        annotations, truth_classes = self.annotations, set(self.truth.classes)
        names: list[str | None] = []
        for key in annotations.classes:
            name: str | None = key
            if annotations.has_class_ids:
                key = str(int(key) - layout.class_offset) if key.isdecimal() and layout.class_offset else key
                is_name = self._names_by_id is None or key in truth_classes
                name = (self._names_by_id or {}).get(key, key if is_name else None)
            names.append(name and self.class_map.get(name := normalize_name(name), name))
        return names

    def list_classes(self) -> list[str]:
        """Return the truth's classes, followed by the predictions' own."""
        return [*self.truth.classes, *(name or "" for name in self.resolve_class_names(self.layout))]

    def find_image_indices(self, layout: Layout) -> np.ndarray:
        """Return the index among the images of each of `annotations.images`, or -1."""
        annotations, truth, mode = self.annotations, self.truth, layout.image_ids
        if mode not in self._image_indices:
            if mode == "truth" and annotations.image_key == "id":
                ids = truth.annotations.image_ids or []
                by_id = dict(zip(ids, truth.image_indices.tolist(), strict=False))
                if len(by_id) < len(ids):
                    raise ValueError(
                        f"The files in {truth.annotations.source} reuse image ids, which "
                        f"{annotations.source} refers to. Pass one split's file as the truth."
                    )
                indices = np.array([by_id.get(key, -1) for key in annotations.images], int)
            else:
                indices = find_image_indices(annotations, truth.image_source, lambda _, i: truth.covered[i])
            self._image_indices[mode] = indices
        return self._image_indices[mode]

    def create_boxes(self, layout: Layout, inherits_sizes: bool, rows: np.ndarray | slice) -> Boxes:
        """Return `rows` as `layout` reads them. An image that the truth lacks gets the index -1.

        Labels index into `list_classes`. If `inherits_sizes`, predictions that declare no image size are
        in the truth's frame.
        """
        annotations = self.annotations
        assert annotations.scores is not None and layout.prediction_format is not None
        boxes, scores = annotations.boxes[rows], annotations.scores[rows]
        if layout.score_column == "second":
            boxes, scores = np.column_stack([boxes[:, 1:], scores]), boxes[:, 0]
        if layout.score_scale != "probability":
            scores = scores / 100 if layout.score_scale == "percent" else (1 + np.tanh(scores / 2)) / 2
        selected = dataclasses.replace(
            annotations,
            image=annotations.image[rows],
            label=annotations.label[rows],
            boxes=boxes,
            box_format=layout.prediction_format,
            scores=scores,
            crowd=None,
            difficult=None,
        )
        images = self.find_image_indices(layout)
        labels = self.truth.find_labels([name or "" for name in self.resolve_class_names(layout)])
        labels = np.where(labels < 0, len(self.truth.classes) + np.arange(len(labels)), labels)
        sizes = self.truth.sizes[images] * inherits_sizes if annotations.sizes is None else annotations.sizes
        return create_boxes(selected, images, labels, sizes)

    def validate_keys(self) -> None:
        """Raise if `layout` leaves ids undefined, or shares no image or no class with the truth."""
        annotations, truth, source = self.annotations, self.truth, self.annotations.source
        if not len(annotations.image):
            return
        if self.layout.image_ids == "truth" and annotations.image_key == "id":
            # Ids that fit only in part are numbered differently, so the rest would join the wrong images.
            declared = set(truth.annotations.image_ids or ())
            if unknown := [key for key in annotations.images if key not in declared]:
                raise ValueError(
                    f"{source} has the image id {unknown[0]}, which {truth.annotations.source} lacks. Use "
                    "the truth's ids, add a 'file_name' to each row, or pass --image-ids stem for file stems."
                )
        images = self.find_image_indices(self.layout)
        if not truth.covered[images[images >= 0]].any():
            raise ValueError(f"No image in {source} is in the truth. Example: {annotations.images[0]}")
        names = self.resolve_class_names(self.layout)
        if None in names:
            raise ValueError(
                f"{source} has the class id {annotations.classes[names.index(None)]}, which has no name. "
                "Name the ids with --prediction-names or --names, or give the first id with --class-offset."
            )
        if unknown := [
            name for name in self.class_map.values() if name not in (*truth.classes, *self.class_map)
        ]:
            raise ValueError(f"--class-map has the target {unknown[0]!r}, which is no class of the truth.")
        if (truth.find_labels([name or "" for name in names]) < 0).all():
            raise ValueError(
                f"No class in {source} is in the truth: it has {names[:5]}, not {truth.classes[:5]}. "
                "Rename them with --class-map PREDICTED=TRUE."
            )

    def find_unevaluated_images(self, missing_images: str | None) -> np.ndarray:
        """Return a mask of the truth's images that the detector was not run on."""
        annotations, truth = self.annotations, self.truth
        is_missing, images = truth.covered.copy(), self.find_image_indices(self.layout)
        is_missing[images[images >= 0]] = False
        if missing_images is not None or not is_missing.any() or not len(images):
            return is_missing & (missing_images == "skip")
        splits = truth.find_splits()
        is_unevaluated = is_missing & ~np.isin(splits, splits[truth.covered & ~is_missing])
        # These formats can list an image without detections, so an absent image is ambiguous, unless the
        # writer has evidently just dropped the few such images.
        ambiguous = np.intersect1d(np.flatnonzero(is_missing & ~is_unevaluated), truth.boxes.image)
        drops_empty_images = len(np.unique(annotations.image)) == len(images)
        max_absent_count = MAX_EMPTY_IMAGE_SHARE * len(images) * drops_empty_images
        if annotations.format_name in ("COCO", "arrays") and len(ambiguous) > max_absent_count:
            raise ValueError(
                f"{len(ambiguous):,} annotated images, such as {truth.image_source.names[ambiguous[0]]}, "
                f"are not listed in {annotations.source}. Pass --missing-images skip if they were not "
                "evaluated, or --missing-images empty if they had no detections."
            )
        return is_unevaluated

    def join_boxes(self, inherits_sizes: bool, missing_images: str | None) -> tuple[Boxes, list[str]]:
        """Return the predictions on the truth's images, and notes on what did not join."""
        annotations, truth, source = self.annotations, self.truth, self.annotations.source
        boxes, notes = self.create_boxes(self.layout, inherits_sizes, slice(None)), list(annotations.notes)
        is_yolo_default = annotations.format_name == "YOLO" and self.requested.prediction_format is None
        if is_yolo_default and not (is_valid := is_in_range(annotations.boxes)).all():
            raise ValueError(
                f"{annotations.images[annotations.image[is_valid.argmin()]]}: coordinates must be "
                "fractions of the image, not pixels. Select another format with --prediction-format."
            )
        is_evaluated = (boxes.image >= 0) & truth.covered[boxes.image]
        if not is_evaluated.all():
            count, boxes = (~is_evaluated).sum(), boxes[is_evaluated]
            notes.append(f"Boxes in {source} that are on images outside the evaluation: {count:,}.")
        names = [name or "" for name in self.resolve_class_names(self.layout)]
        labels = truth.find_labels(names)
        if unknown := sorted({name for name, label in zip(names, labels, strict=True) if label < 0}):
            notes.append(
                f"Classes in {source} that the truth lacks count as false positives: {_join_names(unknown)}."
            )
        if absent := [truth.classes[label] for label in np.setdiff1d(truth.boxes.label, labels)]:
            notes.append(f"True classes that never occur in {source}: {_join_names(absent)}.")
        listed = self.find_image_indices(self.layout)
        if missing_images is None and (unlisted_count := len(np.setdiff1d(truth.boxes.image, listed))):
            notes.append(
                f"Annotated images that are absent from {source} count as having no detections: "
                f"{unlisted_count:,}. If they were not evaluated, pass --missing-images skip."
            )
        return boxes, notes


def _join_names(names: list[str]) -> str:
    return ", ".join(names[:5]) + f" and {len(names) - 5} more" * (len(names) > 5)
