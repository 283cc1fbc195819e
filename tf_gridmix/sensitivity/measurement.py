"""One pass over the images, which converts the true boxes to pixels and measures their features."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from threading import Event
from typing import NamedTuple

import numpy as np

from ..data.annotations.frames import to_viewed_pixels
from ..data.annotations.image_sources import FileImageSource, ImageArray, ImageFile, ImageSource
from ..data.annotations.truth import Boxes
from ..utils.parallel import map_parallel
from ..utils.progress import track_progress
from .features import measure_geometry, measure_overlap, measure_photometry
from .matching import clip_boxes, compute_areas

FILES_PER_PROCESS = 500  # Below this, process start-up dominates.


class _ImageBoxes(NamedTuple):
    source: ImageFile | ImageArray
    corners: np.ndarray
    declared: np.ndarray
    crowd: np.ndarray
    is_stored: bool


class _Measurement(NamedTuple):
    size: tuple[int, int]
    orientation: int
    is_truncated: bool
    values: np.ndarray  # Brightness, clarity and overlap; NaN for a box whose declared size does not fit.


@functools.cache
def _raise_malloc_threshold() -> None:
    """Allocate and free one large block, once in each process.

    glibc then keeps blocks up to that size, instead of mapping and page-faulting each image's buffers anew.
    """
    bytes(16 * 2**20)


def _measure_image(boxes: _ImageBoxes) -> _Measurement:
    _raise_malloc_threshold()
    image, orientation, is_truncated = boxes.source.load_image("L")
    viewed = to_viewed_pixels(
        boxes.corners, boxes.declared, np.array([image.size]), np.array([orientation]), boxes.is_stored
    )
    corners = clip_boxes(viewed, np.array([[0, 0, *image.size]]))
    is_usable, values = (compute_areas(corners) > 0) & ~boxes.crowd, np.zeros((len(corners), 3))
    values[is_usable, :2] = measure_photometry(np.asarray(image), corners[is_usable])
    values[is_usable, 2] = measure_overlap(corners[is_usable])
    values[np.isnan(viewed[:, 0])] = np.nan
    return _Measurement(image.size, orientation, is_truncated, values)


def _split_by_image(boxes: Boxes) -> list[slice]:
    """Return each image's rows of boxes that are sorted by image."""
    edges = [*np.flatnonzero(np.diff(boxes.image, prepend=-1)).tolist(), len(boxes)]
    return [slice(*pair) for pair in itertools.pairwise(edges)]


class MeasuredBoxes:
    """The true boxes that have an area, in viewed pixels, with their `(N, 6)` features. No image is kept.

    Attributes:
        sizes: Each image's viewed width and height, or 0 for an image without boxes, which is not opened.
        orientations: Each image's EXIF code.
        windows: For each box, the rectangle to clip detections to, or None if no box was clipped.
    """

    def __init__(
        self,
        boxes: Boxes,
        image_source: ImageSource,
        is_stored: bool,
        verbose: bool,
        cancel: Event | None = None,
    ) -> None:
        self.image_source, image_count = image_source, len(image_source.names)
        self.sizes, self.orientations = np.zeros((image_count, 2)), np.ones(image_count, int)
        self.truncated_count = 0
        values = self._measure_images(boxes, is_stored, verbose, cancel or Event())
        viewed = self.to_viewed_pixels(boxes, "the truth", is_stored).corners
        frames = np.hstack([np.zeros((len(boxes), 2)), self.sizes[boxes.image]])
        corners = clip_boxes(viewed, frames)
        is_usable, is_clipped = compute_areas(corners) > 0, (abs(corners - viewed) > 0.01).any(1)
        self.skipped_count, self.clipped_count = int((~is_usable).sum()), int((is_clipped & is_usable).sum())
        self.boxes = dataclasses.replace(boxes, corners=corners)[is_usable]
        geometry = measure_geometry(self.boxes.corners, frames[is_usable, 2:])
        # Rounded, so that values which differ only by floating-point error tie.
        self.features = np.hstack([values[is_usable, :2], geometry, values[is_usable, 2:]]).round(10)
        # A detection is clipped only against a box that was, so that valid truth gives COCO's results.
        windows = np.where(is_clipped[:, None], frames, np.inf * np.array([-1, -1, 1, 1]))
        self.windows = windows[is_usable] if self.clipped_count else None

    def _measure_images(self, boxes: Boxes, is_stored: bool, verbose: bool, cancel: Event) -> np.ndarray:
        source, values, slices = self.image_source, np.zeros((len(boxes), 3)), _split_by_image(boxes)
        indices = [boxes.image[rows.start] for rows in slices]
        tasks = (
            _ImageBoxes(
                source[index], boxes.corners[rows], boxes.declared[rows], boxes.crowd[rows], is_stored
            )
            for index, rows in zip(indices, slices, strict=True)
        )
        process_count = len(slices) // FILES_PER_PROCESS if isinstance(source, FileImageSource) else 0
        with closing(
            map_parallel(_measure_image, tasks, 64 if process_count > 1 else 8, process_count)
        ) as results:
            progress = track_progress(
                "Measuring boxes", results, total=len(slices), unit="image", show=verbose
            )
            for result, index, rows in zip(progress, indices, slices, strict=True):
                self.sizes[index], self.orientations[index], is_truncated, values[rows] = result
                self.truncated_count += is_truncated
                if cancel.is_set():
                    raise CancelledError
                if np.isnan(result.values[0, 2]):
                    break  # `to_viewed_pixels` raises the error.
        return values

    def to_viewed_pixels(self, boxes: Boxes, source: str, is_stored: bool) -> Boxes:
        """Return `boxes` with corners in viewed pixels. Raise if their declared image size is wrong."""
        sizes = self.sizes.take(boxes.image, 0)
        # An image without true boxes has no size, and every detection on it is a false positive.
        declared = np.where(sizes > 0, boxes.declared, 0)
        corners = to_viewed_pixels(boxes.corners, declared, sizes, self.orientations[boxes.image], is_stored)
        if len(rows := np.flatnonzero(np.isnan(corners[:, 0]))):
            declared_size, actual_size = ("{:g}x{:g}".format(*size[rows[0]]) for size in (declared, sizes))
            raise ValueError(
                f"{self.image_source.names[boxes.image[rows[0]]]} is {actual_size} pixels, but its size in "
                f"{source} is {declared_size}, so the boxes would be misaligned. Use the annotated images."
            )
        return dataclasses.replace(boxes, corners=corners)


@contextmanager
def measure_in_background(
    boxes: Boxes, image_source: ImageSource, is_stored: bool, verbose: bool
) -> Iterator[Future[MeasuredBoxes]]:
    """Yield the future `MeasuredBoxes`. Leaving the block cancels an unfinished measurement."""
    with ThreadPoolExecutor(1) as pool:
        cancel = Event()
        try:
            yield pool.submit(MeasuredBoxes, boxes, image_source, is_stored, verbose, cancel)
        finally:
            cancel.set()
