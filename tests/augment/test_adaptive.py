"""`prob="auto"` against a NumPy version of its rule, with a second mixer that shows what was mixed."""

import keras
import numpy as np
import pytest
from helpers import make_indexed_batch, to_numpy
from keras import layers, losses

import tf_gridmix as gm

IMAGES, IDENTITY = make_indexed_batch(16, 8, 8, 1)
PREDICTED = np.minimum(np.arange(16), 13)
TRUE = np.r_[5, np.arange(1, 16)]  # 13 of the 16 predictions are right.
SPARSE_LOSS = losses.SparseCategoricalCrossentropy(from_logits=True)


def build_classifier(outputs=IDENTITY[PREDICTED]):
    """Return a model that gives `outputs[i]` for the unmixed image `i`."""
    table = layers.Embedding(16, outputs.shape[1], weights=outputs.astype("float32"))
    return keras.Sequential([keras.Input((8, 8, 1)), layers.GlobalMaxPooling2D(), table, layers.Flatten()])


def compile_wrapper(mixer, network=None, loss=SPARSE_LOSS, **options):
    model = gm.MixedModel(build_classifier() if network is None else network, mixer)
    model.compile(keras.optimizers.SGD(0.0), loss, **options)
    return model


def train_steps(model, step_count, labels=TRUE, **options):
    model.fit(IMAGES, labels, batch_size=16, epochs=step_count, shuffle=False, verbose=0, **options)
    return float(to_numpy(model.mixer.list_adaptive_probs()[0]))


@pytest.mark.parametrize(
    "make_mixer",
    [
        lambda prob: gm.CutMix(prob=prob, seed=1),
        lambda prob: gm.OneOf([gm.GridMix(), gm.MixUp(1.0)], prob=prob, seed=1),
        lambda prob: gm.OneOf([gm.GridMix(prob=prob), gm.MixUp(1.0, prob=prob)], seed=1),
    ],
    ids=["layer", "one_of", "inside_one_of"],
)
def test_the_probability_equals_a_numpy_calculation(make_mixer):
    model, expected = compile_wrapper(make_mixer("auto")), 0.5
    for weight in model.mixer.list_adaptive_probs():
        weight.assign(expected)
    for step in range(6):
        reference = make_mixer(expected)
        reference.seek_step(step)
        is_unmixed = to_numpy(reference(IMAGES, IDENTITY)[1]).diagonal() == 1
        assert 0 < is_unmixed.sum() < 16
        expected += 0.05 * ((PREDICTED == TRUE)[is_unmixed].mean() - 0.75)
    assert train_steps(model, 6) == pytest.approx(expected, abs=1e-6)
    model.evaluate(IMAGES, TRUE, verbose=0)
    np.testing.assert_allclose([to_numpy(x) for x in model.mixer.list_adaptive_probs()], expected, atol=1e-6)


def test_the_probability_stays_between_0_and_its_maximum():
    model = compile_wrapper(gm.MixUp(1.0, prob="auto"))
    assert train_steps(model, 3, PREDICTED + 1) == 0
    model.mixer.adaptive_prob.assign(0.88)
    assert train_steps(model, 10, PREDICTED) == pytest.approx(0.9)


IS_CORRECT, BINARY = PREDICTED == TRUE, np.arange(16) % 2
BINARY_PREDICTED = np.where(IS_CORRECT, BINARY, 1 - BINARY)[:, None]


