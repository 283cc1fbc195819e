import json
import math
import shutil
import subprocess
from pathlib import Path

import keras
import numpy as np
import pytest
import tiny
from sklearn import metrics

import tf_gridmix as gm
from tf_gridmix.cli.main import main
from tf_gridmix.training import classification
from tf_gridmix.training.recipe import parse_recipe

DATA = tiny.make_arrays(), tiny.make_arrays(30, 1)
OPTIONS = {"model": tiny.build_model, "epochs": 1, "batch_size": 16, "precision": "float32"}


def test_compare_reproduces_the_best_trial(tmp_path):
    sweep = gm.tune(DATA, "gridmix:prob=1", trials=2, out=tmp_path / "sweep", **OPTIONS)
    best = sweep["best"]
    assert best["score"] == max(trial["score"] for trial in sweep["trials"])
    assert "prob" not in best["values"] and best["method"] in str(sweep)
    assert parse_recipe(best["method"]).settings["cells"] == [
        best["values"]["cells"],
        2 * best["values"]["cells"],
    ]
    (run,) = gm.compare(DATA, [], tuned=[tmp_path / "sweep"], seeds=1, out=tmp_path / "compare", **OPTIONS)[
        "runs"
    ]
    assert run["history"]["val_accuracy"][-1] == best["score"]


def test_printed_command_reproduces_the_best_trial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tiny.write_npz(tmp_path / "Ann's $HOME set.npz")
    options = {**OPTIONS, "epochs": 2, "flip": True, "weight_decay": 0.1, "metric": "macro_f1"}
    sweep = gm.tune(path, "none", trials=1, seed=4, **options)
    command = sweep["compare_command"]
    assert command in str(sweep)
    words = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {command}"], text=True).splitlines()
    assert words[0] == "tf-gridmix" and main([*words[1:], "--seeds", "1", "--out", "comparison"]) == 0
    (run,) = json.loads(Path("comparison/results.json").read_text())["runs"]
    assert (run["seed"], run["history"]["val_macro_f1"][-1]) == (4, sweep["best"]["score"])

    validation = gm.load_data(path).validation
    predictions = keras.saving.load_model(f"comparison/{run['model']}")(validation.images()).numpy().argmax(1)
    jackknife = [
        metrics.f1_score(np.delete(validation.labels, index), np.delete(predictions, index), average="macro")
        for index in range(9)
    ]
    assert sweep["best"]["standard_error"] == pytest.approx(np.std(jackknife) * math.sqrt(8), rel=0.25)


def test_output_states_the_splits_and_the_standard_error(tmp_path):
    notes = tmp_path / ".scratch" / "notes.txt"
    notes.parent.mkdir()
    notes.write_text("user data")
    options = {**OPTIONS, "model": lambda *arguments: tiny.build_model(*arguments)}
    sweep = gm.tune(DATA, "cutmix:learning_rate=1e-6", trials=1, out=tmp_path, **options)
    best, text = sweep["best"], " ".join(str(sweep).split())
    error = math.sqrt(best["score"] * (1 - best["score"]) / 9)
    assert f"on 9 validation images, with a standard error of {100 * error:.2f} points" in text
    assert "9 images, a stratified tenth of data[0]" in text and "30 images, from data[1]" in text
    assert sweep["compare_command"] == (
        f"gm.compare(data, ['none', '{best['method']}'], epochs=1, model=model, "
        "batch_size=16, precision='float32')"
    )
    assert notes.read_text() == "user data"
    assert {path.name for path in tmp_path.iterdir()} - {".lock"} == {
        ".scratch",
        "report.html",
        "results.json",
    }


def build_scaled_model(scale):
    def build_model(shape, class_count):
        inputs = keras.Input(shape)
        features = keras.layers.GlobalAveragePooling2D()(inputs * scale - 80 * scale)
        return keras.Model(inputs, keras.layers.Dense(class_count, kernel_initializer="zeros")(features))

    return build_model


def test_edited_model_never_reuses_trials(tmp_path):
    options = {**OPTIONS, "trials": 1, "out": tmp_path}
    original, edited = (
        options | {"model": build_scaled_model(0.02)},
        options | {"model": build_scaled_model(0.0)},
    )
    assert gm.tune(DATA, "none", **original)["best"]["score"] == 1
    with pytest.raises(ValueError, match="model_fingerprint was"):
        gm.tune(DATA, "none", **edited)

    results = json.loads((tmp_path / "results.json").read_text())
    del results["settings"]["model_fingerprint"]  # As in format 1
    (tmp_path / "results.json").write_text(json.dumps(results))
    with pytest.raises(ValueError, match=r"holds trials of another model: trial 0 scored 100\.00%"):
        gm.tune(DATA, "none", **edited)
    assert gm.tune(DATA, "none", **original)["trials"] == results["trials"]


def test_changed_default_never_reuses_trials(tmp_path):
    directory = shutil.copytree(Path(tiny.__file__).parent / "fixtures/0.1.0/tune", tmp_path / "sweep")
    with (
        pytest.MonkeyPatch.context() as patch,
        pytest.raises(ValueError, match=r"weight_decay was 0 and is now 0\.1"),
    ):
        patch.setitem(classification.DEFAULT_SETTINGS, "weight_decay", 0.1)
        gm.tune(DATA, "cutmix", trials=3, out=directory, **{**OPTIONS, "epochs": 2})
