import math

import keras
import numpy as np
import pytest
from helpers import EXAMPLES, get_dtype, to_numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, optimize, signal

import tf_gridmix as gm
from tf_gridmix.core.backend import get_ops
from tf_gridmix.dropblock.mask import BlockGeometry, compute_gamma


def draw_dropped_mask(shape, *args, **options):
    return to_numpy(gm.DropBlock(*args, **options)(np.ones(shape, "float32"), training=True)) == 0


def compute_gradient(layer, x):
    """The training output, and the gradient of `sum(output * x)` with the second factor held fixed."""
    x = keras.ops.convert_to_tensor(x)
    if keras.config.backend() == "jax":
        import jax

        y, backward = jax.vjp(lambda x: layer(x, training=True), x)
        return to_numpy(y), to_numpy(backward(x)[0])
    if keras.config.backend() == "torch":
        y = layer(x.requires_grad_(), training=True)
        y.backward(x.detach())
        return to_numpy(y), to_numpy(x.grad)
    import tensorflow as tf

    with tf.GradientTape() as tape:
        tape.watch(x)
        y = layer(x, training=True)
    return to_numpy(y), to_numpy(tape.gradient(y, x, x))


@settings(max_examples=EXAMPLES)
@given(
    st.lists(st.tuples(st.integers(1, 9), st.integers(1, 6)), min_size=1, max_size=3),
    st.integers(1, 11),
    st.booleans(),
)
def test_dropped_regions_are_whole_blocks_and_the_rest_is_rescaled(axes, batch, first):
    lengths, sizes = zip(*axes, strict=True)
    x = np.random.default_rng(0).uniform(1, 2, (batch, *lengths, 5)).astype("float32")
    layer = gm.DropBlock(0.3, sizes, data_format="channels_first" if first else None, seed=batch)
    y = to_numpy(layer(np.moveaxis(x, -1, 1) if first else x, training=True))
    y = np.moveaxis(y, 1, -1) if first else y
    block = np.ones((1, *np.minimum(lengths, sizes), 1), bool)
    np.testing.assert_array_equal(ndimage.binary_opening(y == 0, block), y == 0)
    np.testing.assert_allclose(y * (y != 0).mean(), x * (y != 0), rtol=1e-5)


@pytest.mark.parametrize(("size", "block"), [((4, 5), 3), ((9, 9), 2), ((9, 9), 4)])
def test_the_smallest_dropped_region_is_exactly_one_block(size, block):
    is_dropped = draw_dropped_mask((64, *size, 8), 0.1, block)
    counts = is_dropped.sum((1, 2))
    assert counts[counts > 0].min() == block**2
    assert (is_dropped.any(1).sum(1)[counts == block**2] == block).all()


@pytest.mark.parametrize(
    ("size", "block"),
    [((4, 4), 3), ((6, 6), 7), ((6, 20), 7), ((14, 14), 7), ((28, 28), 1), ((50,), 5), ((6, 7, 8), 3)],
)
@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_rate_is_the_fraction_dropped(size, block, rate):
    assert draw_dropped_mask((99, *size, 300), rate, block).mean() == pytest.approx(rate, abs=0.01)


@settings(max_examples=EXAMPLES)
@given(st.integers(1, 60), st.integers(1, 60), st.integers(1, 15), st.floats(0.001, 0.99))
def test_gamma_solves_its_equation(height, width, size, rate):
    block = np.ones((min(size, height), min(size, width)))
    covers = signal.convolve2d(np.ones((height - len(block) + 1, width - block.shape[1] + 1)), block)
    expected = optimize.brentq(lambda g: np.mean(1 - (1 - g) ** covers) - rate, 0, 1)
    xp = get_ops(None)
    actual = compute_gamma(
        xp, xp.cast(rate, "float32"), (height, width), BlockGeometry((size, size), False, False, True)
    )
    assert float(actual) == pytest.approx(expected, rel=2e-3, abs=2e-7)


@pytest.mark.parametrize(("side", "block", "rate"), [(14, 7, 0.3), (8, 4, 0.1), (5, 2, 0.5)])
def test_official_rate_matches_the_official_algorithm_per_pixel(side, block, rate):
    gamma = rate * side**2 / (block**2 * (side - block + 1) ** 2)
    expected = np.zeros((40_000, side, side), bool)
    starts = np.random.default_rng(0).random((40_000, side - block + 1, side - block + 1)) < gamma
    for sample, top, left in np.argwhere(starts):
        expected[sample, top : top + block, left : left + block] = True
    actual = draw_dropped_mask((200, side, side, 200), rate, block, exact_rate=False)
    np.testing.assert_allclose(actual.mean((0, 3)), expected.mean(0), atol=0.015)


def test_block_1_is_dropout_independent_across_samples_channels_steps_and_layers():
    x = np.ones((16, 40, 40, 16), "float32")
    first, second = gm.DropBlock(0.5, 1, seed=1), gm.DropBlock(0.5, 1, seed=2)
    masks = np.stack([to_numpy(layer(x, training=True)) == 0 for layer in (first, first, second, second)])
    for axis in range(masks.ndim):  # Steps and layers, samples, rows, columns, channels.
        series = np.moveaxis(masks, axis, 0).reshape(masks.shape[axis], -1)
        related = np.corrcoef(series) - np.eye(len(series))
        assert abs(related).max() < 4.5 / math.sqrt(series.shape[1])
    # The hash combines a sample's key with a position's, so test the corners of such rectangles too.
    parity = masks[:, 1:, 1:] ^ masks[:, :-1, 1:] ^ masks[:, 1:, :-1] ^ masks[:, :-1, :-1]
    assert parity.mean() == pytest.approx(0.5, abs=0.002)


