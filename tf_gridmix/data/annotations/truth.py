"""The true boxes, joined to their images."""

import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..split_names import get_split_role
from .boxes import Annotations, ReaderOptions, to_corners
from .formats import read_boxes
from .image_sources import FileImageSource, ImageSource, normalize_name
from .splits import get_split_name, list_directory_splits, read_listed_splits

MAX_BOXES_PER_IMAGE = 10_000


@dataclasses.dataclass(frozen=True)
class Boxes:
    """Boxes whose `image` is an index into the images, and whose `label` is an index into the classes."""

    image: np.ndarray
    label: np.ndarray
    corners: np.ndarray
    scores: np.ndarray
    crowd: np.ndarray
    ignored: np.ndarray  # Crowds and difficult boxes: neither hits nor misses.
    declared: np.ndarray  # (N, 2): the width and height that `corners` refer to, 1 if relative, 0 if unknown

    def __len__(self) -> int:
        return len(self.image)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(**{name: values[rows] for name, values in vars(self).items()})


def create_boxes(
    annotations: Annotations, images: np.ndarray, labels: np.ndarray, sizes: np.ndarray
) -> Boxes:
    """Return `annotations` as `Boxes`, given the index and size of each image and the index of each class."""
    unset = np.zeros(len(annotations.image), bool)
    crowd, difficult = (unset if x is None else x for x in (annotations.crowd, annotations.difficult))
    is_relative = annotations.box_format.startswith("rel_")
    return Boxes(
        images[annotations.image],
        labels[annotations.label],
        to_corners(annotations.boxes, annotations.box_format),
        np.ones(len(unset)) if annotations.scores is None else annotations.scores,
        crowd,
        crowd | difficult,
        np.ones((len(unset), 2), "float32") if is_relative else sizes.astype("float32")[annotations.image],
    )


def find_image_indices(
    annotations: Annotations, image_source: ImageSource, is_preferred: Callable[[int, int], bool]
) -> np.ndarray:
    """Return the index in `image_source` of each of `annotations.images`, or -1.

    `is_preferred(entry, index)` selects among images that an entry's name fits equally.
    """
    if annotations.image_key == "index":
        if not image_source.is_ordered:
            raise ValueError(
                f"The entries of {annotations.source} have no 'file_name', and a directory has no order. "
                "Add a 'file_name' to each, or pass `images` as a list of paths in the same order."
            )
        return np.arange(len(annotations.images))
    indices = []
    for entry, name in enumerate(annotations.images):
        index = image_source.find_index(name, functools.partial(is_preferred, entry))
        if index is None and annotations.aliases:
            index = image_source.find_index(annotations.aliases[entry])
        indices.append(-1 if index is None else index)
    counts = Counter(indices)
    if duplicates := [
        n for n, i in zip(annotations.images, indices, strict=True) if i >= 0 and counts[i] > 1
    ]:
        raise ValueError(
            f"{annotations.source} has more than one entry for the same image: {', '.join(duplicates[:2])}"
        )
    return np.array(indices, int)


def _simplify_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name.casefold())


class Truth:
    """The true boxes, sorted by image, and what predictions need in order to be joined to them.

    Attributes:
        covered: For each image, whether it is evaluated.
        sizes: For each image, its declared width and height, or 0.
        image_indices: For each of `annotations.images`, its index among the images, or -1.
    """

    def __init__(self, source: Any, image_source: ImageSource, options: ReaderOptions) -> None:
        self._source, self.image_source = source, image_source
        self.annotations = annotations = read_boxes(source, "truth", image_source, options)
        self.notes = list(annotations.notes)
        self.image_indices = find_image_indices(annotations, image_source, self._is_in_split)
        self._check_missing_images()
        self.names_by_id = annotations.names if annotations.has_class_ids else {}
        self.has_names = bool(self.names_by_id) or not (annotations.has_class_ids and annotations.classes)
        used_names = [self.names_by_id.get(key, key) for key in annotations.classes]
        self.classes = sorted(set(map(normalize_name, [*used_names, *self.names_by_id.values()])))
        sizes = np.zeros((len(annotations.images), 2)) if annotations.sizes is None else annotations.sizes
        boxes = create_boxes(annotations, self.image_indices, self.find_labels(used_names), sizes)
        boxes = boxes[boxes.image >= 0]
        self.boxes = boxes[np.argsort(boxes.image, kind="stable")]
        if len(boxes) and (counts := np.bincount(boxes.image)).max() > MAX_BOXES_PER_IMAGE:
            raise ValueError(
                f"{image_source.names[counts.argmax()]} has {counts.max():,} true boxes, "
                f"which exceeds the limit of {MAX_BOXES_PER_IMAGE:,}."
            )
        is_found = self.image_indices >= 0
        self.covered = np.zeros(len(image_source.names), bool)
        self.covered[self.image_indices[is_found]] = True
        if annotations.format_name == "YOLO":  # Beside labelled images, one without a file has no objects.
            directories = np.array([name.rpartition("/")[0] for name in image_source.names])
            self.covered = np.isin(directories, directories[self.covered]) | options.is_legacy
        self.sizes = np.zeros((len(image_source.names), 2))
        self.sizes[self.image_indices[is_found]] = sizes[is_found]

    def _is_in_split(self, entry: int, index: int) -> bool:
        role = get_split_role(self.annotations.splits[entry]) if self.annotations.splits else None
        image_split = get_split_name(self.image_source.names[index].split("/")[:-1])
        return role is not None and role == get_split_role(image_split)

    def _check_missing_images(self) -> None:
        """Raise if an image with boxes is absent, unless the caller has listed a subset of the images."""
        annotations = self.annotations
        if not len(missing := np.unique(annotations.image[self.image_indices[annotations.image] < 0])):
            return
        examples = ", ".join(annotations.images[entry] for entry in missing[:3])
        message = (
            f"{len(missing):,} annotated images are not in {self.image_source.source}, such as {examples}"
        )
        if not self.image_source.is_list or (self.image_indices < 0).all():
            raise ValueError(f"{message}.")
        self.notes.append(f"{message}, and are skipped.")

    def find_labels(self, names: list[str]) -> np.ndarray:
        """Return the index of each name among `classes`, or -1.

        Case and separators are disregarded where no name is equal and only one is similar.
        """
        counts = Counter(map(_simplify_name, self.classes))
        exact = {name: index for index, name in enumerate(self.classes)}
        similar = {key: index for name, index in exact.items() if counts[key := _simplify_name(name)] == 1}
        normalized = map(normalize_name, names)
        return np.array([exact.get(name, similar.get(_simplify_name(name), -1)) for name in normalized], int)

    def find_splits(self) -> np.ndarray:
        """Return each image's split or an empty string, from lists or else from paths."""
        image_source, splits = self.image_source, list_directory_splits(self.image_source.names)
        is_on_disk = isinstance(self._source, str | Path)
        if is_on_disk and isinstance(image_source, FileImageSource):
            if listed := read_listed_splits(Path(self._source), image_source):
                return np.array([listed.get(index, "") for index in range(len(splits))])
            for index, split in zip(self.image_indices, self.annotations.splits or (), strict=False):
                if split and index >= 0:
                    splits[index] = split
        return np.array(splits)

    def exclude_images(self, is_excluded: np.ndarray) -> None:
        self.covered = self.covered & ~is_excluded
        self.boxes = self.boxes[self.covered[self.boxes.image]]
