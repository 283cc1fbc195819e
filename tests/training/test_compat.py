"""These fail when Keras changes an internal that `training.compat` uses."""

import keras
import numpy as np
import pytest
import tiny

from tf_gridmix.core.compat import is_excluded_from_weight_decay, list_all_layers
from tf_gridmix.training import compat
from tf_gridmix.training.optimization import get_recipe_arguments

IMAGES, LABELS = tiny.make_arrays(6)


@pytest.fixture
def model():
    model = tiny.build_model(IMAGES.shape[1:], 3)
    model.compile(keras.optimizers.SGD(0.0), "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def test_get_recipe_arguments(model):
    arguments = get_recipe_arguments(model)
    assert arguments["optimizer"] is model.optimizer and arguments["metrics"] == ["accuracy"]


def test_remove_compile_state(model, tmp_path):
    model.train_on_batch(IMAGES, LABELS)
    compat.remove_compile_state(model)
    model.save(tmp_path / "model.keras")
    assert not keras.saving.load_model(tmp_path / "model.keras").compiled


def test_optimizer_internals(model):
    model.optimizer.exclude_from_weight_decay(var_names=["bias"])
    excluded = [is_excluded_from_weight_decay(model.optimizer, weight) for weight in model.weights]
    assert excluded == [False, True, False, True]
    schedule = keras.optimizers.schedules.CosineDecay(0.1, 10)
    assert compat.get_learning_rate_schedule(keras.optimizers.SGD(schedule)) is schedule
    assert compat.get_learning_rate_schedule(model.optimizer) is None


def test_metric_internals(model):
    model.compile(loss="mse", metrics=[keras.metrics.MeanAbsoluteError(), keras.metrics.AUC(name="auc")])
    model.compute_metrics(None, keras.ops.eye(3), keras.ops.eye(3))
    directions = {metric.name: compat.is_lower_better(metric) for metric in compat.list_metrics(model)}
    assert directions["mean_absolute_error"] and not directions["auc"]


def test_map_training_batches(model):
    compat.map_training_batches(model, lambda batch: (batch[0] * 0, batch[1]))
    assert model.fit(IMAGES, LABELS, verbose=0).history["loss"] == pytest.approx([np.log(3)])


def test_list_layers_descends_into_layers_that_are_not_models():
    attention = keras.layers.MultiHeadAttention(1, 2)
    attention.build((1, 2, 2), (1, 2, 2))
    assert sum(isinstance(layer, keras.layers.EinsumDense) for layer in list_all_layers(attention)) == 4
