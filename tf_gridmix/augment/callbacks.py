"""Resuming a mixer that is part of an input pipeline."""

from typing import Any

import keras

from .layers import Augmentation


class ResumeMixer(keras.callbacks.Callback):
    """Continue a pipeline mixer's schedule and masks from the optimizer's step.

    A checkpoint holds the optimizer but not the pipeline, so a resumed `fit` would otherwise start the
    mixer again. A mixer inside `MixedModel` is part of the checkpoint, and does not need this.

    Args:
        mixer: The augmentation layer that the training data is mapped through.

    Example:
        >>> mixer = gm.CutMix(prob=keras.optimizers.schedules.PolynomialDecay(1.0, 1000, 0.0))
        >>> callbacks = [keras.callbacks.BackupAndRestore("backup"), gm.ResumeMixer(mixer)]
    """

    def __init__(self, mixer: Augmentation) -> None:
        super().__init__()
        self._mixer, self._is_synchronized = mixer, False

    def on_train_begin(self, logs: Any = None) -> None:
        self._is_synchronized = False

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        # Not in `on_train_begin`, where a later callback may still have to restore the optimizer.
        if not self._is_synchronized:
            optimizer = getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer)
            update_count = int(keras.ops.convert_to_numpy(optimizer.iterations))
            self._mixer.seek_step(update_count * (optimizer.gradient_accumulation_steps or 1))
            self._is_synchronized = True