def test_shared_channels():
    is_dropped = draw_dropped_mask((500, 10, 10, 3), 0.3, 3, shared_channels=True)
    assert (is_dropped == is_dropped[..., :1]).all()
    assert is_dropped.mean() == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize("exact_rate", [True, False])
def test_everything_dropped_gives_zeros_and_finite_gradients(exact_rate):
    y, grad = compute_gradient(gm.DropBlock(1.0, 7, exact_rate=exact_rate), np.ones((2, 4, 4, 3), "float32"))
    assert not y.any() and not grad.any()


def test_the_gradient_uses_the_same_mask_and_scale():
    y, grad = compute_gradient(gm.DropBlock(0.3, 3), np.random.rand(5, 9, 9, 3).astype("float32"))
    assert (y == 0).any()
    np.testing.assert_allclose(grad, y, rtol=1e-6)


@pytest.mark.parametrize("dtype_name", ["float16", "bfloat16"])
def test_half_precision_has_the_right_scale(dtype_name):
    y = gm.DropBlock(0.2, 3, dtype=f"mixed_{dtype_name}")(np.ones((8, 32, 32, 32), "float32"), training=True)
    assert get_dtype(y) == dtype_name
    assert to_numpy(y).mean(dtype="float64") == pytest.approx(1, abs=0.004)


def test_unknown_sizes():
    model = keras.Sequential([keras.Input((None, None, 64)), gm.DropBlock(0.3, 5)])
    for size in [(4, 9), (16, 16)]:
        x = np.ones((64, *size, 64), "float32")
        assert (to_numpy(model(x, training=True)) == 0).mean() == pytest.approx(0.3, abs=0.02)
        np.testing.assert_array_equal(to_numpy(model(x)), x)


def test_a_schedule_runs_under_fit_without_retracing_and_resumes(tmp_path):
    traces = []

    def compute_dropped_fraction(_, y):
        traces.append(1)
        return keras.ops.mean(keras.ops.cast(keras.ops.equal(y, 0), "float32"))

    def fit(model, epochs):
        model.compile(
            keras.optimizers.SGD(0.0), "mse", metrics=[compute_dropped_fraction], jit_compile=compiled
        )
        return model.fit(x, x, batch_size=64, epochs=epochs, verbose=0).history["compute_dropped_fraction"]

    compiled, x = keras.config.backend() != "torch", np.ones((64, 8, 8, 32), "float32")
    ramp = keras.optimizers.schedules.PolynomialDecay(0.0, 10, 0.5)
    options = {"block_size": (2, 3), "seed": 3, "dtype": "mixed_bfloat16"}
    model = keras.Sequential(
        [keras.Input(x.shape[1:]), keras.layers.RMSNormalization(), gm.DropBlock(ramp, **options)]
    )
    assert fit(model, 8) == pytest.approx(np.arange(8) * 0.05, abs=0.02)
    assert not compiled or len(traces) < 6
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras", compile=False)
    assert fit(loaded, 2) == pytest.approx([0.4, 0.45], abs=0.02)


def test_options_survive_saving(tmp_path):
    options = {"rate": 0.2, "block_size": (2, 3), "shared_channels": True, "exact_rate": False, "seed": 5}
    options["data_format"] = "channels_first"
    keras.Sequential([keras.Input((2, 8, 8)), gm.DropBlock(**options)]).save(tmp_path / "model.keras")
    layer = keras.saving.load_model(tmp_path / "model.keras").layers[0]
    assert {name: getattr(layer, name) for name in options} == options
    assert layer.weights == []


@pytest.mark.skipif(keras.config.backend() != "torch", reason="torch only")
def test_torch_keeps_one_byte_per_activation():
    import torch

    saved, x = [], torch.ones(4, 8, 8, 16, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.nbytes) or t, lambda t: t):
        gm.DropBlock(0.2, 3)(x, training=True)
    assert 0 < sum(saved) <= x.numel() + 16


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gm.DropBlock(1.5), "between 0 and 1"),
        (lambda: gm.DropBlock(block_size=0), "at least 1"),
        (lambda: gm.DropBlock(block_size=2.5), "integer"),
        (lambda: gm.DropBlock()(np.ones((2, 8))), "Dropout"),
        (lambda: gm.DropBlock(block_size=(2, 2, 2))(np.ones((2, 8, 8, 3))), "or 2"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_gradient_uses_the_forward_mask_under_rematerialization():
    with keras.RematScope(mode="full"):
        layer = gm.DropBlock(0.3, 2)
    y, gradient = compute_gradient(layer, np.ones((4, 8, 8, 3), "float32"))
    assert (y == 0).any()
    np.testing.assert_allclose(gradient, y, rtol=1e-6)


@pytest.mark.skipif(keras.config.backend() == "jax", reason="JAX traces the forward pass only once")
def test_a_rematerialized_block_that_would_redraw_its_mask_is_refused():
    layer = gm.DropBlock(0.3, 2)
    block = keras.remat(lambda x: keras.ops.square(layer(x, training=True)))
    with pytest.raises(ValueError, match="rematerialised"):
        compute_gradient(lambda x, training: block(x), np.ones((4, 8, 8, 3), "float32"))
