import keras
import keras_tuner
import pytest
import tiny

import tf_gridmix as gm

DATA = tiny.make_arrays(), tiny.make_arrays(30, 1)
OPTIONS = {"model": tiny.build_model, "epochs": 1, "batch_size": 16, "precision": "float32"}


def test_the_hypermodel_in_a_users_tuner(tmp_path):
    hypermodel = gm.HyperModel(DATA, "dropblock", **{**OPTIONS, "epochs": 2})
    tuner = keras_tuner.RandomSearch(hypermodel, "val_accuracy", max_trials=2, seed=1, directory=tmp_path)
    tuner.search(verbose=0)
    assert [trial.status for trial in tuner.oracle.trials.values()] == ["COMPLETED"] * 2
    assert isinstance(tuner.get_best_models()[0], keras.Model)


def test_the_hypermodel_refuses_a_bad_listed_value_before_any_trial():
    with pytest.raises(ValueError, match="alpha"):
        gm.HyperModel(DATA, "cutmix:alpha=1,-1", **OPTIONS)


def test_promoted_hyperband_trial_runs_its_whole_schedule(tmp_path):
    endings = []

    class Recorder(keras.callbacks.Callback):
        def on_train_end(self, logs=None):
            optimizer = self.model.optimizer
            endings.append((int(optimizer.iterations.numpy()), float(optimizer.learning_rate)))

    hypermodel = gm.HyperModel(DATA, "none:schedule=cosine", **{**OPTIONS, "batch_size": 81})
    tuner = keras_tuner.Hyperband(hypermodel, hypermodel.objective, 2, factor=2, seed=1, directory=tmp_path)
    tuner.oracle.max_trials = 3
    tuner.search(verbose=0, callbacks=[Recorder()])
    promoted = tuner.oracle.trials["2"].hyperparameters
    assert promoted["tuner/initial_epoch"] == 1 and hypermodel.recipe(promoted).settings["epochs"] == 2
    assert endings == [(steps, pytest.approx(0, abs=1e-9)) for steps in (1, 1, 2)]
    assert isinstance(tuner.get_best_models()[0], keras.Model)
