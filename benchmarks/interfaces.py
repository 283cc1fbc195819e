"""Time every way of calling each layer, on the backend that KERAS_BACKEND names, beside Keras's own.

for backend in tensorflow jax torch; do KERAS_BACKEND=$backend python benchmarks/interfaces.py; done
"""

import keras
import numpy as np
from timing import measure_median_times, print_header, print_row

import tf_gridmix as gm

BACKEND = keras.config.backend()
SHAPES = [(24, 45, 37, 3), (20, 260, 180, 3)]


def create_calls(layer, inputs):
    """Return a function per execution mode that makes one training call and waits for its result."""

    def call(inputs):
        return layer(inputs, training=True)

    if BACKEND == "torch":
        return {"eager": lambda: call(inputs)}
    if BACKEND == "jax":
        import jax

        call(inputs)
        state = [variable.value for variable in layer.non_trainable_variables]
        jitted = jax.jit(lambda state, inputs: layer.stateless_call([], state, inputs, training=True))
        return {
            "eager": lambda: jax.block_until_ready(call(inputs)),
            "jit": lambda: jax.block_until_ready(jitted(state, inputs)),
        }
    import tensorflow as tf

    unknown = [
        keras.tree.map_structure(lambda x: tf.TensorSpec([None] * (x.ndim - 1) + [x.shape[-1]]), inputs)
    ]
    functions = {
        "eager": call,
        "graph": tf.function(call),
        "graph, sizes unknown": tf.function(call, input_signature=unknown),
        "XLA": tf.function(call, jit_compile=True),
    }
    if isinstance(layer, keras.layers.CutMix | keras.layers.MixUp):
        del functions["XLA"], functions["graph, sizes unknown"]  # They fail in these modes.
    return {name: lambda f=function: f(inputs) for name, function in functions.items()}


def main():
    ms = {}
    for shape in SHAPES:
        images = keras.ops.convert_to_tensor(np.random.default_rng(0).random(shape, "float32"))
        batch = {"images": images, "labels": keras.ops.eye(shape[0])}
        layers = {
            "GridMix": (gm.GridMix(), batch),
            "CutMix": (gm.CutMix(), batch),
            "Keras CutMix": (keras.layers.CutMix(factor=(1.0, 1.0)), batch),
            "MixUp": (gm.MixUp(), batch),
            "Keras MixUp": (keras.layers.MixUp(), batch),
            "GridMask": (gm.GridMask(), images),
            "OneOf": (gm.OneOf([gm.GridMix(), gm.CutMix()]), batch),
            "DropBlock": (gm.DropBlock(), images),
            "Keras Dropout": (keras.layers.Dropout(0.1), images),
        }
        calls = {
            (mode, name): call for name, pair in layers.items() for mode, call in create_calls(*pair).items()
        }
        for (mode, name), value in measure_median_times(calls, rounds=3, slot=0.04).items():
            ms.setdefault(f"{BACKEND} {mode}, {'x'.join(map(str, shape[:3]))}", {})[name] = value
    print_header(["ms", *layers])
    for case, values in ms.items():
        print_row(case, *(values.get(name, "n/a") for name in layers))


if __name__ == "__main__":
    main()
