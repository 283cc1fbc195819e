"""MixedModel's loss against a NumPy calculation.

The images are filled with their class, so a second mixer with the same seed shows what was mixed.
"""

import keras
import numpy as np
import pytest
from helpers import make_indexed_batch, make_step_schedule, to_numpy
from keras import layers, losses
from scipy import special

import tf_gridmix as gm

IMAGES, ONE_HOT = make_indexed_batch()
IDS, WEIGHTS = np.arange(8), np.linspace(0.5, 4, 8, dtype="float32")


def build_classifier(**options):
    dense = layers.Dense(8, "softmax", kernel_initializer=keras.initializers.RandomNormal(0, 0.02), **options)
    return keras.Sequential([keras.Input((12, 10, 3)), layers.Flatten(), dense])


def fit_one_step(network, mixer, loss, y, **options):
    model = gm.MixedModel(network, mixer)
    model.compile(keras.optimizers.SGD(0.0), loss, metrics=options.pop("metrics", None))
    history = model.fit(IMAGES, y, batch_size=8, shuffle=False, verbose=0, **options).history
    return {name: values[0] for name, values in history.items()}


@pytest.mark.parametrize(
    ("make_mixer", "loss", "y", "options"),
    [
        (gm.GridMix, "sparse_categorical_crossentropy", IDS, {}),
        (gm.CutMix, "categorical_crossentropy", ONE_HOT, {"sample_weight": WEIGHTS}),
        (
            gm.MixUp,
            "sparse_categorical_crossentropy",
            IDS[:, None],
            {"class_weight": dict(enumerate(WEIGHTS))},
        ),
        (
            lambda seed: gm.OneOf([gm.MixUp(), gm.GridMix(), gm.CutMix()], seed=seed),
            "categorical_crossentropy",
            ONE_HOT,
            {},
        ),
    ],
)
def test_loss_and_accuracy_equal_a_numpy_calculation(make_mixer, loss, y, options):
    network = build_classifier(kernel_regularizer=keras.regularizers.L2(0.5))
    mixed, fractions = map(to_numpy, make_mixer(seed=4)(IMAGES, ONE_HOT))
    assert (fractions.diagonal() < 0.99).any()
    predicted = to_numpy(network(mixed))
    expected = -(fractions * (WEIGHTS if options else 1) * np.log(predicted)).sum(1).mean()
    expected += 0.5 * (network.get_weights()[0] ** 2).sum()
    logs = fit_one_step(network, make_mixer(seed=4), loss, y, metrics=["accuracy"], **options)
    assert logs["loss"] == pytest.approx(expected, rel=1e-4)
    assert logs["accuracy"] == np.mean(predicted.argmax(1) == (fractions + 1e-6 * ONE_HOT).argmax(1))


@pytest.mark.parametrize("reduction", ["sum", "mean_with_sample_weight"])
def test_other_reductions(reduction):
    network = build_classifier()
    mixed, fractions = map(to_numpy, gm.CutMix(seed=1)(IMAGES, ONE_HOT))
    total = -(fractions * WEIGHTS * np.log(to_numpy(network(mixed)))).sum()
    loss = losses.SparseCategoricalCrossentropy(reduction=reduction)
    logs = fit_one_step(network, gm.CutMix(seed=1), loss, IDS, sample_weight=WEIGHTS)
    assert logs["loss"] == pytest.approx(
        total if reduction == "sum" else total / (fractions * WEIGHTS).sum(), rel=1e-4
    )


@pytest.mark.parametrize("make_mixer", [gm.CutMix, gm.MixUp])
def test_segmentation(make_mixer):
    # Logits, because on torch Keras 3.16 cannot differentiate a sparse loss of per-pixel probabilities.
    network = keras.Sequential([keras.Input((12, 10, 3)), layers.Conv2D(8, 1)])
    mixed, soft = map(to_numpy, make_mixer(seed=2)(IMAGES, ONE_HOT[IMAGES[..., 0].astype(int)]))
    expected = -(soft * WEIGHTS * special.log_softmax(to_numpy(network(mixed)), -1)).sum(-1).mean()
    masks = IMAGES[..., :1].astype("int32")
    loss = losses.SparseCategoricalCrossentropy(from_logits=True)
    logs = fit_one_step(network, make_mixer(seed=2), loss, masks, sample_weight=WEIGHTS[masks[..., 0]])
    assert logs["loss"] == pytest.approx(expected, rel=1e-4)


