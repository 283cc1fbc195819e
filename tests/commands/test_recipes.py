"""`compare` with the user's own optimizer, loss, metrics, labels and augmentation, on any backend."""

import dataclasses

import keras
import numpy as np
import pytest
import tiny
from keras import layers, ops
from sklearn import metrics

import tf_gridmix as gm
from tf_gridmix.training.classification import create_classification_trainer
from tf_gridmix.training.config import TrainingConfig
from tf_gridmix.training.device import Device
from tf_gridmix.training.recipe import parse_recipe

DATA = tiny.make_arrays(), tiny.make_arrays(30, 1)
OPTIONS = {"epochs": 2, "batch_size": 16, "precision": "float32"}
SPARSE_LOSS = "sparse_categorical_crossentropy"


def create_trainer(model, data=DATA, **options):
    return create_classification_trainer(
        data, TrainingConfig(model=model, **OPTIONS | options), verbose=False
    )


def train_network(trainer, method="none"):
    recipe = parse_recipe(method)
    network, model = trainer.build(recipe, 0)
    return network, trainer.fit(model, recipe, 0)


def create_builder(create_optimizer, loss=SPARSE_LOSS, **options):
    def build_compiled_model(shape, class_count):
        model = tiny.build_model(shape, class_count)
        model.compile(create_optimizer(), loss, **options)
        return model

    return build_compiled_model


def assert_same_weights(actual, expected):
    for a, b in zip(actual.trainable_weights, expected.trainable_weights, strict=True):
        np.testing.assert_allclose(a.numpy(), b.numpy(), atol=1e-5)


def fit_by_hand(builder, trainer, encode_labels=lambda labels: labels):
    keras.utils.set_random_seed(0)
    model, train = builder((8, 8, 3), 3), trainer.task.data.train
    for epoch in range(2):
        order = np.random.default_rng((0, epoch)).permutation(len(train))[:80]
        model.fit(train.images(order), encode_labels(train.labels[order]), 16, shuffle=False, verbose=0)
    return model


def create_sgd(rate=0.01, **options):
    schedule = keras.optimizers.schedules.ExponentialDecay(rate, 3, 0.5)
    return keras.optimizers.SGD(schedule, momentum=0.9, nesterov=True, **options)


def test_compiled_builder_trains_as_its_own_fit_does():
    builder = create_builder(create_sgd, keras.losses.CategoricalFocalCrossentropy())
    trainer = create_trainer(builder)
    expected = fit_by_hand(builder, trainer, np.eye(3).__getitem__)
    for method in ("none", "cutmix+dropblock:prob=0:rate=0"):
        assert_same_weights(train_network(trainer, method)[0], expected)


def test_explicit_settings_override_only_their_part_of_a_compiled_recipe():
    trainer = create_trainer(create_builder(create_sgd), learning_rate=0.03, label_smoothing=0.2)
    loss = keras.losses.CategoricalCrossentropy(label_smoothing=0.2)
    edited_builder = create_builder(lambda: create_sgd(0.03, weight_decay=0.5), loss)
    expected = fit_by_hand(edited_builder, trainer, np.eye(3).__getitem__)
    assert_same_weights(train_network(trainer, "none:weight_decay=0.5")[0], expected)


def test_flags_give_adamw_with_warmup_and_no_decay_of_biases():
    def create_adamw():
        class Schedule(keras.optimizers.schedules.LearningRateSchedule):
            def __call__(self, step):
                return ops.take(np.float32([1, 2, 3, 4, 4, 10 / 3, 8 / 3, 2, 4 / 3, 2 / 3]) / 400, step)

        optimizer = keras.optimizers.AdamW(Schedule(), weight_decay=2.0)
        optimizer.exclude_from_weight_decay(var_names=["bias"])
        return optimizer

    trainer = create_trainer(tiny.build_model, learning_rate=0.01, learning_rate_warmup=0.4, weight_decay=2.0)
    expected = fit_by_hand(create_builder(create_adamw), trainer)
    assert_same_weights(train_network(trainer, "none:schedule=linear")[0], expected)


def test_search_range_and_defaults_follow_a_compiled_optimizer():
    trainer = create_trainer(create_builder(create_sgd))
    assert trainer.get_search_space() == {"learning_rate": (0.001, 0.1)}
    assert trainer.resolve_recipe(parse_recipe("none")).settings == {"epochs": 2, "schedule": "compiled"}
    assert "learning_rate" not in create_trainer(None, learning_rate=0.1).get_search_space()


def test_compiled_metric_ranks_a_binary_classifier_with_one_output(tmp_path):
    def build_binary_model(shape, class_count):
        model = keras.Sequential(
            [keras.Input(shape), layers.Rescaling(1 / 64), layers.Flatten(), layers.Dense(1, "sigmoid")]
        )
        model.compile("adam", "binary_crossentropy", metrics=[keras.metrics.AUC(2000, name="auc"), "mae"])
        return model

    data = gm.load_data(tuple((images, labels % 2) for images, labels in DATA), verbose=False)
    result = gm.compare(
        data, "none,mixup", seeds=2, model=build_binary_model, metric="auc", out=tmp_path, **OPTIONS
    )
    run = result["runs"][1]
    scores = keras.saving.load_model(tmp_path / run["model"]).predict(data.test.images(), verbose=0)
    assert run["test_auc"] == pytest.approx(metrics.roc_auc_score(data.test.labels, scores), abs=0.005)
    assert run["test_accuracy"] == metrics.accuracy_score(data.test.labels, scores > 0.5)
    assert result["summary"]["methods"]["mixup"]["difference"]["interval"] and "auc, %" in str(result)
    with pytest.raises(ValueError, match="higher is better"):
        create_trainer(build_binary_model, data, metric="mae")


