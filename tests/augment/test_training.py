"""Models for each kind of input train with a mixer, and their loss sees the mixed targets."""

import keras
import numpy as np
import pytest
from helpers import to_numpy
from keras import layers

import tf_gridmix as gm

RANDOM, IDS = np.random.default_rng(0), np.arange(8) % 2
LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def make_inputs(*shape):
    """Return noise whose mean is its class."""
    return (RANDOM.normal(0, 0.1, (*shape[::-1], 8)) + IDS).T.astype("float32")


def build_classifier(convolution, *shapes):
    inputs = [keras.Input(shape) for shape in shapes]
    features = convolution(2, 1)(layers.Concatenate()(inputs) if len(inputs) > 1 else inputs[0])
    return keras.Model(inputs if len(inputs) > 1 else inputs[0], layers.Dense(2)(layers.Flatten()(features)))


VOLUME = make_inputs(4, 5, 6, 1)
CASES = {
    "video": (lambda: build_classifier(layers.Conv3D, (4, 5, 6, 1)), VOLUME, IDS, 2),
    "volume_segmentation": (
        lambda: keras.Sequential([keras.Input((4, 5, 6, 1)), layers.Conv3D(2, 1)]),
        VOLUME,
        (VOLUME[..., 0] > 0.5).astype("int32"),
        3,
    ),
    "signal": (lambda: build_classifier(layers.Conv1D, (30, 2)), make_inputs(30, 2), IDS, 1),
    "rgb_and_depth": (
        lambda: build_classifier(layers.Conv2D, (6, 7, 3), (6, 7, 1)),
        [make_inputs(6, 7, 3), make_inputs(6, 7, 1)],
        IDS,
        2,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_model_learns_with_a_mixer(name):
    build, x, y, spatial_rank = CASES[name]
    model = gm.MixedModel(
        build(), gm.OneOf([gm.GridMix(), gm.CutMix(), gm.MixUp()], spatial_rank=spatial_rank)
    )
    model.compile(keras.optimizers.Adam(0.03), LOSS, metrics=["accuracy"])
    model.fit(
        *keras.tree.map_structure(lambda x: np.concatenate([x] * 40), (x, y)),
        epochs=2,
        batch_size=8,
        verbose=0,
    )
    assert model.evaluate(x, y, verbose=0)[1] > 0.95


def test_a_keras_hub_detector_trains_on_mixed_boxes():
    keras_hub = pytest.importorskip("keras_hub", exc_type=ImportError)
    encoder = keras_hub.models.ResNetBackbone([64], [3], [64, 8], [1, 1], [1, 2], "basic_block")
    backbone = keras_hub.models.RetinaNetBackbone(encoder, min_level=2, max_level=3, use_p5=False)
    detector = keras_hub.models.RetinaNetObjectDetector(backbone, num_classes=2, bounding_box_format="yxyx")
    images = make_inputs(16, 16, 3)[:2]
    boxes = {"boxes": np.array([[[0, 0, 16, 12]], [[2, 1, 16, 16]]], "float32"), "labels": IDS[:2, None]}

    def make_mixer(**options):
        return gm.GridMix(mesh_prob=0, seed=0, **options)

    detector.compile(keras.optimizers.SGD(0.0), jit_compile=False)
    with pytest.raises(ValueError, match="bounding_box_format='yxyx'"):
        gm.MixedModel(detector, make_mixer()).fit(images, boxes, verbose=0, shuffle=False)
    model = gm.MixedModel(detector, make_mixer(bounding_box_format="yxyx"))
    actual = model.fit(images, boxes, verbose=0, shuffle=False).history["loss"]
    mixed = keras.tree.map_structure(to_numpy, make_mixer(bounding_box_format="yxyx")(images, boxes))
    assert (mixed[1]["labels"] >= 0).all()
    assert actual == pytest.approx(detector.fit(*mixed, verbose=0, shuffle=False).history["loss"], rel=1e-4)
