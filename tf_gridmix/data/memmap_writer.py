"""Decoded images in a memory-mapped temporary file, so that a data set may be larger than memory."""

import itertools
import tempfile
from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image

from ..utils.progress import track_progress

MAX_AUTOMATIC_SIDE = 128
SIZE_SAMPLE_COUNT = 32


class MemmapWriter:
    """Writes streams of images to disk at one size: the given one, or one that suits the first stream."""

    def __init__(self, size: tuple[int, int] | None, verbose: bool) -> None:
        self.size, self.verbose = size, verbose

    def resize_image(self, image: np.ndarray) -> np.ndarray:
        image = image.reshape(*image.shape[:2], -1)
        if self.size is None or image.shape[:2] == self.size:
            return image
        if image.dtype == np.uint8 and image.shape[2] == 3:
            return np.asarray(Image.fromarray(image).resize(self.size[::-1]))
        planes = [Image.fromarray(plane.astype("float32")) for plane in np.moveaxis(image, 2, 0)]
        resized = np.stack(
            [np.asarray(plane.resize(self.size[::-1], Image.Resampling.BILINEAR)) for plane in planes], 2
        )
        return (resized if image.dtype.kind == "f" else resized.round()).astype(image.dtype)

    def choose_size(self, sizes: list[tuple[int, ...]]) -> None:
        if self.size is None and sizes:
            median_size = np.median(sizes, 0)
            scale = min(1, MAX_AUTOMATIC_SIDE / median_size.max())
            height, width = (max(1, round(side * scale)) for side in median_size)
            self.size = height, width

    def write_samples(
        self, samples: Iterable[tuple[np.ndarray, Any]], total: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the `(N, H, W, C)` memory map and the labels of `(image, label)` samples."""
        samples, labels = iter(samples), list[Any]()
        first_samples = list(itertools.islice(samples, 1 if self.size else SIZE_SAMPLE_COUNT))
        if not first_samples:
            raise ValueError("The data set is empty.")
        self.choose_size([image.shape[:2] for image, _ in first_samples])
        first = self.resize_image(first_samples[0][0])
        with tempfile.TemporaryFile() as file:
            stream = itertools.chain(first_samples, samples)
            for image, label in track_progress("Reading images", stream, total=total, show=self.verbose):
                resized = self.resize_image(image)
                if resized.shape != first.shape:
                    raise ValueError(f"Image {len(labels)} has shape {resized.shape}, not {first.shape}.")
                file.write(resized.astype(first.dtype, copy=False).tobytes())
                labels.append(label)
            file.flush()
            return np.memmap(file, first.dtype, "r", shape=(len(labels), *first.shape)), np.array(labels)