def test_multi_label_data_is_ranked_by_macro_f1(tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 2, (200, 3))
    images = (rng.integers(0, 100, (200, 8, 8, 3)) + 100 * labels[:, None, None]).astype("uint8")

    def build_logit_model(shape, class_count):
        body = [layers.Rescaling(1 / 50, -2), layers.GlobalAveragePooling2D()]
        return keras.Sequential(
            [keras.Input(shape), *body, layers.Dense(class_count, kernel_initializer="zeros")]
        )

    options = {"model": build_logit_model, "learning_rate": 0.1, "label_smoothing": 0.1, **OPTIONS}
    (run,) = gm.compare((images, labels), "cutmix", seeds=1, out=tmp_path, **options)["runs"]
    test = gm.load_data((images, labels)).test
    logits = keras.saving.load_model(tmp_path / run["model"]).predict(test.images(), verbose=0)
    assert run["test_macro_f1"] == pytest.approx(metrics.f1_score(test.labels, logits > 0, average="macro"))
    assert run["test_macro_f1"] > 0.9 and "val_macro_f1" in run["history"]


def test_augment_layer_changes_training_images_only():
    class Blackout(layers.Layer):
        def call(self, images, training=False):
            return images * (0.0 if training else 1.0)

    network, history = train_network(
        create_trainer(tiny.build_model, augment=lambda: Blackout(), flip=True), "mixup"
    )
    assert history["loss"] == pytest.approx([np.log(3)] * 2, abs=0.02)
    assert history["val_loss"][0] != pytest.approx(np.log(3), abs=0.02) and len(network.layers) == 4


def test_several_steps_per_execution_give_the_same_weights():
    trainer = create_trainer(
        tiny.build_model, flip=True, crop=True, augment=lambda: layers.RandomBrightness(0.2)
    )
    gpu_trainer = dataclasses.replace(trainer, device=Device("gpu", "float32", trainer.device.xla))
    assert_same_weights(*(train_network(x, "gridmix:finish=0.3")[0] for x in (trainer, gpu_trainer)))


def test_large_validation_split_is_scored_sparingly_and_after_the_last_epoch():
    history = train_network(create_trainer(tiny.build_model, train_size=30, epochs=10))[1]
    assert history["val_epoch"] == [2, 6, 10] and len(history["val_loss"]) == 3 and len(history["loss"]) == 10


def test_builder_that_shares_trainable_weights_is_refused_and_leaves_them_unchanged():
    backbone = keras.Sequential([keras.Input((8, 8, 3)), layers.BatchNormalization(), layers.Flatten()])
    expected = backbone.get_weights()

    def build_on_backbone(shape, class_count):
        return keras.Sequential([backbone, layers.Dense(class_count)])

    with pytest.raises(ValueError, match="same trainable weights"):
        train_network(create_trainer(build_on_backbone))
    backbone.trainable = False
    train_network(create_trainer(build_on_backbone))
    np.testing.assert_equal(backbone.get_weights(), expected)


def test_unusable_methods_are_refused_before_any_training(tmp_path):
    def build_transformer(shape, class_count):
        images = keras.Input(shape)
        tokens = layers.Reshape((4, 6))(layers.Conv2D(6, 4, 4)(images))
        tokens = layers.Dense(6, "gelu")(tokens + layers.MultiHeadAttention(1, 2)(tokens, tokens))
        return keras.Model(images, layers.Dense(class_count)(tokens[:, 0]))

    for model, methods, message in [
        (build_transformer, "none,dropblock", "vision transformer"),
        (create_builder(create_sgd, "categorical_hinge"), "none,cutmix:label_smoothing=0.1", "cross-entropy"),
    ]:
        with pytest.raises(ValueError, match=message):
            gm.compare(DATA, methods, model=model, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_recommended_method_is_the_documented_mixer():
    documented = gm.OneOf([gm.GridMix((1, 2), stripe_alpha=1), gm.MixUp(1)], prob="auto")
    mixer = create_trainer(tiny.build_model).build(parse_recipe("gridmix-recommended"), 0)[1].mixer
    assert mixer.get_augmenter() == documented.get_augmenter()
    assert [layer.prob for layer in (mixer, *mixer.layers)] == [1, "auto", "auto"]


def test_a_window_also_switches_off_an_adaptive_probability():
    trainer, losses = create_trainer(tiny.build_model), {}
    for method in ("none", "gridmix-recommended:warmup=0.5"):
        recipe = parse_recipe(method)
        model = trainer.build(recipe, 0)[1]
        for weight in model.mixer.list_adaptive_probs() if method != "none" else ():
            weight.assign(0.9)
        losses[recipe.name] = trainer.fit(model, recipe, 0)["loss"]
    assert losses["gridmix-recommended"][0] == pytest.approx(losses["none"][0], rel=1e-4)
    assert losses["gridmix-recommended"][1] > losses["none"][1] + 0.01
