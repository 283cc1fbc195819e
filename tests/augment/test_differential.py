"""A wrapper changes one thing: with mixing off it is its inner model, and with it on, NumPy's loss."""

import keras
import numpy as np
import pytest
from helpers import make_step_schedule, to_numpy
from keras import layers, losses, ops, optimizers

import tf_gridmix as gm

RANDOM = np.random.default_rng(0)
IMAGES, DEPTH = RANDOM.random((8, 6, 6, 3), "float32"), RANDOM.random((8, 6, 6, 1), "float32")
IDS, WEIGHTS = np.arange(8) % 4, np.linspace(0.5, 2, 8, dtype="float32")
ONE_HOT = np.eye(4, dtype="float32")[IDS]
SPARSE_LOSS = losses.SparseCategoricalCrossentropy(from_logits=True)


def list_layers(activation=None):
    # Keras cannot add a float16 activity loss to the others.
    activity = "l2" if keras.config.dtype_policy().name == "float32" else None
    convolution = layers.Conv2D(3, 3, name="conv", activity_regularizer=activity, kernel_regularizer="l2")
    return [convolution, layers.BatchNormalization(), layers.Flatten(), layers.Dense(4, activation)]


def build_sequential(activation=None, model_class=keras.Sequential):
    return model_class([keras.Input((6, 6, 3)), *list_layers(activation)])


def build_saturated(activation):
    model = build_sequential(activation)
    model.layers[-1].bias.assign([-30.0, 30.0, -30.0, -30.0])
    return model


def build_with_policy(policy):
    keras.config.set_dtype_policy(policy)
    model = build_sequential()
    keras.config.set_dtype_policy("float32")
    return model


def build_branched():
    pose, rgb, depth = keras.Input((4,)), keras.Input((6, 6, 3)), keras.Input((6, 6, 1))
    features = layers.Conv2D(2, 1, name="conv")(layers.Concatenate()([rgb, depth]))
    logits = layers.Dense(4, name="kind")(layers.Concatenate()([layers.Flatten()(features), pose]))
    return keras.Model([pose, rgb, depth], [logits, layers.Conv2D(1, 1, name="map")(features)])


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.body = list_layers()

    def call(self, x):
        for layer in self.body:
            x = layer(x)
        return x


@keras.saving.register_keras_serializable()
class Penalized(keras.Sequential):
    """Has its own loss term, metric, default optimizer and predictions."""

    def __init__(self, layers=None, **kwargs):
        super().__init__(layers, **kwargs)
        self.penalty_mean = keras.metrics.Mean(name="penalty")

    def compile(self, optimizer="default", **kwargs):
        super().compile(optimizers.SGD(0.3) if optimizer == "default" else optimizer, **kwargs)

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None):
        penalty = ops.mean(ops.square(y_pred)) + ops.mean(x[:, 0])
        self.penalty_mean.update_state(penalty)
        return super().compute_loss(x, y, y_pred, sample_weight) + penalty

    def predict_step(self, *args):
        outputs = super().predict_step(*args)
        return (outputs[0] * 2, outputs[1]) if isinstance(outputs, tuple) else outputs * 2


class OwnLoss(keras.Sequential):
    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        loss = (
            losses.categorical_crossentropy if y.shape[1:] == (4,) else losses.sparse_categorical_crossentropy
        )
        return ops.mean(loss(y, y_pred, from_logits=True))


def build_hub_task():
    keras_hub = pytest.importorskip("keras_hub", exc_type=ImportError)
    backbone = keras_hub.models.ResNetBackbone(
        [64], [3], [64], [1], [1], "basic_block", image_shape=(None, None, 3)
    )
    converter = keras_hub.layers.ResNetImageConverter(image_size=(16, 16), scale=3.0, offset=-0.5)
    preprocessor = keras_hub.models.ResNetImageClassifierPreprocessor(converter)
    return keras_hub.models.ResNetImageClassifier(backbone, 4, preprocessor=preprocessor)


def make_case(
    build=build_sequential,
    x=IMAGES,
    y=IDS,
    fit_options=None,
    optimizer=lambda: optimizers.SGD(0.1),
    **compile_options,
):
    return (
        build,
        x,
        y,
        fit_options or {},
        lambda: {"optimizer": optimizer(), "loss": SPARSE_LOSS, **compile_options},
    )


