"""Batches of a split, in NumPy, so that they serve every backend."""

from typing import Any

import keras
import numpy as np

from ..core.backend import get_tensorflow_ops
from ..data.dataset import Split
from .base_augmentation import BaseAugmentation


class Batches(keras.utils.PyDataset):
    """Full training batches, shuffled anew each epoch.

    With an `augmentation`, a batch has a third array: the random codes from which the device augments it.
    """

    def __init__(
        self,
        split: Split,
        batch_size: int,
        seed: int,
        augmentation: BaseAugmentation | None = None,
        replica_count: int = 1,
    ) -> None:
        super().__init__()
        self.split, self.seed, self.augmentation = split, seed, augmentation
        self.batch_size = max(min(batch_size, len(split)) // replica_count, 1) * replica_count
        self.start_epoch(0)

    def start_epoch(self, epoch: int) -> None:
        self.epoch, self.order = epoch, np.random.default_rng((self.seed, epoch)).permutation(len(self.split))

    def __len__(self) -> int:
        return len(self.split) // self.batch_size

    def __getitem__(self, index: int) -> tuple[np.ndarray, ...]:
        indices = self.order[index * self.batch_size : (index + 1) * self.batch_size]
        batch = self.split.images(indices), self.split.labels[indices]
        if self.augmentation is None:
            return batch
        rng = np.random.default_rng((self.seed, self.epoch, index + 1))
        return *batch, self.augmentation.generate_codes(rng, len(indices))


def to_fit_input(batches: keras.utils.PyDataset) -> Any:
    """Return `batches` in the form that this backend's `fit` reads fastest.

    On TensorFlow, Keras would wrap them in an autotuned `tf.data` pipeline. Once an epoch exceeds about
    40 s, its end then waits for the autotuner's thread to wake, which can take as long again.
    """
    if keras.config.backend() != "tensorflow":
        return batches
    tf, count = get_tensorflow_ops().tf, len(batches)
    signature = keras.tree.map_structure(lambda x: tf.TensorSpec((None, *x.shape[1:]), x.dtype), batches[0])
    dataset = tf.data.Dataset.from_generator(
        lambda: (batches[index] for index in range(count)), output_signature=signature
    )
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.apply(tf.data.experimental.assert_cardinality(count)).prefetch(2).with_options(options)
