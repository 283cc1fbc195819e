"""Check the layers on a GPU, time them beside their peers and a bare copy, and time training and a sweep.

KERAS_BACKEND=jax python benchmarks/gpu.py [--parts check layers training sweep] [--data cifar10] [--tiny]
"""

import argparse
import tempfile
import time

import keras
import numpy as np
from keras import ops
from timing import measure_median_times, print_header, print_row

import tf_gridmix as gm
from tf_gridmix.training.classification import create_classification_trainer
from tf_gridmix.training.config import TrainingConfig
from tf_gridmix.training.device import Device
from tf_gridmix.training.environment import enable_on_demand_gpu_memory
from tf_gridmix.training.recipe import parse_recipe

BACKEND = keras.config.backend()
CALL_COUNT = 10  # Calls between waits for the device, since training does not wait after each layer either.
DROP_RATE = 0.1
FULL_SIZES = {
    "batches": [(128, 32, 32, 3), (96, 157, 183, 3), (256, 224, 224, 3)],
    "maps": [((128, 8, 8, 96), 3), ((256, 14, 14, 1024), 7), ((128, 56, 56, 256), 7)],
    "images": (60_000, 32, 32, 3),
    "epochs": 25,
    "trials": 4,
}
TINY_SIZES = {
    "batches": [(4, 8, 8, 3)],
    "maps": [((4, 8, 8, 2), 3)],
    "images": (60, 8, 8, 3),
    "epochs": 1,
    "trials": 2,
}


def compile_jax_call(layer, inputs, gradient):
    import jax

    state = [variable.value for variable in layer.non_trainable_variables]

    @jax.jit
    def run_step(state, inputs, gradient):
        def run_forward(x):
            return layer.stateless_call([], state, x, training=True)[0]

        if gradient is None:
            return run_forward(inputs)
        outputs, run_backward = jax.vjp(run_forward, inputs)
        return outputs, run_backward(gradient)

    return lambda: run_step(state, inputs, gradient), jax.block_until_ready


def compile_tensorflow_call(layer, inputs, gradient):
    import tensorflow as tf

    # XLA has no kernel for the beta distribution that Keras's mixers draw from.
    @tf.function(jit_compile=not isinstance(layer, keras.layers.CutMix | keras.layers.MixUp))
    def run_step(inputs, gradient):
        if gradient is None:
            return layer(inputs, training=True)
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = layer(inputs, training=True)
        return outputs, tape.gradient(outputs, inputs, gradient)

    return lambda: run_step(inputs, gradient), lambda _: tf.test.experimental.sync_devices()


def compile_torch_call(layer, inputs, gradient):
    import torch

    options = {"training": True} if isinstance(layer, keras.Layer) else {}
    inputs = inputs if gradient is None else inputs.detach().requires_grad_()

    def run_step():
        outputs = layer(inputs, **options)
        return outputs if gradient is None else (outputs, torch.autograd.grad(outputs, inputs, gradient))

    return run_step, lambda _: torch.cuda.is_available() and torch.cuda.synchronize()


def compile_call(layer, inputs, gradient=None):
    """Return a training-mode call of `layer`, with its backward pass if there is a `gradient`, and a wait."""
    if isinstance(layer, keras.Layer):
        layer(keras.tree.map_structure(lambda x: x[:2], inputs))  # Builds it.
    compilers = {"jax": compile_jax_call, "tensorflow": compile_tensorflow_call, "torch": compile_torch_call}
    return compilers[BACKEND](layer, inputs, gradient)


def generate_pixels(shape):
    return np.random.default_rng(0).random(shape, "float32") + 1  # Never 0, so that a 0 marks a masked value


def apply_layer(layer, inputs):
    run_step, _ = compile_call(layer, keras.tree.map_structure(ops.convert_to_tensor, inputs))
    return keras.tree.map_structure(ops.convert_to_numpy, run_step())


def check_layers(_sizes, _data):
    """Recompute in NumPy what each layer returned on the device. Every sample has its own class."""
    images = generate_pixels((24, 37, 45, 3))
    batch, errors = {"images": images, "labels": np.eye(len(images), dtype="float32")}, {}
    for layer_type in (gm.GridMix, gm.CutMix, gm.MixUp):
        mixed = apply_layer(layer_type(seed=0), batch)
        assert mixed["labels"].diagonal().mean() < 0.99, f"{layer_type.__name__} mixed nothing"
        if layer_type is gm.MixUp:
            error = mixed["images"] - np.tensordot(mixed["labels"], images, 1)
        else:  # A class's label is the fraction of the pixels that equal its sample's.
            error = mixed["labels"] - (mixed["images"][:, None] == images).all(-1).mean((2, 3))
        errors[layer_type.__name__] = np.abs(error).max()
    for layer in (gm.GridMask(seed=0), gm.DropBlock(DROP_RATE, 5, seed=0)):
        outputs = apply_layer(layer, images)
        mask = outputs != 0
        assert 0.3 < mask.mean() < 0.95, f"{layer.name} kept {mask.mean():.1%} of the values"
        scale = 1 / mask.mean() if isinstance(layer, gm.DropBlock) else 1
        errors[type(layer).__name__] = np.abs(outputs - images * mask * scale).max()
    print_header(["Layer", "Largest difference from NumPy"])
    for name, error in errors.items():
        print_row(name, f"{error:.1e}")
    assert max(errors.values()) < 1e-4


