"""COCO JSON: a data set, a list of results, or Ultralytics' variant of that list."""

import itertools
import os
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from .boxes import Annotations, ReaderOptions, compute_polygon_corners, encode_categories, read_text
from .class_names import find_names


# Declaring only the fields in use lets the parser skip the others, and name the path of a bad value.
class _Box(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, float, float, float] | None = None
    segmentation: msgspec.Raw = msgspec.Raw(b"null")  # Parsed only where `bbox` is absent.
    score: float | None = None
    iscrowd: bool | float | None = False
    ignore: bool | float | None = False
    file_name: str | None = None
    category_name: str | None = None


class _RunLengths(msgspec.Struct):
    size: tuple[int, int]
    counts: str | list[int]


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: float | None = 0
    height: float | None = 0


class _Category(msgspec.Struct):
    id: int | str
    name: str | int


class _DataSet(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Box]
    categories: list[_Category]


def is_coco_file(path: Path) -> bool:
    """Return whether a JSON file holds annotations, unlike an export's notes or a run's settings."""
    text = read_text(path)
    return '"image_id"' in text or ('"annotations"' in text and '"images"' in text) or text.strip() == "[]"


def _compute_mask_box(box: _Box) -> tuple[float, ...]:
    """Return the xywh bounding rectangle of a row's polygons or run-length encoding."""
    mask = msgspec.json.decode(box.segmentation, type=_RunLengths | list[list[float]] | None)
    if isinstance(mask, _RunLengths):
        from pycocotools import mask as coco_mask

        encoded: Any = {"size": list(mask.size), "counts": mask.counts}
        if isinstance(mask.counts, list):
            encoded = coco_mask.frPyObjects(encoded, *mask.size)
        return tuple(coco_mask.toBbox(encoded))
    if len(coordinates := [value for polygon in mask or () for value in polygon]) < 2:
        raise msgspec.DecodeError(f"a row of image {box.image_id} has neither 'bbox' nor 'segmentation'")
    left, top, right, bottom = compute_polygon_corners(coordinates)
    return left, top, right - left, bottom - top


def read_coco(path: Path, scored: bool, options: ReaderOptions) -> Annotations:
    try:
        content = msgspec.json.decode(read_text(path), type=_DataSet | list[_Box], strict=False)
        rows = content if isinstance(content, list) else content.annotations
        coordinates = itertools.chain.from_iterable([row.bbox or _compute_mask_box(row) for row in rows])
        boxes = np.fromiter(coordinates, float, 4 * len(rows)).reshape(-1, 4)
    except msgspec.DecodeError as error:
        raise ValueError(f"{path} is not valid COCO JSON: {error}") from None
    if isinstance(content, list) and not scored:
        raise ValueError(
            f"{path} is a list of results. The truth needs 'images', 'annotations' and 'categories'."
        )
    images, image = encode_categories([row.image_id for row in rows])
    classes, label = encode_categories([row.category_id for row in rows])
    annotations = Annotations(str(path), "COCO", images, classes, image, label, boxes, "xywh")
    annotations.has_class_ids = True
    if scored:
        scores = [row.score for row in rows]
        if None in scores:
            raise ValueError(f"{path}: prediction {scores.index(None)} has no 'score'. Is it the truth?")
        annotations.scores = np.array(scores, float)
    else:
        annotations.crowd = np.array([bool(row.iscrowd) for row in rows], bool)
        annotations.difficult = np.array([bool(row.ignore) for row in rows], bool)
    if isinstance(content, list):
        _set_result_keys(annotations, rows, path, options)
    else:
        _set_dataset_keys(annotations, content, path)
    return annotations


def _set_result_keys(annotations: Annotations, rows: list[_Box], path: Path, options: ReaderOptions) -> None:
    """Identify images and classes by name where every row has one, and else by id."""
    annotations.format_name, annotations.image_key = "COCO results", "id"
    annotations.names = options.names
    if rows and all(row.file_name for row in rows):
        annotations.images, annotations.image = encode_categories([row.file_name for row in rows])
        annotations.image_key = "name"
        if all(_is_stem(*pair) for pair in {(row.image_id, row.file_name or "") for row in rows}):
            annotations.format_name, annotations.names = "Ultralytics", find_names(path.parent, options)
    if rows and all(row.category_name for row in rows):
        annotations.classes, annotations.label = encode_categories([row.category_name for row in rows])
        annotations.has_class_ids = False


def _is_stem(image_id: int | str, file_name: str) -> bool:
    stem = os.path.splitext(file_name)[0]
    return image_id == stem or (stem.isdecimal() and image_id == int(stem))


def _set_dataset_keys(annotations: Annotations, content: _DataSet, path: Path) -> None:
    image_ids, class_ids = (
        [str(entry.id) for entry in part] for part in (content.images, content.categories)
    )
    annotations.image = _map_ids_to_indices(path, "image", annotations.images, image_ids)[annotations.image]
    _map_ids_to_indices(path, "category", annotations.classes, class_ids)
    annotations.images, annotations.image_ids = [entry.file_name for entry in content.images], image_ids
    annotations.names = {str(entry.id): str(entry.name) for entry in content.categories}
    sizes = [(entry.width or 0, entry.height or 0) for entry in content.images]
    annotations.sizes = np.array(sizes).reshape(-1, 2)


def _map_ids_to_indices(path: Path, kind: str, used: list[str], declared: list[str]) -> np.ndarray:
    """Return the index of each used id among the declared ids. Raise on a duplicate or undeclared id."""
    indices = {key: index for index, key in enumerate(declared)}
    if len(indices) < len(declared):
        duplicate = next(key for index, key in enumerate(declared) if indices[key] != index)
        raise ValueError(f"{path} declares the {kind} id {duplicate} twice.")
    if unknown := [key for key in used if key not in indices]:
        raise ValueError(f"{path} has boxes with the {kind} id {unknown[0]}, which it does not declare.")
    return np.array([indices[key] for key in used], int)
