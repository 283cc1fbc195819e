"""The callbacks that every training run has."""

from typing import Any

import keras
import numpy as np

from ..utils.progress import track_progress

type History = dict[str, list[float]]


class DivergenceError(Exception):
    """The loss or the predictions are not finite."""


class ProgressCallback(keras.callbacks.Callback):
    """Shows progress, records `history`, tells the batches their epoch, and stops a run that diverges."""

    async_safe = True  # Otherwise Keras waits for the device after every execution.

    def __init__(self, description: str, batches: Any, verbose: bool, history: History) -> None:
        super().__init__()
        self.description, self.batches, self.verbose, self.history = description, batches, verbose, history

    def on_train_begin(self, logs: Any = None) -> None:
        total, initial = self.params["epochs"] * len(self.batches), self.batches.epoch * len(self.batches)
        self.bar = track_progress(
            self.description, total=total, initial=initial, unit="step", show=self.verbose
        )

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        step = self.batches.epoch * len(self.batches) + min(batch + 1, len(self.batches))
        self.bar.update(max(0, step - self.bar.n))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if not np.isfinite(logs["loss"]):
            self.bar.close()
            raise DivergenceError(f"the loss was not finite in epoch {epoch + 1}")
        for name, value in logs.items():
            if not np.ndim(value) and np.isfinite(value):
                self.history.setdefault(name, []).append(round(value, 6))
        shown = [key for key in self.history if key == "loss" or key.startswith("val_")]
        self.bar.set_postfix({key: self.history[key][-1] for key in shown}, False)
        self.batches.start_epoch(epoch + 1)

    def on_train_end(self, logs: Any = None) -> None:
        self.bar.close()
