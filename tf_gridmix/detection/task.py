"""Centre-point detection as a task for the trainer."""

import dataclasses
from typing import Any

import keras

from . import detector
from .batches import BoxMixer, DetectionBatches
from .dataset import DetectionData


@dataclasses.dataclass(frozen=True)
class DetectionTask:
    """A detection set, with the built-in detector and its loss."""

    data: DetectionData
    jitters_brightness: bool = False
    mixer: BoxMixer | None = None
    has_builtin_network = True

    def build_network(self) -> keras.Model:
        return detector.build_centre_net(self.data.images.shape[1:], len(self.data.classes))

    def get_compile_options(self, network: keras.Model) -> dict[str, Any]:
        return {"loss": detector.compute_loss}

    def create_training_batches(self, seed: int, replica_count: int) -> DetectionBatches:
        return DetectionBatches(self.data, seed, self.jitters_brightness, self.mixer)

    def compute_mean_pixel(self) -> float:
        return round(self.data.images[self.data.train[:32]].mean())
