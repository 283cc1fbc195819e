"""YOLO text, with one file for each image."""

import re
from pathlib import Path

import numpy as np

from .boxes import (
    Annotations,
    ReaderOptions,
    compute_polygon_corners,
    encode_categories,
    read_prefix,
    read_text,
)
from .class_names import NAME_LISTS, YAML_SUFFIXES, find_names, iterate_metadata_files, read_dataset_yaml
from .image_sources import ImageSource

_ROW_START = re.compile(r"\s*\d[\d.]*([ \t,;]+[-+.\d][-+.\deE]*){4}")


def is_label_file(path: Path, image_source: ImageSource) -> bool:
    """Return whether a text file holds labels, unlike a licence, an image list or a class list."""
    if image_source.has_stem(path.stem) and path.name.lower() not in NAME_LISTS:
        return True
    prefix = read_prefix(path)
    return not prefix.strip() or bool(_ROW_START.match(prefix))


def is_in_range(boxes: np.ndarray) -> np.ndarray:
    """Return whether each of `(N, 4)` boxes can be in fractions of the image."""
    return ((boxes >= -1) & (boxes <= 2)).all(1)


def _has_keypoints(directory: Path) -> bool:
    paths = (path for paths in iterate_metadata_files(directory) for path in paths)
    return any("kpt_shape" in read_dataset_yaml(path) for path in paths if path.suffix in YAML_SUFFIXES)


def _parse_row(line: str, scored: bool, has_keypoints: bool) -> list[float]:
    """Return the class, the box and, if `scored`, the score. A polygon becomes its bounding rectangle."""
    try:
        values = list(map(float, line.split()))
    except ValueError:
        values = []
    coordinate_count = len(values) - 1 - scored
    if coordinate_count > 4 and has_keypoints:
        del values[5 : len(values) - scored]
    elif coordinate_count > 4 and coordinate_count % 2 == 0:
        left, top, right, bottom = compute_polygon_corners(values[1 : len(values) - scored])
        values[1 : len(values) - scored] = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    elif coordinate_count != 4:
        columns = "class x_centre y_centre width height" + " score" * scored
        raise ValueError(f"expected '{columns}', or a polygon instead of the box, separated by spaces")
    if values[0] < 0 or not values[0].is_integer():
        raise ValueError("the class must be an integer from 0")
    return values


def _read_label_file(path: Path, scored: bool, has_keypoints: bool, names: dict[str, str]) -> np.ndarray:
    rows = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not line.strip():
            continue
        try:
            rows.append(row := _parse_row(line, scored, has_keypoints))
            # Predictions are validated after the search for another layout, which gives better advice.
            if not scored and not is_in_range(np.array([row[1:5]]))[0]:
                raise ValueError("coordinates must be fractions of the image from 0 to 1, not pixels")
            if not scored and names and str(int(row[0])) not in names:
                raise ValueError(f"the class is not among the {len(names)} class names")
        except ValueError as error:
            raise ValueError(f"{path}, line {number}: {error}. Found: {line[:80]!r}") from None
    return np.array(rows).reshape(-1, 5 + scored)


def read_yolo(source: Path, files: list[Path], scored: bool, options: ReaderOptions) -> Annotations:
    directory = source if source.is_dir() else source.parent
    names = find_names(directory, options)
    if not names and files:  # Roboflow's Darknet export keeps the names in each split's directory.
        names = find_names(files[0].parent, options)
    has_keypoints = _has_keypoints(directory)
    tables = [_read_label_file(path, scored, has_keypoints, names) for path in files]
    table = np.concatenate([np.empty((0, 5 + scored)), *tables])
    image, notes = np.repeat(np.arange(len(files)), [len(rows) for rows in tables]), []
    if not scored and not options.is_legacy:
        first_rows = np.sort(np.unique(np.column_stack([image, table]), axis=0, return_index=True)[1])
        if repeat_count := len(table) - len(first_rows):
            notes.append(f"Repeated rows in {source}, each read as one box: {repeat_count:,}.")
        image, table = image[first_rows], table[first_rows]
    classes, label = encode_categories(table[:, 0].astype(int).tolist())
    return Annotations(
        str(source),
        "YOLO",
        [str(path.absolute()) for path in files],
        classes,
        image,
        label,
        table[:, 1:5],
        "rel_center_xywh",
        scores=table[:, 5] if scored else None,
        has_class_ids=True,
        names=names,
        notes=notes,
    )
