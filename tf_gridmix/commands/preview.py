"""`preview`: what each method does to some images."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
from PIL import Image, ImageOps

from ..data.annotations.boxes import ReaderOptions
from ..data.annotations.image_sources import FileImageSource
from ..data.annotations.truth import Truth
from ..data.images import find_files, read_rgb
from ..reports.gallery import Gallery, draw_gallery
from ..sensitivity.measurement import MeasuredBoxes
from ..training.registry import METHODS
from ..utils.validation import validate_integer

WIDTH, HEIGHT, FEATURE_STRIDE = 288, 192, 8
MAX_IMAGES, IMAGES_PER_DIRECTORY = 12, 4


class _Sample(NamedTuple):
    name: str
    image: Image.Image
    corners: np.ndarray = np.zeros((0, 4))


def preview(
    images: Sequence[str | Path] = (),
    *,
    annotations: str | Path | None = None,
    out: str | Path | None = None,
    seed: int = 6,
) -> Gallery:
    """Draw each method on some images, with the weights of their labels.

    Args:
        images: Up to 12 image files, or directories to take the first four from. Each is cropped to
            `(192, 288, 3)`. With fewer than two, scikit-learn's sample photos are added.
        annotations: Boxes to draw, in any format that `sensitivity_report` takes as `truth`. `images` is
            then their directory, of which the first four images with boxes are shown.
        out: The file to save the picture in, if any.
        seed: Selects the masks. The default shows both of GridMix's patterns.

    Returns:
        The picture, which displays itself in a notebook.

    Example:
        >>> gm.preview(out="preview.png").png[1:4]
        b'PNG'
    """
    seed = validate_integer("seed", seed, 0)
    given = [Path(path) for path in ([images] if isinstance(images, str | Path) else images)]
    corners_by_path = (
        dict.fromkeys(_list_images(given)) if annotations is None else _read_corners(given, annotations)
    )
    if out is not None and Path(out).resolve() in [path.resolve() for path in corners_by_path]:
        raise ValueError(f"The output {out} would overwrite one of the images.")
    samples = [
        _Sample(path.stem, read_rgb(path), *(() if corners is None else (corners,)))
        for path, corners in corners_by_path.items()
    ]
    if len(samples) < 2:
        from sklearn.datasets import load_sample_image

        photos = [
            _Sample(name, Image.fromarray(load_sample_image(f"{name}.jpg"))) for name in ("china", "flower")
        ]
        samples += photos[len(samples) :]

    batch = _create_batch(samples)
    columns = {"Original": batch}
    for entry in METHODS.values():
        for title, options in entry.previews.items():
            assert entry.layer is not None
            layer = entry.layer(**options, data_format="channels_last", seed=seed)
            columns[title] = _overlay_feature_mask(layer, batch) if entry.acts_on_features else layer(batch)
    gallery = draw_gallery(
        {
            title: keras.tree.map_structure(keras.ops.convert_to_numpy, column)
            for title, column in columns.items()
        },
        [sample.name for sample in samples],
    )
    if out is not None:
        gallery.save(Path(out))
    return gallery


def _list_images(given: list[Path]) -> list[Path]:
    paths = [
        file
        for path in given
        for file in (find_files(path)[:IMAGES_PER_DIRECTORY] if path.is_dir() else [path])
    ]
    if len(paths) > MAX_IMAGES or (given and not paths):
        raise ValueError(f"Expected 1 to {MAX_IMAGES} images. Found {len(paths)}.")
    return paths


def _read_corners(given: list[Path], annotations: str | Path) -> dict[Path, Any]:
    """Return the boxes of the first annotated images, in pixels of the image as viewed."""
    if len(given) != 1 or not given[0].is_dir():
        raise ValueError(
            f"With `annotations`, `images` must be one directory. Received: {list(map(str, given))}"
        )
    image_source = FileImageSource(given[0])
    boxes = Truth(annotations, image_source, ReaderOptions()).boxes
    if not len(indices := np.unique(boxes.image)[:IMAGES_PER_DIRECTORY]):
        raise ValueError(f"{annotations} holds no box.")
    boxes = MeasuredBoxes(
        boxes[np.isin(boxes.image, indices)], image_source, is_stored=False, verbose=False
    ).boxes
    return {image_source.paths[index]: boxes.corners[boxes.image == index] for index in indices}


def _create_batch(samples: list[_Sample]) -> dict[str, Any]:
    """Crop each sample to the common size. A box's label is the index of its image."""
    size, box_count = np.array([WIDTH, HEIGHT]), max(1, *(len(sample.corners) for sample in samples))
    boxes, labels = (
        np.full((len(samples), box_count, 4), -1.0, "float32"),
        np.full((len(samples), box_count), -1),
    )
    for index, (_, image, corners) in enumerate(samples):
        scale = (size / image.size).max()
        fitted = ((corners.reshape(-1, 2, 2) - np.divide(image.size, 2)) * scale + size / 2).clip(0, size)
        fitted = fitted[(fitted[:, 1] > fitted[:, 0]).all(1)].reshape(-1, 4)
        boxes[index, : len(fitted)], labels[index, : len(fitted)] = fitted, index
    return {
        "images": np.stack([np.asarray(ImageOps.fit(sample.image, (WIDTH, HEIGHT))) for sample in samples]),
        "labels": np.eye(len(samples)),
        "bounding_boxes": {"boxes": boxes, "labels": labels},
    }


def _overlay_feature_mask(layer: keras.Layer, batch: dict[str, Any]) -> dict[str, Any]:
    """Return `batch` with the mask that `layer` draws for a coarse feature map."""
    features = np.ones(
        (len(batch["images"]), HEIGHT // FEATURE_STRIDE, WIDTH // FEATURE_STRIDE, 1), "float32"
    )
    is_kept = keras.ops.convert_to_numpy(layer(features, training=True) > 0)
    return {**batch, "images": batch["images"] * is_kept.repeat(FEATURE_STRIDE, 1).repeat(FEATURE_STRIDE, 2)}
