"""Each test fails when a library changes an internal that `core.compat` relies on.

`is_recomputing`, `add_xla_barrier` and `is_importing_parent_script` are covered by the tests of
rematerialisation, of the compiled kernels and of worker processes.
"""

import multiprocessing

import h5py
import keras
import numpy as np
import pytest
from helpers import to_numpy

from tf_gridmix.core import compat
from tf_gridmix.core.seeds import GraphCounter

X = np.ones((2, 3), "float32")


def test_call_context():
    seen = []

    class Probe(keras.Layer):
        def call(self, x):
            seen.append((compat.get_outermost_layer(), compat.get_inherited_training_flag()))
            return x

    model = keras.Sequential([keras.Input((3,)), Probe()])
    model(X, training=True), model(X)
    assert seen[-2:] == [(model, True), (model, None)] and compat.get_outermost_layer() is None


def test_layer_tracking_and_weights_layout(tmp_path):
    inner, added = keras.layers.LayerNormalization(), keras.layers.Dropout(0.1)
    model = keras.Sequential([keras.Input((3,)), inner])
    compat.set_tracked_attribute(inner, "added", [added])
    assert {model, inner, added} <= set(compat.list_all_layers(model))
    model.save_weights(tmp_path / "model.weights.h5")
    with h5py.File(tmp_path / "model.weights.h5") as file:
        assert list(file["layers"]) == [compat.get_weights_group_name(inner)]


def test_compile_state():
    model, metric = keras.Model(inputs := keras.Input((3,)), inputs * 2), keras.metrics.Mean()
    compat.set_tracked_attribute(model, "metric", metric)
    model.compile(loss=keras.losses.huber, metrics=["mae"])
    assert type(model) is compat.Functional and compat.get_attribute_metrics(model) == [metric]
    assert compat.get_compile_arguments(model)["loss"] is keras.losses.huber
    compat.intercept_compiled_losses(model, lambda loss, y_true, y_pred, weights: keras.ops.sum(y_true))
    assert model.evaluate(X, X, verbose=0)[0] == 6


def test_loss_mask():
    values = keras.losses.sparse_categorical_crossentropy(np.array([1, 2]), X, ignore_class=2)
    assert to_numpy(compat.get_loss_mask(values)).tolist() == [True, False]


def test_process_indices():
    index = compat.get_next_child_index()
    assert multiprocessing.Process().name == "Process-" + ":".join(
        map(str, (*compat.get_process_lineage(), index))
    )


def test_tf_data_detection_and_counter():
    tf = pytest.importorskip("tensorflow", exc_type=ImportError)

    @compat.disable_autograph
    def draw_seed(_):
        return compat.is_in_tf_data(), counter.draw_seed(7)

    counter = GraphCounter()
    counter.set_value(5)
    assert [
        (bool(flag), seed.numpy().tolist()) for flag, seed in tf.data.Dataset.range(2).map(draw_seed)
    ] == [(True, [7, 5]), (True, [7, 6])]
    assert (
        not tf.function(draw_seed)(0)[0]
        and tf.autograph.experimental.do_not_convert(len).autograph_info__ is None
    )
