"""One run of the detector study: training with a method, and predicting on the test split."""

from typing import Any

import keras
import numpy as np

from ..training.callbacks import DivergenceError
from ..training.device import Device
from ..training.recipe import Recipe
from ..training.trainer import Trainer
from .batches import BATCH_SIZE, BoxMixer
from .dataset import DetectionData, to_coco_box
from .detector import decode_output
from .task import DetectionTask

METHODS = ("none", "dropblock", "gridmix", "jitter")
LEARNING_RATE = 0.003


def train_detector(
    data: DetectionData, device: Device, method: str, seed: int, settings: dict[str, Any], verbose: bool
) -> keras.Model:
    """Return the detector, trained with one of `METHODS`."""
    schedule = {"epochs": settings["epochs"], "learning_rate": LEARNING_RATE, "schedule": "cosine"}
    # The other methods act in the batches, before the boxes are encoded as heat maps.
    recipe = Recipe("none", schedule)
    if method == "dropblock":
        recipe = Recipe(method, schedule | {key: settings[key] for key in ("rate", "block_size")})
    trainer = Trainer(
        DetectionTask(data, method == "jitter", BoxMixer() if method == "gridmix" else None), device
    )
    network, model = trainer.build(recipe, seed)
    try:
        trainer.fit(model, recipe, seed, description=f"{method}, seed {seed}", verbose=verbose)
    except DivergenceError as error:
        raise ValueError(f"The run of {method} with seed {seed} diverged: {error}.") from None
    device.restore_float32(network)
    return network


def predict_boxes(network: keras.Model, data: DetectionData) -> list[dict[str, Any]]:
    """Return the detections on the test split, as a COCO results list."""
    detections = []
    for start in range(0, len(data.test), BATCH_SIZE):
        indices = data.test[start : start + BATCH_SIZE]
        # The last batch is padded by repetition, so that one input shape is compiled.
        outputs = network.predict_on_batch(np.asarray(data.images[np.resize(indices, BATCH_SIZE)]))
        for index, output in zip(indices, outputs, strict=False):
            frame, (corners, labels, scores) = data.frames[index], decode_output(output)
            corners = (corners / frame.scale).clip(0, frame.size * 2)
            detections += [
                {**to_coco_box(index, label, box), "score": round(float(score), 4)}
                for box, label, score in zip(corners, labels, scores, strict=True)
            ]
    return detections
