"""Boxes in memory, as Keras, keras-hub, torchvision and Hugging Face return them."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .boxes import Annotations, ReaderOptions, encode_categories

_SCORE_KEYS = ("confidence", "scores")
_COLUMN_KEYS = ("boxes", "labels", *_SCORE_KEYS, "iscrowd", "num_detections", "file_name")


class _ImageBoxes(NamedTuple):
    boxes: np.ndarray
    labels: list[Any]
    values: np.ndarray  # Scores, or the truth's crowd flags


def to_numpy(x: Any) -> np.ndarray:
    if hasattr(x, "detach"):  # NumPy reads no torch tensor that is on a GPU, in a graph or in bfloat16.
        x = x.detach().cpu()
        return np.asarray(x.float() if x.is_floating_point() and x.element_size() < 4 else x)
    return np.asarray(x)


def read_arrays(content: Any, role: str, image_count: int, options: ReaderOptions) -> Annotations:
    """Read a dict of batches, a list with an entry for each image, or a dict of entries by file name."""
    scored = role != "truth"
    file_names, entries = _split_entries(content, role)
    if file_names is None and len(entries) != image_count:
        raise ValueError(
            f"`{role}` has {len(entries)} entries, for {image_count} images. "
            "Pass one for each image, or add a 'file_name' to each."
        )
    parts = [_read_entry(entry, f"{role}, image {index}", scored) for index, entry in enumerate(entries)]
    values = np.concatenate([np.empty(0), *(part.values for part in parts)])
    classes, label = encode_categories([label for part in parts for label in part.labels])
    return Annotations(
        f"the {role}",
        "arrays",
        [str(index) for index in range(image_count)] if file_names is None else file_names,
        classes,
        np.repeat(np.arange(len(parts)), [len(part.boxes) for part in parts]),
        label,
        np.concatenate([np.empty((0, 4)), *(part.boxes for part in parts)]),
        options.box_format or "xyxy",
        scores=values if scored else None,
        crowd=None if scored else values > 0,
        image_key="index" if file_names is None else "name",
        has_class_ids=all(key.isdecimal() for key in classes),
        names=options.names or options.default_names,
    )


def _split_entries(content: Any, role: str) -> tuple[list[str] | None, list[Any]]:
    """Return the file names, if there are any, and each image's entry."""
    if isinstance(content, Mapping) and "pred_boxes" in content:
        raise ValueError(
            f"`{role}` is a model's raw output. Pass the result of its processor's "
            "`post_process_object_detection(outputs, threshold=0, target_sizes=...)`."
        )
    if isinstance(content, Mapping) and "boxes" in content:
        columns = {key: list(content[key]) for key in _COLUMN_KEYS if key in content}
        if len(set(lengths := [len(values) for values in columns.values()])) > 1:
            raise ValueError(f"The keys {list(columns)} of `{role}` have the unequal lengths {lengths}.")
        content = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    elif isinstance(content, Mapping) and all(isinstance(key, str | os.PathLike) for key in content):
        return [os.fspath(key) for key in content], list(content.values())
    if not isinstance(content, list | tuple):
        raise ValueError(
            f"`{role}` must be a path, a dict of batches with 'boxes', a list with an entry for each "
            f"image, or a dict of entries by file name. Received a {type(content).__name__}."
        )
    file_names = [
        entry["file_name"] for entry in content if isinstance(entry, Mapping) and "file_name" in entry
    ]
    if 0 < len(file_names) < len(content):
        raise ValueError(
            f"Only {len(file_names)} of the {len(content)} entries of `{role}` have a 'file_name'."
        )
    return [str(name) for name in file_names] or None, list(content)


def _read_entry(entry: Any, location: str, scored: bool) -> _ImageBoxes:
    """Return one image's boxes without their padding."""
    if isinstance(entry, list) and all(isinstance(row, Mapping) and "box" in row for row in entry):
        entry = {  # The output of a Hugging Face pipeline.
            "boxes": [[row["box"][key] for key in ("xmin", "ymin", "xmax", "ymax")] for row in entry],
            "labels": [row["label"] for row in entry],
            "scores": [row["score"] for row in entry],
        }
    keys = list(entry) if isinstance(entry, Mapping) else []
    value_key = next((key for key in (_SCORE_KEYS if scored else ("iscrowd",)) if key in keys), None)
    if not {"boxes", "labels"} <= set(keys) or (scored and value_key is None):
        expected = "'boxes', 'labels' and 'confidence' or 'scores'" if scored else "'boxes' and 'labels'"
        raise ValueError(
            f"{location}: expected the keys {expected}. Received: {keys or type(entry).__name__}"
        )
    boxes, labels = to_numpy(entry["boxes"]).astype(float), to_numpy(entry["labels"]).reshape(-1)
    values = to_numpy(entry[value_key]).astype(float).reshape(-1) if value_key else np.zeros(len(labels))
    if (boxes.size and boxes.shape[-1] != 4) or not boxes.size / 4 == len(labels) == len(values):
        raise ValueError(
            f"{location}: expected (N, 4) boxes with N labels. Received {boxes.shape} and {labels.shape}."
        )
    is_valid = np.arange(len(labels)) < to_numpy(entry.get("num_detections", len(labels))).item()
    if labels.dtype.kind in "iuf":
        is_valid &= labels >= 0  # Keras pads with -1.
        labels = labels.astype(int)
    return _ImageBoxes(boxes.reshape(-1, 4)[is_valid], labels[is_valid].tolist(), values[is_valid])
