"""Time whole epochs in `tf.data` with default settings, beside Keras, torchvision, timm and a bare gather.

pip install torchvision timm
python benchmarks/augment.py
"""

import timm.data  # isort: skip  (CUDA builds of torch crash if TensorFlow is loaded first)

import statistics

import keras
import tensorflow as tf
import torch
from timing import measure_median_times, print_header, print_row
from torchvision.transforms import v2

import tf_gridmix as gm

# Batch size, height, width, and the number of batches in a long epoch.
SHAPES = [(128, 32, 32, 400), (64, 48, 48, 400), (48, 97, 131, 150), (16, 201, 299, 100)]
SHORT_EPOCH_BATCHES = 7
CLASS_COUNT = 10


def create_dataset(shape, dtype, batch_count):
    """Return an epoch whose last batch is partial. The batches are in memory, so only the map is timed."""
    images = tf.cast(tf.random.uniform((*shape, 3), 0, 255), dtype)
    batch = {"images": images, "labels": tf.one_hot(tf.range(shape[0]) % CLASS_COUNT, CLASS_COUNT)}
    last_batch = {key: value[: shape[0] // 3] for key, value in batch.items()}
    from_tensors = tf.data.Dataset.from_tensors
    return from_tensors(batch).repeat(batch_count - 1).concatenate(from_tensors(last_batch))


def create_epoch_reader(dataset):
    """Return a function that reads one epoch from a new iterator in a graph, as `fit` does."""

    @tf.function
    def read_all(iterator):
        for _ in iterator:
            pass

    return lambda: read_all(iter(dataset))


def create_torch_epoch(mixer, dataset):
    """Return a function that calls `mixer` once for each batch of `dataset`, in a Python loop."""
    images = torch.from_numpy(next(iter(dataset))["images"].numpy().transpose(0, 3, 1, 2).copy())
    ids, batch_count = torch.arange(len(images)) % CLASS_COUNT, len(dataset)

    def run_epoch():
        for _ in range(batch_count):
            mixer(images, ids)

    return run_epoch


def gather_batch(batch):
    return {**batch, "images": tf.gather(batch["images"], tf.range(tf.shape(batch["images"])[0] - 1, -1, -1))}


def measure_epochs(dataset, parallel_calls, has_torch_peers):
    functions = {
        "Keras CutMix": keras.layers.CutMix(factor=(1.0, 1.0)),
        "GridMix": gm.GridMix(),
        "CutMix": gm.CutMix(),
        "gather": gather_batch,
        "Keras MixUp": keras.layers.MixUp(),
        "MixUp": gm.MixUp(),
        "GridMask": gm.GridMask(),
    }
    epochs = {name: create_epoch_reader(dataset.map(f, parallel_calls)) for name, f in functions.items()}
    if has_torch_peers:
        timm_cutmix = timm.data.Mixup(mixup_alpha=0, cutmix_alpha=1, num_classes=CLASS_COUNT)
        epochs["torchvision CutMix"] = create_torch_epoch(v2.CutMix(num_classes=CLASS_COUNT), dataset)
        epochs["timm CutMix"] = create_torch_epoch(timm_cutmix, dataset)
    return measure_median_times(epochs, rounds=3 if has_torch_peers else 9, warmup=1)


def print_table(title, is_long):
    ratios = []
    for index, (*shape, long_batch_count) in enumerate(SHAPES):
        batch_count = long_batch_count if is_long else SHORT_EPOCH_BATCHES
        for dtype in ("uint8", "float32"):
            is_autotuned = (dtype == "uint8") == (index % 2 == 0)  # Each shape and dtype has both settings.
            dataset = create_dataset(shape, dtype, batch_count)
            times = measure_epochs(dataset, tf.data.AUTOTUNE if is_autotuned else None, is_long)
            if not ratios:
                print_header([title, *times, "Keras CutMix / our slower"])
            ratios.append(times["Keras CutMix"] / max(times["GridMix"], times["CutMix"]))
            name = f"{batch_count} of {'x'.join(map(str, shape))} {dtype}" + ", `AUTOTUNE`" * is_autotuned
            print_row(name, *(ms / batch_count for ms in times.values()), f"{ratios[-1]:.1f}x")
    print(f"\nWorst {min(ratios):.1f}x, geometric mean {statistics.geometric_mean(ratios):.1f}x")


if __name__ == "__main__":
    print_table("Long epochs, ms per batch", is_long=True)
    print_table("Short epochs, ms per batch", is_long=False)