def create_copy_layer():
    return keras.layers.Lambda(lambda x: x * 1.1)  # An identity would be optimised away.


def compile_mixers(shape):
    images = ops.convert_to_tensor(generate_pixels(shape))
    batch = {"images": images, "labels": ops.one_hot(ops.arange(shape[0]) % 10, 10)}
    return {
        "copy": compile_call(create_copy_layer(), images),
        "GridMix": compile_call(gm.GridMix(), batch),
        "CutMix": compile_call(gm.CutMix(), batch),
        "Keras CutMix": compile_call(keras.layers.CutMix(factor=(1.0, 1.0)), batch),
        "MixUp": compile_call(gm.MixUp(), batch),
        "Keras MixUp": compile_call(keras.layers.MixUp(), batch),
        "GridMask": compile_call(gm.GridMask(), images),
    }


def compile_dropout_layers(shape, block_size):
    maps = ops.convert_to_tensor(generate_pixels(shape))
    calls = {
        "copy": compile_call(create_copy_layer(), maps, -maps),
        "DropBlock": compile_call(gm.DropBlock(DROP_RATE, block_size), maps, -maps),
        "Keras Dropout": compile_call(keras.layers.Dropout(DROP_RATE), maps, -maps),
    }
    if BACKEND == "torch":
        from torchvision.ops import DropBlock2d

        maps = maps.permute(0, 3, 1, 2).contiguous()
        calls["torchvision DropBlock2d"] = compile_call(DropBlock2d(DROP_RATE, block_size), maps, -maps)
    return calls


def print_timings(title, cases):
    def repeat_call(run_step, wait):
        return lambda: wait([run_step() for _ in range(CALL_COUNT)])

    for index, (shape, calls) in enumerate(cases):
        if not index:
            print_header([f"{title}: ms, and times the copy", *calls])
        times = measure_median_times(
            {name: repeat_call(*call) for name, call in calls.items()}, slot=0.04, warmup=1
        )
        cells = [f"{ms / CALL_COUNT:.3f} ({ms / times['copy']:.2f}x)" for ms in times.values()]
        print_row("x".join(map(str, shape)), *cells)


def time_layers(sizes, _data):
    print_timings("Batch", ((shape, compile_mixers(shape)) for shape in sizes["batches"]))
    cases = ((shape, compile_dropout_layers(shape, block_size)) for shape, block_size in sizes["maps"])
    print_timings("Map, forward and backward", cases)


def time_training(sizes, data):
    """Time the built-in network with flips, crops and validation. An extra first epoch compiles it."""
    epochs = sizes["epochs"]
    trainer = create_classification_trainer(
        data, TrainingConfig(epochs + 1, flip=True, crop=True), verbose=False
    )
    print_header(
        [
            f"{len(data.train):,} images, seconds",
            "Building and first epoch",
            f"Next {epochs} epochs",
            "One epoch",
        ]
    )
    for recipe in map(parse_recipe, ("none", "gridmix")):
        times = [time.perf_counter()]
        timer = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda *_, times=times: times.append(time.perf_counter())
        )
        trainer.fit(trainer.build(recipe, 0)[1], recipe, 0, callbacks=[timer])
        print_row(
            recipe.name, times[1] - times[0], times[-1] - times[1], float(np.median(np.diff(times[1:])))
        )


def time_sweep(sizes, data):
    options = {"trials": sizes["trials"], "epochs": min(sizes["epochs"], 5), "workers": 2, "verbose": False}
    with tempfile.TemporaryDirectory() as directory:
        start = time.perf_counter()
        trials = gm.tune(data, "gridmix", search="random", out=directory, **options)["trials"]
        seconds = time.perf_counter() - start
    print_header(["Two-worker sweep", "Workers' device", "Seconds in all", "Sum of the trials' seconds"])
    devices = ", ".join(sorted({trial["device"] for trial in trials}))
    print_row(
        f"{len(trials)} trials of {options['epochs']} epochs",
        devices,
        seconds,
        sum(x["seconds"] for x in trials),
    )


def create_random_data(shape):
    """Return random images, a sixth of them for testing. Timings do not depend on the pixel values."""
    images, labels = np.random.default_rng(0).integers(0, 256, shape, "uint8"), np.arange(shape[0]) % 10
    test_size = len(images) // 6
    return (images[test_size:], labels[test_size:]), (images[:test_size], labels[:test_size])


def main():
    parts = {"check": check_layers, "layers": time_layers, "training": time_training, "sweep": time_sweep}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts), help="default: all")
    parser.add_argument("--data", help="as for `compare`; default: random images of CIFAR-10's shape")
    parser.add_argument("--tiny", action="store_true", help="sizes for a quick test on a CPU")
    arguments = parser.parse_args()
    sizes, data = TINY_SIZES if arguments.tiny else FULL_SIZES, None
    enable_on_demand_gpu_memory()  # The sweep's workers share the GPU with this process.
    print(Device.select_device().format_summary())
    if {"training", "sweep"} & set(arguments.parts):
        data = gm.load_data(arguments.data or create_random_data(sizes["images"]), verbose=False)
    for name in arguments.parts:
        parts[name](sizes, data)


if __name__ == "__main__":
    main()
