"""Files written by release 0.1.0 load completely and can be extended. Never regenerate the fixtures."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tiny

import tf_gridmix as gm

FIXTURES = Path(__file__).parent / "fixtures" / "0.1.0"
IMAGES, LABELS = tiny.make_arrays()
DATA = tiny.make_arrays(), tiny.make_arrays(30, 1)
OPTIONS = {"model": tiny.build_model, "epochs": 2, "batch_size": 16, "precision": "float32", "verbose": False}


def get_steps(model):
    network = getattr(model, "model", model)
    mixers = [model.mixer, model.mixer.layers[2]] if isinstance(model, gm.MixedModel) else []
    return [int(layer.step.numpy()) for layer in (network.layers[1], network.layers[3], *mixers)]


@pytest.mark.parametrize("suffix", [".keras", ".weights.h5"])
@pytest.mark.parametrize("name", ["network", "mixed_model"])
def test_saved_model_loads_and_continues_training(name, suffix):
    model = keras.saving.load_model(FIXTURES / f"{name}.keras")
    if suffix == ".weights.h5":
        for variable in [*model.weights, *(model.optimizer.variables if model.compiled else ())]:
            variable.assign(np.zeros(variable.shape))
        model.load_weights(FIXTURES / f"{name}{suffix}")
    expected = np.loadtxt(FIXTURES / "predictions.txt")
    np.testing.assert_allclose(model.predict(IMAGES[:6], verbose=0), expected, atol=1e-5)
    assert set(get_steps(model)) == {6}
    if name == "network":
        model.compile("adam", "sparse_categorical_crossentropy")
    else:
        assert int(model.optimizer.iterations.numpy()) == 6
        assert [type(layer).__name__ for layer in model.mixer.layers] == [
            "GridMix",
            "GridMix",
            "CutMix",
            "MixUp",
            "GridMask",
        ]
    history = model.fit(IMAGES, LABELS, batch_size=30, verbose=0).history
    assert np.isfinite(history["loss"]).all() and set(get_steps(model)) == {9}


def copy_run_directory(name, tmp_path):
    directory = shutil.copytree(FIXTURES / name, tmp_path / name)
    return directory, json.loads((directory / "results.json").read_text())


def test_compare_directory_extends(tmp_path):
    directory, stored = copy_run_directory("compare", tmp_path)
    result = gm.compare(DATA, ["none", "gridmix:finish=0.5", "dropblock"], seeds=2, out=directory, **OPTIONS)
    assert [run["seed"] for run in result["runs"]] == [0, 0, 0, 1, 1, 1]
    test = gm.load_data(DATA).test
    for expected, actual in zip(stored["runs"], result["runs"], strict=False):
        assert expected.items() <= actual.items()
        outputs = keras.saving.load_model(directory / actual["model"]).predict(test.images(), verbose=0)
        assert np.mean(outputs.argmax(1) == test.labels) == expected["test_accuracy"]


def test_tune_directory_extends(tmp_path):
    directory, stored = copy_run_directory("tune", tmp_path)
    trials = gm.tune(DATA, "cutmix", trials=3, out=directory, **OPTIONS)["trials"]
    assert len({trial["method"] for trial in trials}) == 3
    for expected, actual in zip(stored["trials"], trials, strict=False):
        assert expected.items() <= actual.items()