@pytest.mark.parametrize(
    ("outputs", "labels", "loss", "options", "accuracy"),
    [
        (IDENTITY[PREDICTED], TRUE[:, None], "sparse_categorical_crossentropy", {}, 13 / 16),
        (IDENTITY[PREDICTED], 0.9 * IDENTITY[TRUE] + 0.1 / 16, "categorical_crossentropy", {}, 13 / 16),
        (IDENTITY[PREDICTED], np.maximum(IDENTITY[TRUE], IDENTITY[0]), "binary_crossentropy", {}, 14 / 16),
        (0.2 + 0.6 * BINARY_PREDICTED, BINARY, "binary_crossentropy", {}, 13 / 16),
        (0.4 * BINARY_PREDICTED - 0.2, BINARY, losses.BinaryCrossentropy(from_logits=True), {}, 13 / 16),
        (IDENTITY[PREDICTED], TRUE, SPARSE_LOSS, {"class_weight": {15: 0.0, 1: 3.0}}, 15 / 17),
        (IDENTITY[PREDICTED], TRUE, losses.SparseCategoricalCrossentropy(True, ignore_class=15), {}, 13 / 15),
    ],
    ids=["column", "smoothed", "multi_label", "sigmoid", "logit", "class_weight", "ignore_class"],
)
def test_accuracy_is_read_from_each_form_of_label(outputs, labels, loss, options, accuracy):
    model = compile_wrapper(gm.GridMix(prob="auto"), build_classifier(outputs), loss)
    assert train_steps(model, 1, labels, **options) == pytest.approx(0.05 * (accuracy - 0.75), abs=1e-6)


@pytest.mark.parametrize("name", ["model.keras", "model.weights.h5"])
def test_training_resumes_from_a_checkpoint(name, tmp_path):
    def create_model():
        return compile_wrapper(gm.OneOf([gm.GridMix(), gm.MixUp()], prob="auto", seed=2))

    model, path = create_model(), tmp_path / name
    model.mixer.adaptive_prob.assign(0.4)
    train_steps(model, 2)
    if name.endswith(".keras"):
        model.save(path)
        restored = keras.saving.load_model(path)
    else:
        model.save_weights(path)
        restored = create_model()
        restored.optimizer.build(restored.trainable_variables)
        restored.load_weights(path)
    assert restored.mixer.prob == "auto"
    assert train_steps(restored, 3) == train_steps(model, 3) > 0.3


def test_it_loads_weights_that_have_no_probability(tmp_path):
    build_classifier().save_weights(tmp_path / "net.weights.h5")
    model = gm.MixedModel(build_classifier(0 * IDENTITY), gm.CutMix(prob="auto"))
    model.load_weights(tmp_path / "net.weights.h5")
    np.testing.assert_array_equal(to_numpy(model(IMAGES)), IDENTITY[PREDICTED])


def test_the_probability_keeps_its_precision_under_a_16_bit_policy():
    keras.config.set_dtype_policy("bfloat16")
    model = compile_wrapper(gm.CutMix(prob="auto"))
    assert train_steps(model, 1) == pytest.approx(0.05 / 16, rel=1e-5)


def test_a_model_without_an_accuracy_is_refused():
    images = keras.Input((8, 8, 1))
    maps, row = layers.Conv2D(2, 1)(images), layers.Dense(1)(layers.Flatten()(images))
    for outputs, labels, loss, message in [
        (row, BINARY, "mse", "its loss is mean_squared_error"),
        (row, BINARY, losses.Huber(), "its loss is huber"),
        (maps, 0 * IMAGES, SPARSE_LOSS, "output has shape"),
        ([row, row * 2], [BINARY, BINARY], ["binary_crossentropy"] * 2, "2 outputs"),
    ]:
        with pytest.raises(ValueError, match=message):
            train_steps(
                compile_wrapper(gm.CutMix(prob="auto"), keras.Model(images, outputs), loss), 1, labels
            )


def test_it_is_refused_where_nothing_would_update_it():
    with pytest.raises(ValueError, match="MixedModel"):
        gm.OneOf([gm.CutMix(prob="auto")])(IMAGES, IDENTITY)
    with pytest.raises(ValueError, match="MixedModel"):
        gm.cutmix(IMAGES, IDENTITY, prob="auto")
    with pytest.raises(ValueError, match="GridMask"):
        gm.GridMask(prob="auto")
