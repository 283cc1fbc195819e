"""The images under the boxes: a directory, a list of paths, or arrays."""

import itertools
import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ..images import SUFFIXES, find_files, is_truncated, open_image, to_8_bit
from .arrays import to_numpy

# Directories that differ between an image's path and its annotation's, though the two belong together.
_ROLE_DIRECTORIES = {"images", "labels", "jpegimages", "annotations"}


class LoadedImage(NamedTuple):
    image: Image.Image  # With its EXIF orientation applied
    orientation: int  # The EXIF code
    is_truncated: bool = False


class ImageFile(NamedTuple):
    path: Path

    def load_image(self, mode: str) -> LoadedImage:
        with open_image(self.path) as image:
            if mode == "L":
                image.draft("L", None)  # A JPEG stores luma as a separate plane.
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
            ImageOps.exif_transpose(image, in_place=True)
            orientation = orientation if orientation in range(1, 9) else 1
            return LoadedImage(to_8_bit(image, mode), orientation, is_truncated(image))


class ImageArray(NamedTuple):
    pixels: np.ndarray
    scale: np.float32  # To 0..255

    def load_image(self, mode: str) -> LoadedImage:
        pixels = np.atleast_3d(self.pixels)
        pixels = pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., 0]
        pixels = pixels if pixels.dtype == np.uint8 else (pixels * self.scale + 0.5).astype("uint8")
        return LoadedImage(Image.fromarray(pixels).convert(mode), 1)


def normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip())


def _list_parent_names(parts: Sequence[str]) -> list[str]:
    return [normalize_name(part) for part in reversed(parts) if part.lower() not in _ROLE_DIRECTORIES]


class FileImageSource:
    """The images under a directory, or those of a list of paths."""

    def __init__(self, location: Path | list[Path]) -> None:
        if isinstance(location, list):
            self.source, self.paths = "the list of images", [path.absolute() for path in location]
            root = Path(os.path.commonpath([path.parent for path in self.paths]))
        else:
            self.source, self.paths, root = str(location), find_files(location), location
            if not self.paths:
                problem = "holds no images" if location.is_dir() else "is not a directory"
                raise ValueError(f"{location} {problem}.")
        self.is_list, root_depth = isinstance(location, list), len(root.parts)
        self.names = ["/".join(path.parts[root_depth:]) for path in self.paths]
        self._by_stem, self._by_number = defaultdict[str, list[int]](list), defaultdict[int, list[int]](list)
        for index, path in enumerate(self.paths):
            self._by_stem[stem := normalize_name(path.stem)].append(index)
            if stem.isdecimal():
                self._by_number[int(stem)].append(index)

    @property
    def is_ordered(self) -> bool:
        """Whether the caller knows the images' order, so that boxes may be joined to them by index."""
        return self.is_list or all(self._by_number.get(index) == [index] for index in range(len(self.paths)))

    def has_stem(self, stem: str) -> bool:
        return normalize_name(stem) in self._by_stem

    def find_index(self, name: str, is_preferred: Callable[[int], bool] | None = None) -> int | None:
        """Return the image that a file name, an annotation's path or an id refers to.

        Among images with the same stem, the most similar path wins, and `is_preferred` breaks ties.
        """
        *directories, file_name = normalize_name(name).replace("\\", "/").split("/")
        stem, suffix = os.path.splitext(file_name)
        stem = stem if suffix.lower() in (*SUFFIXES, ".xml", ".txt") else file_name
        candidates = self._by_stem.get(stem) or (self._by_number.get(int(name)) if name.isdecimal() else None)
        if not candidates or len(candidates) == 1:
            return candidates[0] if candidates else None

        def score_similarity(index: int) -> tuple[int, bool, bool, bool]:
            path = self.paths[index].absolute()
            parents = [_list_parent_names(directories), _list_parent_names(path.parent.parts)]
            return (
                sum(itertools.takewhile(bool, (a == b for a, b in zip(*parents, strict=False)))),
                normalize_name(path.name) == file_name,
                is_preferred is not None and is_preferred(index),
                self.names[index] == name,
            )

        best, second = sorted(candidates, key=score_similarity, reverse=True)[:2]
        if score_similarity(best) == score_similarity(second):
            raise ValueError(
                f"{name} could mean {self.paths[best]} or {self.paths[second]}. "
                "Pass the images and the truth of one split, or rename one file."
            )
        return best

    def __getitem__(self, index: int) -> ImageFile:
        return ImageFile(self.paths[index])


def _to_channels_last(image: Any) -> np.ndarray:
    pixels = to_numpy(to_8_bit(image, "RGB") if isinstance(image, Image.Image) else image)
    is_channels_first = pixels.ndim == 3 and pixels.shape[0] <= 4 < pixels.shape[2]
    return pixels.transpose(1, 2, 0) if is_channels_first else pixels


class ArrayImageSource:
    """Pillow images, or `(H, W[, C])` or `(C, H, W)` arrays from 0 to 255 or all from 0 to 1."""

    source = "the arrays"
    is_list = False
    is_ordered = True

    def __init__(self, images: Any) -> None:
        self._images = [_to_channels_last(image) for image in images]
        self.names = [str(index) for index in range(len(self._images))]
        shapes = {image.shape for image in self._images}
        if not shapes or any(len(s) not in (2, 3) or s[2:] > (4,) or 0 in s for s in shapes):
            raise ValueError(
                "`images` must be a directory, a list of paths, or images of shape (H, W), (H, W, C) or "
                f"(C, H, W). Received: {shapes}"
            )
        low, high = np.min([x.min() for x in self._images]), np.max([x.max() for x in self._images])
        dtype = self._images[0].dtype
        # One scale for all images, so that a dark one is not assigned to another range.
        max_value = 65535 if dtype == np.uint16 else 1 if dtype.kind == "f" and high <= 1 else 255
        if not (low >= 0 and high <= max_value):
            raise ValueError(
                f"Pixels must be from 0 to 255 or 0 to 1, not normalised. Received {low} to {high}."
            )
        self._scale = np.float32(255 / max_value)

    def has_stem(self, stem: str) -> bool:
        return self.find_index(stem) is not None

    def find_index(self, name: str, is_preferred: Callable[[int], bool] | None = None) -> int | None:
        return int(name) if name.isdecimal() and int(name) < len(self.names) else None

    def __getitem__(self, index: int) -> ImageArray:
        return ImageArray(self._images[index], self._scale)


type ImageSource = FileImageSource | ArrayImageSource


def create_image_source(images: Any) -> ImageSource:
    if isinstance(images, str | Path):
        return FileImageSource(Path(images))
    items = list(images)
    if items and all(isinstance(item, str | os.PathLike) for item in items):
        return FileImageSource([Path(item) for item in items])
    return ArrayImageSource(items)
