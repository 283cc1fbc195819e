"""What the layers add to the functions: state, schedules, inference and saving."""

import keras
import numpy as np
import pytest
from helpers import count_pixel_fractions, get_replaced_mask, make_indexed_batch, make_step_schedule, to_numpy

import tf_gridmix as gm


@pytest.mark.parametrize(
    "make_layer",
    [
        gm.GridMix,
        gm.CutMix,
        gm.MixUp,
        gm.GridMask,
        lambda seed: gm.OneOf([gm.CutMix(), gm.MixUp()], seed=seed),
    ],
)
def test_calls_differ_and_a_seed_repeats_them(make_layer):
    def draw_batches(seed):
        layer = make_layer(seed=seed)
        return [to_numpy(layer(*make_indexed_batch())[0]).tobytes() for _ in range(3)]

    assert draw_batches(0) == draw_batches(0)
    assert len({*draw_batches(0), *draw_batches(1)}) == 6


def test_inference_is_the_identity():
    images, ids = make_indexed_batch()[0], np.arange(8)
    same, labels = gm.GridMix(num_classes=8)((images, ids), training=False)
    np.testing.assert_array_equal(to_numpy(same), images)
    np.testing.assert_array_equal(to_numpy(labels), ids)


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.mask = gm.GridMask()

    def call(self, x):
        return self.mask(x)


@pytest.mark.parametrize(
    "make_layer", [lambda: keras.Sequential([keras.Input((12, 10, 3)), gm.GridMask()]), Subclassed]
)
def test_in_a_model_it_changes_only_training_calls(make_layer):
    model, images = make_layer(), np.ones((8, 12, 10, 3), "float32")
    model.compile(loss="mse")
    assert model.evaluate(images, images, verbose=0) == model.evaluate(images, images, verbose=0) == 0
    np.testing.assert_array_equal(model.predict(images, verbose=0), images)
    np.testing.assert_array_equal(to_numpy(model(images)), images)
    assert to_numpy(model(images, training=True)).mean() < 0.97


def test_a_mixer_inside_a_model_refuses_to_train():
    model = keras.Sequential(
        [keras.Input((12, 10, 3)), gm.CutMix(), keras.layers.Flatten(), keras.layers.Dense(8)]
    )
    model.compile(loss="mse")
    with pytest.raises(ValueError, match="MixedModel"):
        model.fit(*make_indexed_batch(), verbose=0)


def test_prob_follows_a_schedule():
    layer = gm.GridMix(mesh_prob=0, prob=make_step_schedule(2, 1.0, 0.0))
    layer(*make_indexed_batch(), training=False)
    assert [get_replaced_mask(layer(*make_indexed_batch())[0]).any() for _ in range(4)] == [
        True,
        True,
        False,
        False,
    ]
    assert gm.GridMix().weights == []


def test_one_of_picks_one_layer_per_batch_by_weight():
    layer = gm.OneOf(
        [gm.GridMix(mesh_prob=0, num_classes=8), gm.GridMask(fill=-1, period=1.0)], weights=[3, 1]
    )
    masked = []
    for _ in range(120):
        images, labels = layer(make_indexed_batch()[0], np.arange(8))
        masked.append((to_numpy(images) == -1).any())
        expected = np.eye(8) if masked[-1] else count_pixel_fractions(images)
        np.testing.assert_allclose(to_numpy(labels), expected, atol=1e-6)
        assert get_replaced_mask(images).any((1, 2)).all()
    assert np.mean(masked) == pytest.approx(0.25, abs=0.1)


def test_nested_one_of_multiplies_the_frequencies():
    first, second, third = (gm.GridMask(fill=-fill, period=1.0) for fill in (1, 2, 3))
    layer = gm.OneOf([gm.OneOf([first, second], seed=1), third], weights=[2, 1], seed=0)
    fills = [-to_numpy(layer(np.ones((1, 8, 8, 1), "float32"), training=True)).min() for _ in range(300)]
    np.testing.assert_allclose(
        np.bincount(np.int32(fills), minlength=4) / 300, [0, 1 / 3, 1 / 3, 1 / 3], atol=0.08
    )


def test_pipeline():
    images, labels = make_indexed_batch()
    pipeline = keras.layers.Pipeline([gm.GridMask(prob=0.0), gm.GridMix(mesh_prob=0)])
    out = pipeline({"images": images, "labels": labels})
    assert get_replaced_mask(out["images"]).any()
    np.testing.assert_allclose(to_numpy(out["labels"]), count_pixel_fractions(out["images"]), atol=1e-6)


@pytest.mark.parametrize("grid", [{"mesh_prob": 0.1}, {"stripe_alpha": 0.8}], ids=str)
def test_every_option_survives_saving(grid, tmp_path):
    shared = {"prob": 0.5, "data_format": "channels_first", "seed": 7}
    options = {
        gm.GridMix: {"cells": (1.5, 3), **grid, "num_classes": 4, **shared},
        gm.CutMix: {"alpha": 0.7, "num_classes": 4, **shared},
        gm.MixUp: {"alpha": 0.6, "num_classes": 4, **shared},
        gm.GridMask: {"period": (0.2, 0.3), "keep_ratio": 0.4, "rotation": 20, "fill": 3, **shared},
    }
    one_of = gm.OneOf(
        [make_layer(**given) for make_layer, given in options.items()],
        [1, 2, 3, 4],
        prob=make_step_schedule(3, 1.0, 0.0),
        seed=9,
    )
    one_of.step.assign(2)
    keras.Sequential([keras.Input((3, 8, 8)), one_of]).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras").layers[0]
    for layer, (make_layer, given) in zip(loaded.layers, options.items(), strict=True):
        assert type(layer) is make_layer
        assert {key: layer.get_config()[key] for key in given} == given
    assert (loaded.seed, loaded.get_config()["weights"], int(loaded.step.numpy())) == (9, [1, 2, 3, 4], 2)
    assert [float(loaded.prob(step)) for step in (2, 3)] == [1, 0]
