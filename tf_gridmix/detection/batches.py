"""The detector's training batches, with their augmentation."""

from typing import Any

import keras
import numpy as np

from ..augment.methods.gridmix import gridmix
from .dataset import DetectionData
from .detector import STRIDE, encode_targets

BATCH_SIZE = 8
JITTER_GAINS = (0.5, 1.5)

type Sample = tuple[np.ndarray, np.ndarray, np.ndarray]  # An image, its corners and its labels


class BoxMixer(keras.Model):
    """GridMix on images with boxes. As a model it is compiled once, on any backend."""

    def __init__(self) -> None:
        super().__init__(dtype="float32")

    def call(self, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        images, boxes, labels, seed = inputs
        mixed = gridmix({"images": images, "bounding_boxes": {"boxes": boxes, "labels": labels}}, seed=seed)
        return mixed["images"], mixed["bounding_boxes"]["boxes"], mixed["bounding_boxes"]["labels"]

    def mix_samples(self, samples: list[Sample], max_box_count: int, seed: np.ndarray) -> list[Sample]:
        images = np.stack([image for image, _, _ in samples])
        boxes = np.zeros((len(samples), max_box_count, 4), "float32")
        labels = np.full((len(samples), max_box_count), -1, "int32")
        for index, (_, corners, sample_labels) in enumerate(samples):
            boxes[index, : len(corners)] = corners
            labels[index, : len(corners)] = sample_labels
        images, boxes, labels = self.predict_on_batch((images, boxes, labels, seed))
        is_kept = (labels >= 0) & (boxes[..., 2:] > boxes[..., :2]).all(-1)
        return [
            (images[index], boxes[index, rows], labels[index, rows]) for index, rows in enumerate(is_kept)
        ]


class DetectionBatches(keras.utils.PyDataset):
    """Training images, flipped and shifted, with their targets. All methods get the same flips and shifts."""

    def __init__(
        self, data: DetectionData, seed: int, jitters_brightness: bool = False, mixer: BoxMixer | None = None
    ) -> None:
        super().__init__()
        self.data, self.seed, self.jitters_brightness, self.mixer = data, seed, jitters_brightness, mixer
        self.batch_size = min(BATCH_SIZE, len(data.train))
        self.max_box_count = max(1, *(len(data.frames[index].boxes) for index in data.train))
        self.start_epoch(0)

    def start_epoch(self, epoch: int) -> None:
        self.epoch, self.order = epoch, np.random.default_rng((self.seed, epoch)).permutation(self.data.train)

    def __len__(self) -> int:
        return len(self.data.train) // self.batch_size

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        image_indices = self.order[index * self.batch_size : (index + 1) * self.batch_size]
        samples = [self._augment_image(image_index) for image_index in image_indices]
        if self.mixer is not None:
            seed = np.array([self.seed, self.epoch * len(self) + index], "int32")
            samples = self.mixer.mix_samples(samples, self.max_box_count, seed)
        height, width = self.data.images.shape[1:3]
        grid, class_count = (height // STRIDE, width // STRIDE), len(self.data.classes)
        targets = [encode_targets(corners, labels, grid, class_count) for _, corners, labels in samples]
        return np.stack([image for image, _, _ in samples]), np.stack(targets)

    def _augment_image(self, index: int) -> Sample:
        image, frame = self.data.images[index], self.data.frames[index]
        (height, width), is_object = image.shape[:2], ~frame.boxes.crowd
        random = np.random.default_rng((self.seed, self.epoch, index + 1))
        corners = frame.boxes.corners[is_object] * frame.scale
        if random.random() < 0.5:
            image, corners = image[:, ::-1], corners[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [width, 0, width, 0]
        left, top = random.integers(0, 2 * STRIDE + 1, 2)
        padded = np.pad(image, ((STRIDE, STRIDE), (STRIDE, STRIDE), (0, 0)))
        image = padded[top : top + height, left : left + width]
        if self.jitters_brightness:
            image = (image * np.float32(random.uniform(*JITTER_GAINS)) + 0.5).clip(0, 255).astype("uint8")
        return image, corners + STRIDE - [left, top, left, top], frame.boxes.label[is_object]