def test_outputs_by_name():
    x = keras.Input((12, 10, 3))
    kind = layers.Identity(name="kind")(build_classifier()(x))
    network = keras.Model(x, [kind, layers.Rescaling(2, name="double")(x)])
    mixed, fractions = map(to_numpy, gm.GridMix(seed=3)(IMAGES, ONE_HOT))
    loss = {"kind": "sparse_categorical_crossentropy", "double": "mse"}
    logs = fit_one_step(network, gm.GridMix(seed=3), loss, {"kind": IDS, "double": IMAGES})
    assert logs["kind_loss"] == pytest.approx(
        -(fractions * np.log(to_numpy(network(mixed)[0]))).sum(1).mean(), rel=1e-4
    )
    assert logs["double_loss"] == pytest.approx((mixed**2).mean(), rel=1e-4)


def test_evaluation_and_prediction_are_the_inner_models():
    network = build_classifier(kernel_regularizer="l2")
    model = gm.MixedModel(network, gm.GridMix())
    for each in (network, model):
        each.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])
    assert model.model is network
    assert model.evaluate(IMAGES, IDS, verbose=0) == pytest.approx(network.evaluate(IMAGES, IDS, verbose=0))
    np.testing.assert_allclose(model.predict(IMAGES, verbose=0), to_numpy(network(IMAGES)), atol=1e-6)


@pytest.mark.parametrize("kind", ["unbuilt", "sequential", "functional"])
def test_it_learns_and_resumes_from_a_checkpoint(kind, tmp_path):
    network = keras.Sequential([layers.Rescaling(0.1), layers.Flatten(), layers.Dense(8, "softmax")])
    if kind != "unbuilt":
        network.build((None, 12, 10, 3))
    if kind == "functional":
        network = keras.Model(images := keras.Input((12, 10, 3)), network(images))
    model = gm.MixedModel(network, gm.GridMix(prob=make_step_schedule(4, 1.0, 0.0)))
    model.compile(keras.optimizers.Adam(0.002), "sparse_categorical_crossentropy")
    checkpoint = keras.callbacks.ModelCheckpoint(tmp_path / "model.keras")
    fit = {"batch_size": 3, "verbose": 0, "validation_data": (IMAGES, IDS)}
    history = model.fit(IMAGES, IDS, epochs=6, callbacks=[checkpoint], **fit).history
    assert history["val_loss"][-1] < history["val_loss"][0]
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(to_numpy(loaded(IMAGES)), to_numpy(model(IMAGES)), atol=1e-6)
    loaded.fit(IMAGES, IDS, **fit)
    assert int(loaded.mixer.step.numpy()) == int(loaded.optimizer.iterations.numpy()) == 21


def test_wrong_arguments():
    with pytest.raises(ValueError, match="tf_gridmix layer"):
        gm.MixedModel(build_classifier(), keras.layers.CutMix())
    with pytest.raises(ValueError, match="already a MixedModel"):
        gm.MixedModel(gm.MixedModel(build_classifier(), gm.CutMix()), gm.MixUp())


def test_summary_shows_both_parts(tmp_path):
    network = keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Flatten(), keras.layers.Dense(3)])
    model = gm.MixedModel(network, gm.OneOf([gm.GridMix(), gm.CutMix()]))
    model.save(tmp_path / "model.keras")
    for each in (model, keras.saving.load_model(tmp_path / "model.keras")):
        lines = []
        each.summary(print_fn=lines.append, expand_nested=True)
        assert all(word in "".join(lines) for word in ("OneOf", "Dense", "195"))
