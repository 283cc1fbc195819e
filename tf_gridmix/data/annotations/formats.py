"""Choosing the reader for a source of boxes, which may be the root directory of an export."""

import dataclasses
from itertools import filterfalse
from pathlib import Path
from typing import Any

import numpy as np

from ..images import find_files
from .arrays import read_arrays
from .boxes import Annotations, ReaderOptions, merge_annotations
from .class_names import NAME_LISTS, YAML_SUFFIXES, read_names
from .coco import is_coco_file, read_coco
from .cvat import is_cvat_file, read_cvat
from .image_sources import ImageSource
from .splits import get_split_name
from .table import is_box_table, read_table
from .voc import read_voc
from .yolo import is_label_file, read_yolo

# In order of priority. A prediction run's JSON always has scores, while its text files may lack them.
_TRUTH_SUFFIXES = (".xml", ".txt", ".json", ".csv", ".tsv")
_PREDICTION_SUFFIXES = (".json", ".txt", ".csv", ".tsv")


def read_boxes(source: Any, role: str, image_source: ImageSource, options: ReaderOptions) -> Annotations:
    """Read a path or arrays: as truth if `role` is "truth", and else as scored predictions."""
    if isinstance(source, str | Path):
        annotations = _read_path(Path(source), role != "truth", image_source, options)
    else:
        annotations = read_arrays(source, role, len(image_source.names), options)
    scores = 0 if annotations.scores is None else annotations.scores
    if not (is_finite := np.isfinite(annotations.boxes).all(1) & np.isfinite(scores)).all():
        name = annotations.images[annotations.image[is_finite.argmin()]]
        raise ValueError(f"{annotations.source}: a box of image {name} is not finite.")
    return annotations


def _read_path(path: Path, scored: bool, image_source: ImageSource, options: ReaderOptions) -> Annotations:
    if not path.exists():
        raise ValueError(f"{path} does not exist.")
    if path.suffix.lower() in YAML_SUFFIXES and path.is_file():
        options = dataclasses.replace(options, names=options.names or read_names(path))
        path = path.parent
    suffixes = _PREDICTION_SUFFIXES if scored else _TRUTH_SUFFIXES
    candidates = find_files(path, _TRUTH_SUFFIXES) if path.is_dir() else [path]
    for suffix in suffixes:
        files = [file for file in candidates if file.suffix.lower() == suffix]
        if files := _select_files(path, files, suffix, image_source) if path.is_dir() else files:
            annotations = _read_files(path, files, suffix, scored, options)
            if skipped := sorted(filterfalse(_is_metadata_file, set(candidates) - set(files))):
                examples = ", ".join(file.relative_to(path).as_posix() for file in skipped[:3])
                annotations.notes.append(
                    f"{path} is read as {annotations.format_name}. "
                    f"Other files in it that are not read as boxes: {len(skipped):,} ({examples})."
                )
            return annotations
    if scored and path.is_dir() and not any(path.iterdir()):  # YOLO's output when it detects nothing.
        return read_yolo(path, [], scored, options)
    formats = "COCO JSON, CSV" + ", Pascal VOC or CVAT XML" * (not scored)
    raise ValueError(f"Expected {formats} or YOLO text at {path}.")


def _is_metadata_file(path: Path) -> bool:
    return path.name.lower() in NAME_LISTS or "ImageSets" in path.parts


def _select_files(root: Path, files: list[Path], suffix: str, image_source: ImageSource) -> list[Path]:
    """Return those of a directory's `files`, all with `suffix`, that hold boxes."""
    if suffix == ".xml":
        return files
    if suffix == ".txt":
        files = [file for file in files if is_label_file(file, image_source)]
        files = [file for file in files if "labels" in file.relative_to(root).parts] or files
        return files if any(image_source.has_stem(file.stem) or file.stat().st_size for file in files) else []
    return list(filter(is_coco_file if suffix == ".json" else is_box_table, files))


def _read_files(
    root: Path, files: list[Path], suffix: str, scored: bool, options: ReaderOptions
) -> Annotations:
    if suffix == ".txt":
        return read_yolo(root, files, scored, options)
    if suffix == ".xml" and not is_cvat_file(files[0]):
        return read_voc(root, files, options)
    if scored and len(files) > 1:
        raise ValueError(f"{root} holds several predictions, such as {files[0]} and {files[1]}. Pass one.")
    parts = []
    for file in files:
        if suffix == ".xml":
            part = read_cvat(file)
        else:
            part = (read_coco if suffix == ".json" else read_table)(file, scored, options)
        # Of a single file, only the name and its directory can be a split's.
        parents = file.parent.relative_to(root).parts if root.is_dir() else file.absolute().parts[-2:-1]
        part.splits = [get_split_name([*parents, file.stem])] * len(part.images)
        parts.append(part)
    return merge_annotations(str(root), parts)