CASES = {
    "sequential": make_case(
        fit_options={"class_weight": {0: 3.0}}, metrics=["accuracy"], weighted_metrics=["accuracy"]
    ),
    "softmax": make_case(lambda: build_saturated("softmax"), loss="sparse_categorical_crossentropy"),
    "sigmoid": make_case(lambda: build_saturated("sigmoid"), y=ONE_HOT, loss="binary_crossentropy"),
    "subclassed": make_case(Subclassed, fit_options={"sample_weight": WEIGHTS}),
    "branched": make_case(
        build_branched,
        [ONE_HOT, IMAGES, DEPTH],
        {"kind": IDS, "map": DEPTH},
        loss={"kind": SPARSE_LOSS, "map": "mae"},
        loss_weights={"kind": 1.0, "map": 0.3},
    ),
    "overrides": make_case(lambda: build_sequential(model_class=Penalized), optimizer=lambda: "default"),
    "own_loss": make_case(lambda: build_sequential(model_class=OwnLoss), y=ONE_HOT, loss=None),
    "float16": make_case(lambda: build_with_policy("mixed_float16")),
    "ema_and_accumulation": make_case(
        optimizer=lambda: optimizers.SGD(0.1, use_ema=True, ema_momentum=0.5, gradient_accumulation_steps=2)
    ),
    "keras_hub": make_case(build_hub_task),
}
WRAPPERS = {
    # A schedule, so that the whole mixing path runs.
    "mixed_model": lambda model: gm.MixedModel(
        model, gm.OneOf([gm.GridMix(seed=0), gm.MixUp(seed=0)], seed=0, prob=make_step_schedule(1, 0.0, 0.0))
    ),
    "insert_dropblock": lambda model: gm.insert_dropblock(
        model, lambda layer: layer.name in ("conv", "conv1_conv"), rate=0.0
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_with_mixing_off_a_wrapper_is_its_inner_model(name, tmp_path):
    build, x, y, fit_options, get_compile_options = CASES[name]
    tolerance = 2e-3 if name == "float16" else 1e-5

    def read_state(model):
        return [to_numpy(variable) for variable in (*model.trainable_variables, *model.optimizer.variables)]

    def train_model(wrap, path):
        keras.utils.set_random_seed(0)
        model = wrap(build())
        model.compile(**get_compile_options())
        history = model.fit(x, y, batch_size=4, epochs=2, shuffle=False, verbose=0, **fit_options).history
        weights = [to_numpy(weight) for weight in model.weights if weight.name != "step"]
        model.save_weights(path)
        state = read_state(model)
        return model, (
            state,
            history,
            weights,
            model.evaluate(x, y, verbose=0, return_dict=True),
            model.predict(x, verbose=0),
        )

    bare_path, wrapper_path = tmp_path / "bare.weights.h5", tmp_path / "wrapper.weights.h5"
    bare, expected = train_model(lambda model: model, bare_path)
    for wrapper_name in list(WRAPPERS)[: 1 if name == "subclassed" else None]:
        model, actual = train_model(WRAPPERS[wrapper_name], wrapper_path)
        assert type(model.optimizer) is type(bare.optimizer)
        keras.tree.map_structure(
            lambda a, b: np.testing.assert_allclose(a, b, tolerance, tolerance), actual, expected
        )
        for target, path, state in ((bare, wrapper_path, actual[0]), (model, bare_path, expected[0])):
            for variable in (*target.trainable_variables, *target.optimizer.variables):
                variable.assign(np.zeros(variable.shape))
            target.load_weights(path)
            np.testing.assert_equal(read_state(target), state)


def compute_mixed_loss(loss, labels, network, weights=None, make_mixer=gm.CutMix):
    """Return MixedModel's loss, the predictions, and the matrix of each sample's fractions of the others."""
    model = gm.MixedModel(network, make_mixer(seed=1))
    model.compile(loss=loss)
    outputs = model(IMAGES, training=True)
    value = model.compute_loss(IMAGES, ops.convert_to_tensor(labels), outputs, weights)
    images, fractions = make_mixer(seed=1)(IMAGES, np.eye(8))
    return to_numpy(value), to_numpy(network(images, training=True)), to_numpy(fractions)


def build_head(activation="softmax", shape=(4,)):
    head = [
        layers.Flatten(),
        layers.Dense(int(np.prod(shape))),
        layers.Reshape(shape),
        layers.Activation(activation),
    ]
    return keras.Sequential([keras.Input((6, 6, 3)), *head])


# Circle compares the samples of a batch, and CTC takes sequences.
LOSS_CLASSES = [
    value
    for name, value in vars(losses).items()
    if isinstance(value, type) and issubclass(value, keras.Loss) and name not in ("Loss", "Circle", "CTC")
]


@pytest.mark.parametrize("reduction", ["sum_over_batch_size", "sum", "mean_with_sample_weight", None])
@pytest.mark.parametrize("loss_class", LOSS_CLASSES, ids=lambda cls: cls.__name__)
def test_every_builtin_loss_and_reduction(loss_class, reduction):
    name = loss_class.__name__
    labels = IDS if "Sparse" in name or "Generalized" in name else ONE_HOT
    options = {"axis": 1} if name in ("Dice", "Tversky") else {}
    actual, predictions, fractions = compute_mixed_loss(
        loss_class(reduction=reduction, **options),
        labels,
        build_head("sigmoid" if "Binary" in name else "softmax"),
        WEIGHTS,
    )
    unreduced = loss_class(reduction=None, **options)
    by_label = np.stack([to_numpy(unreduced(labels[[index] * 8], predictions)) for index in range(8)], 1)
    values, total_weight = (fractions * WEIGHTS * by_label).sum(1), (fractions * WEIGHTS).sum()
    divisor = {"sum_over_batch_size": 8, "mean_with_sample_weight": total_weight}.get(reduction, 1)
    np.testing.assert_allclose(actual, values if reduction is None else values.sum() / divisor, rtol=2e-4)


@pytest.mark.parametrize(
    "loss", [losses.Dice(), lambda y, p: ops.mean(ops.abs(y - p), 0)], ids=["scalar", "per_class"]
)
def test_a_loss_that_is_not_per_sample_gets_the_mixed_label(loss):
    actual, predictions, fractions = compute_mixed_loss(loss, ONE_HOT, build_head())
    expected = loss(*map(ops.convert_to_tensor, (fractions @ ONE_HOT, predictions)))
    assert actual == pytest.approx(to_numpy(expected).mean(), rel=1e-5)
    with pytest.raises(ValueError, match=r"no value per sample.*pipeline"):
        compute_mixed_loss(
            lambda y, p: ops.mean(losses.sparse_categorical_crossentropy(y, p)), IDS, build_head()
        )


@pytest.mark.parametrize("reduction", ["sum_over_batch_size", "mean_with_sample_weight"])
@pytest.mark.parametrize("length", [5, 8])
def test_sequence_labels_with_an_ignored_class(length, reduction):
    ids = np.random.default_rng(0).integers(-1, 4, (8, length))
    loss = losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-1, reduction=reduction)
    actual, logits, fractions = compute_mixed_loss(
        loss, ids, build_head("linear", (length, 4)), make_mixer=gm.MixUp
    )
    soft = np.einsum("ij,jlk->ilk", fractions, np.eye(5)[ids][..., :4])
    divisor = (ids >= 0).sum() if reduction == "sum_over_batch_size" else soft.sum()
    assert actual == pytest.approx(-(soft * to_numpy(ops.log_softmax(logits))).sum() / divisor, rel=1e-4)


def test_an_own_compute_loss_sees_the_mixed_batch():
    def compute_cross_entropy(logits, fractions):
        return -(fractions @ ONE_HOT * to_numpy(ops.log_softmax(logits))).sum(1).mean()

    def build_model(model_class):
        return model_class([keras.Input((6, 6, 3)), layers.Flatten(), layers.Dense(4)])

    actual, logits, fractions = compute_mixed_loss(SPARSE_LOSS, IDS, build_model(Penalized))
    penalty = (logits**2).mean() + to_numpy(gm.CutMix(seed=1)(IMAGES, ONE_HOT)[0])[:, 0].mean()
    assert actual == pytest.approx(compute_cross_entropy(logits, fractions) + penalty, rel=1e-5)
    actual, logits, fractions = compute_mixed_loss(None, ONE_HOT, build_model(OwnLoss))
    assert actual == pytest.approx(compute_cross_entropy(logits, fractions), rel=1e-5)
    with pytest.raises(ValueError, match=r"OwnLoss.compute_loss.*pipeline"):
        compute_mixed_loss(None, IDS, build_model(OwnLoss))


def test_an_own_train_step_is_refused():
    class OwnStep(keras.Sequential):
        def train_step(self, *args):
            return super().train_step(*args)

    model = gm.MixedModel(build_sequential(model_class=OwnStep), gm.CutMix())
    model.compile("sgd", SPARSE_LOSS)
    with pytest.raises(ValueError, match=r"`train_step`.*pipeline"):
        model.fit(IMAGES, IDS, verbose=0)


def test_a_compiled_model_continues_training_in_the_wrapper(tmp_path):
    network = build_sequential()
    network.compile(optimizers.Adam(0.01), SPARSE_LOSS, metrics=["accuracy"])
    network.train_on_batch(IMAGES, IDS)
    model = gm.MixedModel(network, gm.CutMix())
    assert set(model.fit(IMAGES, IDS, verbose=0).history) == {"loss", "accuracy"}
    model.save(tmp_path / "model.keras")
    assert int(keras.saving.load_model(tmp_path / "model.keras").optimizer.iterations.numpy()) == 2
    other = gm.MixedModel(build_sequential(), gm.CutMix())
    other.load_weights(tmp_path / "model.keras")
    np.testing.assert_allclose(to_numpy(other(IMAGES)), to_numpy(model(IMAGES)), atol=1e-6)


@pytest.mark.parametrize("wrapper_name", WRAPPERS)
def test_a_wrapper_inherits_an_optimizer_that_cannot_be_serialized(wrapper_name):
    class Halving(optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return 0.1 * 0.5 ** ops.cast(step, "float32")

    def train_weights(wrap):
        keras.utils.set_random_seed(0)
        network, optimizer = build_sequential(), optimizers.SGD(Halving(), weight_decay=0.5)
        optimizer.exclude_from_weight_decay([network.weights[0]], ["gamma"])
        network.compile(optimizer, lambda y_true, y_pred: SPARSE_LOSS.call(y_true, y_pred))
        model = wrap(network)
        model.fit(IMAGES, IDS, batch_size=4, shuffle=False, verbose=0)
        return np.concatenate([to_numpy(weight).ravel() for weight in model.trainable_weights])

    np.testing.assert_allclose(
        train_weights(WRAPPERS[wrapper_name]), train_weights(lambda model: model), atol=1e-5
    )
