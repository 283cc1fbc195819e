"""The training routine's layer wrappers against the Keras layers that they replace."""

import keras
import numpy as np
import pytest
from keras import layers

from tf_gridmix.training import kernels
from tf_gridmix.training.device import Device


def test_wrappers_train_like_keras_layers():
    def train_network(optimize_model):
        keras.utils.set_random_seed(1)
        options = {"padding": "same", "activation": "tanh", "use_bias": False, "kernel_regularizer": "l2"}
        body = [
            layers.Conv2D(48, 3, use_bias=False),
            layers.Conv2D(50, 3, **options),
            layers.BatchNormalization(momentum=0.5),
            layers.AveragePooling2D(3),
            layers.Conv2D(3, (4, 3), **options),
        ]
        net = keras.Sequential([keras.Input((8, 9, 3)), *body, layers.Flatten()])
        model, images = optimize_model(net), np.random.default_rng(0).random((7, 8, 9, 3), "float32")
        model.compile("sgd", "mse")
        model.fit(images, np.eye(7, 12), batch_size=2, shuffle=False, verbose=0)
        return {type(layer) for layer in model.layers}, [*net.get_weights(), model(images)]

    (layer_types, actual), (_, expected) = (
        train_network(Device("cpu", "float32", False).optimize_model),
        train_network(lambda net: net),
    )
    assert layer_types > {kernels._FusedBatchNorm, kernels._PaddedConv}
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4)


@pytest.mark.parametrize(
    "change",
    [
        {"padding": "valid", "kernel_size": (2, 3)},
        {"strides": 2},
        {"dilation_rate": 2},
        {"groups": 2},
        {"use_bias": True},
        {"activity_regularizer": "l2"},
        {"shape": (None, 8, 48)},
    ],
    ids=str,
)
def test_other_convolutions_are_not_wrapped(change):
    def is_replaced(shape=(2, 8, 48), **options):
        layer = layers.Conv2D(48, **{"kernel_size": 3, "padding": "same", "use_bias": False, **options})
        layer(keras.Input(shape))
        return kernels.optimize_layer(layer) is not layer

    assert is_replaced() and not is_replaced(**change)


def test_a_layer_shared_between_two_sizes_of_map():
    conv = layers.Conv2D(48, 3, padding="same", use_bias=False)
    images = keras.Input((2, 2, 48))
    net = keras.Model(images, conv(layers.UpSampling2D(3)(conv(images))))
    x = np.random.default_rng(0).random((2, 2, 2, 48), "float32")
    np.testing.assert_allclose(Device("cpu", "float32", False).optimize_model(net)(x), net(x), atol=1e-4)


def test_without_bfloat16_instructions_kernels_round_as_keras_layers_do(monkeypatch):
    monkeypatch.setattr(kernels, "has_bfloat16_cpu", lambda: False)
    keras.config.set_dtype_policy("mixed_bfloat16")
    conv, normalization = layers.Conv2D(6, 3, padding="same", use_bias=False), layers.BatchNormalization()
    net = keras.Sequential([keras.Input((5, 4, 3)), conv, normalization])
    model = Device("cpu", "mixed_bfloat16", False).optimize_model(net)
    assert [layer.kernel_dtype for layer in model.layers] == ["float32"] * 2

    def round_to_bfloat16(x):
        return np.asarray(x).astype("bfloat16").astype("float32")

    images = np.random.default_rng(0).integers(-8, 8, (4, 5, 4, 3)).astype("float32")
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(images, [(0,), (1,), (1,), (0,)]), (3, 3), (1, 2)
    )
    expected = np.einsum(
        "bhwcij,ijck->bhwk", windows, round_to_bfloat16(conv.kernel.numpy()), dtype="float64"
    )
    np.testing.assert_array_equal(round_to_bfloat16(model.layers[0](images)), round_to_bfloat16(expected))
    outputs = model(images, training=True)
    assert outputs.dtype == "bfloat16"
    np.testing.assert_allclose(*map(round_to_bfloat16, (outputs, net(images, training=True))), atol=0.05)
