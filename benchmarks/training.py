"""Time `compare`'s training routine beside a plain `fit`, and what GridMix and DropBlock add to a step.

python benchmarks/training.py
"""

import contextlib
import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from timing import measure_median_times, print_header, print_row

import tf_gridmix as gm
from tf_gridmix.training.environment import configure_tensorflow

IMAGES = 3072
RECIPE = ":epochs=1:learning_rate=0.005:schedule=cosine"


@functools.cache
def create_random_data():
    """Random images of CIFAR-10's shape, for epochs of 24 steps with validation."""
    images, labels = (
        np.random.default_rng(0).integers(0, 256, (3430, 32, 32, 3), "uint8"),
        np.arange(3430) % 10,
    )
    return gm.load_data(((images[10:], labels[10:]), (images[:10], labels[:10])), verbose=False)


def get_arrays(split, count):
    return split.images(slice(count)), split.labels[:count]


def compile_model(model, optimizer):
    import keras

    model.compile(
        optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"]
    )
    return model


@functools.cache
def build_routine(method):
    """The compiled model, and a call that trains it for an epoch. Without a method it is a plain `fit`."""
    from tf_gridmix.training.classification import create_classification_trainer
    from tf_gridmix.training.config import TrainingConfig
    from tf_gridmix.training.models import build_reference_cnn
    from tf_gridmix.training.recipe import parse_recipe

    data = create_random_data()
    if method is None:
        model = compile_model(
            build_reference_cnn(data.image_shape, 10, *data.compute_channel_moments()), "adam"
        )
        train, validation = get_arrays(data.train, IMAGES), get_arrays(data.validation, IMAGES)
        return model, lambda: model.fit(*train, 128, validation_data=validation, verbose=0)
    trainer, recipe = (
        create_classification_trainer(data, TrainingConfig(), False),
        parse_recipe(method + RECIPE),
    )
    model = trainer.build(recipe, 0)[1]
    # A run traces its validation step once. Here every epoch is a `fit`, which would trace it again.
    object.__setattr__(trainer, "_create_predictor", functools.cache(trainer._create_predictor))
    return model, lambda: trainer.fit(model, recipe, 0)


def train_epoch(method):
    build_routine(method)[1]()


def time_epochs():
    """TensorFlow reads its settings once, so each set of them gets a process. Timings are interleaved."""
    spawn = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        default, ours = (
            stack.enter_context(ProcessPoolExecutor(1, spawn, setup))
            for setup in (None, configure_tensorflow)
        )
        cases = {
            "plain float32 `fit`": (default, None),
            "the same, with the commands' oneDNN setting": (ours, None),
            "`compare`, no mixing": (ours, "none"),
            "`compare`, GridMix": (ours, "gridmix"),
        }
        calls = {
            name: lambda p=pool, m=method: p.submit(train_epoch, m).result()
            for name, (pool, method) in cases.items()
        }
        ms = measure_median_times(calls, warmup=1)
    print_header(["Routine", "Images a second", "Against plain"])
    for name, value in ms.items():
        print_row(name, round(1000 * IMAGES / value), f"{next(iter(ms.values())) / value:.2f}x")


def time_added_cost(name, models, batch, rounds):
    steps = {key: functools.partial(model.train_on_batch, *batch) for key, model in enumerate(models)}
    baseline, modified = measure_median_times(steps, rounds, slot=0, warmup=2).values()
    print_row(name, baseline, modified, f"{modified / baseline - 1:+.1%}")


def time_steps():
    configure_tensorflow()
    import keras

    print_header(["Step, ms", "Without", "With", "Added"])
    models = [build_routine(method)[0] for method in ("none", "gridmix")]
    batch = get_arrays(create_random_data().train, 128)
    time_added_cost("GridMix in the CIFAR-10 network, 128 images", models, batch, 200)

    plain = keras.applications.ResNet50(weights=None, classifier_activation=None)
    dropped = gm.insert_dropblock(  # The paper's placement: after every activation in the last two groups.
        plain, lambda x: x.name.startswith(("conv4", "conv5")) and x.name.endswith(("_relu", "_out"))
    )
    name = f"{len(dropped.layers) - len(plain.layers)} DropBlock layers in ResNet-50, 16 images of 224x224"
    batch = np.random.default_rng(0).random((16, 224, 224, 3), "float32"), np.arange(16)
    time_added_cost(name, [compile_model(model, "sgd") for model in (plain, dropped)], batch, 9)


if __name__ == "__main__":
    time_epochs()
    time_steps()
