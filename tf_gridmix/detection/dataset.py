"""A directory with a detection set, in any format, as training and test splits."""

import dataclasses
import functools
import hashlib
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..data.annotations.boxes import ReaderOptions
from ..data.annotations.image_sources import FileImageSource
from ..data.annotations.truth import Boxes, Truth
from ..data.dataset import TEST_SHARE
from ..data.memmap_writer import MemmapWriter
from ..data.split_names import assign_splits
from ..sensitivity.measurement import MeasuredBoxes
from ..utils.parallel import map_parallel

SIDE_MULTIPLE = 16  # The detector's largest stride


@dataclasses.dataclass(frozen=True)
class Frame:
    """One image's truth, in its own viewed pixels."""

    name: str
    size: tuple[int, int]
    scale: float  # From those pixels to the detector's.
    boxes: Boxes


@dataclasses.dataclass(frozen=True)
class DetectionData:
    classes: list[str]
    frames: list[Frame]
    images: np.ndarray  # (N, H, W, 3), each scaled into the top left corner
    train: np.ndarray
    test: np.ndarray
    notes: list[str]  # On how the files were read
    split_note: str

    @functools.cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.classes, self.train.tolist(), self.test.tolist())).encode())
        for image, frame in zip(self.images, self.frames, strict=True):
            for array in (image, frame.boxes.corners, frame.boxes.label, frame.boxes.ignored):
                digest.update(array.tobytes())
        return digest.hexdigest()[:16]

    def with_hashed_split(self) -> Self:
        """Return this data with a test split that is held out by the hash of each image's name."""
        order = np.argsort([hashlib.sha256(frame.name.encode()).hexdigest() for frame in self.frames])
        test_size = max(1, round(TEST_SHARE * len(order)))
        note = f"No training and test splits were given, so {TEST_SHARE:.0%} of the images are held out."
        return dataclasses.replace(
            self, train=np.sort(order[test_size:]), test=np.sort(order[:test_size]), split_note=note
        )

    def to_coco(self) -> dict[str, Any]:
        """Return the test split as a COCO data set."""
        images, annotations = [], list[dict[str, Any]]()
        for index in self.test.tolist():
            frame, boxes = self.frames[index], self.frames[index].boxes
            images.append(
                {"id": index, "file_name": frame.name, "width": frame.size[0], "height": frame.size[1]}
            )
            for row in range(len(boxes)):
                box = to_coco_box(index, boxes.label[row], boxes.corners[row])
                flags = {"iscrowd": int(boxes.crowd[row]), "ignore": int(boxes.ignored[row])}
                annotations.append({"id": len(annotations) + 1, **box, **flags})
        categories = [{"id": label, "name": name} for label, name in enumerate(self.classes)]
        return {"images": images, "annotations": annotations, "categories": categories}


def to_coco_box(image: int, label: int, corners: np.ndarray) -> dict[str, Any]:
    bbox = [round(float(value), 3) for value in (*corners[:2], *(corners[2:] - corners[:2]))]
    return {"image_id": int(image), "category_id": int(label), "bbox": bbox}


def load_detection_data(root: Path, side: int, options: ReaderOptions, verbose: bool) -> DetectionData:
    """Read the set, with its images scaled so that the median one's longer side is `side`."""
    image_source = FileImageSource(root)
    truth = Truth(root, image_source, options)
    measured = MeasuredBoxes(truth.boxes, image_source, is_stored=False, verbose=verbose)
    boxes, indices = measured.boxes, np.flatnonzero(truth.covered).tolist()
    if len(sizes := measured.sizes[np.unique(boxes.image)]) < 2:
        raise ValueError(f"{root} needs at least two images with boxes.")
    median_size = np.median(sizes, 0)
    multiples = np.ceil(median_size * side / median_size.max() / SIDE_MULTIPLE).astype(int)
    width, height = (multiples * SIDE_MULTIPLE).tolist()

    def load_frame(index: int) -> tuple[np.ndarray, Frame]:
        image, canvas = image_source[index].load_image("RGB").image, np.zeros((height, width, 3), "uint8")
        scale = min(width / image.width, height / image.height)
        resized = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
        canvas[: resized.height, : resized.width] = resized
        rows = slice(*np.searchsorted(boxes.image, [index, index + 1]))
        return canvas, Frame(image_source.names[index], image.size, scale, boxes[rows])

    writer = MemmapWriter((height, width), verbose)
    images, frames = writer.write_samples(map_parallel(load_frame, indices), len(indices))
    splits = truth.find_splits()[indices]
    train_names, test_names = assign_splits(np.unique(splits).tolist())
    train, test = (np.flatnonzero(np.isin(splits, names)) for names in (train_names, test_names))
    split_note = (
        f"The training split is {' and '.join(train_names)}, and the test split {' and '.join(test_names)}."
    )
    if unused_count := len(splits) - len(train) - len(test):
        split_note += f" Images in neither, which are skipped: {unused_count:,}."
    data = DetectionData(truth.classes, list(frames), images, train, test, truth.notes, split_note)
    return data if len(train) and len(test) else data.with_hashed_split()
