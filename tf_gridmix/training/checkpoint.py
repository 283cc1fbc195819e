"""Saving a run's complete state between epochs, so that it resumes with the same result."""

import json
import time
from pathlib import Path
from typing import Any

import keras
import numpy as np

from ..utils.atomic import write_atomically
from .callbacks import History

MIN_INTERVAL_SECONDS = 10
MAX_OVERHEAD = 0.05  # The fraction of training time that writing may take


class Checkpoint(keras.callbacks.Callback):
    """Writes `path` after each epoch, within `MIN_INTERVAL_SECONDS` and `MAX_OVERHEAD`.

    `save_weights` would omit the seed generators of Keras's own layers.
    A file written with another `key` is ignored.

    Attributes:
        history: The run's learning curves, which the trainer appends to.
    """

    def __init__(self, path: Path, key: str) -> None:
        super().__init__()
        self.path, self.key = path, key
        self.history: History = {}
        self._start_time = time.perf_counter()
        self._next_write_time = self._start_time + MIN_INTERVAL_SECONDS

    def get_elapsed_seconds(self) -> float:
        """Return the time since construction, plus that of the restored epochs."""
        return time.perf_counter() - self._start_time

    def restore(self, model: keras.Model) -> int:
        """Load the stored state into a newly built `model`, and return the number of finished epochs."""
        if not self.path.exists():
            return 0
        with np.load(self.path) as arrays:
            metadata = json.loads(arrays["metadata"].item())
            if metadata["key"] != self.key:
                return 0
            model.optimizer.build(model.trainable_variables)
            for index, variable in enumerate(_list_variables(model)):
                variable.assign(arrays[f"arr_{index}"])
        self.history = metadata["history"]
        self._start_time -= metadata["seconds"]
        return metadata["epoch_count"]

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        start = time.perf_counter()
        if start < self._next_write_time or epoch + 1 == self.params["epochs"]:
            return
        progress = {"epoch_count": epoch + 1, "history": self.history, "seconds": self.get_elapsed_seconds()}
        values = [variable.numpy() for variable in _list_variables(self.model)]
        with write_atomically(self.path) as path:
            np.savez(path, *values, metadata=json.dumps({"key": self.key, **progress}))
        end = time.perf_counter()
        self._next_write_time = end + max(MIN_INTERVAL_SECONDS, (end - start) / MAX_OVERHEAD)


def _list_variables(model: keras.Model) -> list[keras.Variable]:
    return [*model.variables, *model.optimizer.variables]
