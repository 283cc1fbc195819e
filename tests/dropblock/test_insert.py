import keras
import numpy as np
import pytest
from helpers import to_numpy
from keras import layers

import tf_gridmix as gm

X = np.random.default_rng(0).random((4, 16, 16, 3), dtype="float32")


def build_nested_model(**call_options):
    normalise = layers.Normalization()
    normalise.build(X.shape)
    normalise.set_weights([np.full(3, 0.5), np.full(3, 0.1), np.array(1)])
    normalise.finalize_state()
    backbone = keras.Sequential(
        [keras.Input(X.shape[1:]), layers.Conv2D(4, 3, name="inner"), layers.BatchNormalization()]
    )
    backbone.trainable = False
    backbone.layers[0].trainable = True
    shared, x = layers.Conv2D(4, 1, name="shared"), keras.Input(X.shape[1:])
    y = backbone(normalise(x), **call_options)
    y = layers.Lambda(lambda t: t * 2)(shared(shared(y)) + y)
    return keras.Model(x, layers.Dense(2, name="head")(layers.GlobalAveragePooling2D()(y)))


def find_dropblocks(model):
    found = [[x] if isinstance(x, gm.DropBlock) else find_dropblocks(x) for x in getattr(model, "layers", [])]
    return [layer for group in found for layer in group]


def test_the_copy_predicts_the_same_and_shares_no_weights():
    model = build_nested_model()
    copy = gm.insert_dropblock(model, ["inner", "shared"], rate=0.3, block_size=3, seed=1)
    assert not find_dropblocks(model)
    assert sorted(layer.seed for layer in find_dropblocks(copy)) == [1, 2, 3]
    np.testing.assert_array_equal(to_numpy(copy(X)), to_numpy(model(X)))
    assert [w.trainable for w in copy.weights] == [w.trainable for w in model.weights]
    assert not {id(w) for w in copy.weights} & {id(w) for w in model.weights}


@pytest.mark.parametrize("call_options", [{}, {"training": False}])
def test_it_drops_inside_a_frozen_backbone(call_options):
    model = build_nested_model(**call_options)
    copy = gm.insert_dropblock(model, ["inner"], rate=0.3, block_size=3)
    assert not np.allclose(to_numpy(copy(X, training=True)), to_numpy(copy(X, training=True)))
    np.testing.assert_array_equal(to_numpy(copy(X)), to_numpy(model(X)))


@pytest.mark.parametrize("after", ["inner", "shared"])
def test_a_dropblock_that_could_never_run_is_refused(after):
    model = build_nested_model(training=False)
    model.layers[2].trainable = True
    with pytest.raises(ValueError, match="training=False"):
        gm.insert_dropblock(model, [after])


def test_resnet50(tmp_path):
    model = keras.applications.ResNet50(weights=None, input_shape=(32, 32, 3), classes=3)
    copy = gm.insert_dropblock(
        model, lambda x: x.name.startswith(("conv4", "conv5")) and x.name.endswith("_out")
    )
    assert len(find_dropblocks(copy)) == 9
    for actual, expected in zip(copy.get_weights(), model.get_weights(), strict=True):
        np.testing.assert_array_equal(actual, expected)
    x = np.random.rand(1, 32, 32, 3)
    np.testing.assert_array_equal(copy.predict_on_batch(x), model.predict_on_batch(x))


def test_the_global_policy_does_not_change_inference():
    model = build_nested_model()
    keras.config.set_dtype_policy("mixed_float16")
    np.testing.assert_array_equal(to_numpy(gm.insert_dropblock(model, "inner")(X)), to_numpy(model(X)))


class Subclassed(keras.Model):
    def call(self, x):
        return x


@pytest.mark.parametrize(
    ("model", "after", "message"),
    [
        (build_nested_model, ["iner"], "no layer named 'iner'. The nearest are \\['inner'"),
        (build_nested_model, lambda layer: False, "matches none"),
        (build_nested_model, [], "matches none"),
        (build_nested_model, ["head"], "cannot follow 'head'"),
        (Subclassed, ["x"], "subclassed"),
        (lambda: keras.Sequential([layers.ReLU()]), ["x"], "not built"),
    ],
)
def test_errors_name_the_cause(model, after, message):
    with pytest.raises(ValueError, match=message):
        gm.insert_dropblock(model(), after)


@pytest.mark.parametrize("part", ["task", "backbone", "nested_backbone"])
def test_a_keras_hub_model_keeps_its_class_and_reloads(part, tmp_path):
    keras_hub = pytest.importorskip("keras_hub", exc_type=ImportError)
    model = keras_hub.models.ResNetBackbone([64], [3], [64], [1], [1], "basic_block")
    if part == "task":
        converter = keras_hub.layers.ResNetImageConverter(image_size=(24, 24), scale=2.0, offset=-1.0)
        preprocessor = keras_hub.models.ResNetImageClassifierPreprocessor(converter)
        model = keras_hub.models.ResNetImageClassifier(model, 4, preprocessor=preprocessor)
    elif part == "nested_backbone":
        model = keras.Sequential([keras.Input(X.shape[1:]), model])
    ramp = keras.optimizers.schedules.PolynomialDecay(0.3, 10, 0.5)
    copy = gm.insert_dropblock(model, ["stack0_block0_out"], rate=ramp, block_size=2)
    assert isinstance(copy, type(model)) and len(copy.weights) == len(model.weights) + 1
    copy.save(tmp_path / "model.keras")
    expected = model.predict(X, verbose=0)
    if part != "nested_backbone":
        copy.save_to_preset(tmp_path / "preset")
        preset = type(model).from_preset(str(tmp_path / "preset"))
        np.testing.assert_allclose(preset.predict(X, verbose=0), expected, atol=1e-5)
    for each in (copy, keras.saving.load_model(tmp_path / "model.keras", compile=False)):
        np.testing.assert_allclose(each.predict(X, verbose=0), expected, atol=1e-5)
        assert not np.allclose(to_numpy(each(X, training=True)), to_numpy(each(X, training=True)))
