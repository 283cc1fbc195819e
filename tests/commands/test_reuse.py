"""When stored runs are reused, resumed and merged."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tiny
from keras import layers

import tf_gridmix as gm
from tf_gridmix.cli.main import main
from tf_gridmix.commands.run_directory import RunDirectory, read_results
from tf_gridmix.training import checkpoint
from tf_gridmix.training.classification import create_classification_trainer
from tf_gridmix.training.config import TrainingConfig

DATA = tiny.make_arrays(), tiny.make_arrays(30, 1)
OPTIONS = {"model": tiny.build_model, "epochs": 2, "seeds": 1, "batch_size": 16, "precision": "float32"}
FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "0.1.0" / "compare"


def get_settings(
    constant=1.0, closure=1.0, dropout=0.1, initializer="he_normal", rate=0.1, power=2, noise=1.0
):
    class Block(layers.Layer):
        def __init__(self):
            super().__init__()
            self.dropout = layers.Dropout(dropout)

        def call(self, x, training=False):
            return self.dropout(x * closure, training=training)

    def compute_loss(labels, outputs):
        return keras.ops.mean(keras.ops.abs(labels - outputs) ** power, -1)

    def build_model(shape, class_count):
        images = keras.Input(shape)
        x = layers.Dense(4, kernel_initializer=initializer)(layers.Flatten()(images * (constant / 255)))
        model = keras.Model(images, layers.Dense(class_count, kernel_initializer="zeros")(Block()(x)))
        model.compile(keras.optimizers.SGD(rate), compute_loss)
        return model

    config = TrainingConfig(model=build_model, augment=lambda: layers.Lambda(lambda x: x + noise))
    return create_classification_trainer(DATA, config, verbose=False).task.get_settings()


def test_every_edit_of_the_computation_changes_the_settings():
    original = get_settings()
    assert get_settings() == original
    for edit in {
        "constant": 1.00001,
        "closure": 1.1,
        "dropout": 0.3,
        "initializer": "ones",
        "rate": 0.2,
        "power": 3,
        "noise": 9,
    }.items():
        assert get_settings(**dict([edit])) != original, edit


def test_other_initial_weights_change_the_settings():
    def get_fingerprint(bias):
        def build_model(shape, class_count):
            model = tiny.build_model(shape, class_count)
            model.layers[-1].bias.assign(np.full(class_count, bias))  # A softmax hides this shift.
            return model

        return create_classification_trainer(DATA, TrainingConfig(model=build_model)).task.get_settings()

    assert get_fingerprint(0) != get_fingerprint(0.5)


def test_defaults_are_stored_and_a_change_of_precision_is_refused(tmp_path):
    first = gm.compare(DATA, "cutmix", out=tmp_path, **OPTIONS)
    assert first["methods"]["cutmix"].items() >= {"alpha": 1, "prob": 1, "weight_decay": 0}.items()
    assert gm.compare(DATA, "cutmix:alpha=1", out=tmp_path, **OPTIONS)["runs"] == first["runs"]
    with pytest.raises(ValueError, match="precision was float32 and is now mixed_bfloat16"):
        gm.compare(DATA, "cutmix", out=tmp_path, **OPTIONS | {"precision": "mixed_bfloat16"})


def test_format_1_directory_gains_per_image_results_only_for_the_same_training(tmp_path):
    def build_edited_model(shape, class_count):
        model = tiny.build_model(shape, class_count)
        model.layers[0].call = lambda images: images / 32  # Not visible in any config
        return model

    def build_compiled_model(shape, class_count):
        model = tiny.build_model(shape, class_count)
        model.compile("sgd", "sparse_categorical_crossentropy")
        return model

    directory = shutil.copytree(FORMAT_1_DIRECTORY, tmp_path / "compare")
    for model, message in [
        (build_edited_model, "another model"),
        (build_compiled_model, "compiled was False"),
    ]:
        with pytest.raises(ValueError, match=message):
            gm.compare(DATA, "none", out=directory, **OPTIONS | {"model": model})
    assert (directory / "results.json").read_bytes() == (FORMAT_1_DIRECTORY / "results.json").read_bytes()
    result = gm.compare(DATA, "none", out=directory, **OPTIONS)
    assert result["format_version"] == 2 and [("test_errors" in run) for run in result["runs"]] == [True] * 3

    shutil.copy(FORMAT_1_DIRECTORY / "results.json", directory)
    shutil.rmtree(directory / "models")
    with pytest.raises(ValueError, match="neither a model fingerprint nor saved models"):
        gm.compare(DATA, "none", out=directory, **OPTIONS)


def test_default_directory_keeps_its_format_1_name():
    stored = json.loads((FORMAT_1_DIRECTORY / "results.json").read_text())["settings"]
    migrated = read_results(FORMAT_1_DIRECTORY, "compare")["settings"]
    assert migrated != stored
    assert (
        RunDirectory(None, "compare", "x", migrated).path == RunDirectory(None, "compare", "x", stored).path
    )


def test_interrupted_run_resumes_from_its_last_epoch_with_the_same_result(tmp_path, monkeypatch):
    def build_model(shape, class_count):
        body = [layers.Conv2D(4, 3), layers.BatchNormalization(), layers.ReLU(), layers.Flatten()]
        return keras.Sequential([keras.Input(shape), *body, layers.Dropout(0.3), layers.Dense(class_count)])

    def run_compare(name):
        options = OPTIONS | {"model": build_model, "epochs": 4, "flip": True, "crop": True}
        (run,) = gm.compare(DATA, "gridmix+dropblock:finish=0.2", out=tmp_path / name, **options)["runs"]
        return {**run, "seconds": None}

    expected, epochs, write_checkpoint = run_compare("uninterrupted"), [], checkpoint.Checkpoint.on_epoch_end

    def interrupt_after_two_epochs(self, epoch, logs=None):
        write_checkpoint(self, epoch, logs)
        epochs.append(epoch)
        if len(epochs) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint, "MIN_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "MAX_OVERHEAD", np.inf)
    monkeypatch.setattr(checkpoint.Checkpoint, "on_epoch_end", interrupt_after_two_epochs)
    with pytest.raises(KeyboardInterrupt):
        run_compare("resumed")
    (path,) = (tmp_path / "resumed" / "checkpoints").iterdir()
    assert checkpoint.Checkpoint(path, "other settings").restore(None) == 0
    assert run_compare("resumed") == expected and epochs == [0, 1, 2, 3]
    assert not path.parent.exists()


def test_merged_directories_equal_one_comparison(tmp_path, capsys):
    for seed in range(2):
        gm.compare(DATA, "none,mixup", first_seed=seed, out=tmp_path / str(seed), **OPTIONS)
    sources, out = [str(tmp_path / "0"), str(tmp_path / "1"), str(tmp_path / "0")], tmp_path / "merged"
    assert main(["compare", "--merge", *sources, "--out", str(out)]) == 0
    merged = (out / "results.json").read_text()
    assert all((out / run["model"]).exists() for run in json.loads(merged)["runs"])
    rerun = gm.compare(DATA, "none,mixup", out=out, **OPTIONS | {"seeds": 2})
    assert "0 runs to train, 4 already" in capsys.readouterr().err and dict(rerun) == json.loads(merged)
    assert rerun["summary"]["methods"]["mixup"]["difference"]["interval"]

    path = tmp_path / "1" / "results.json"
    text = path.read_text()
    for old, new, message in [
        ('"batch_size": 16', '"batch_size": 8', "batch_size was 16"),
        ('"alpha": 0.2', '"alpha": 1', "mixup's alpha was 0.2"),
        ('"replicas": 1', '"replicas": 2', "replicas was 1"),
        ('"seed": 1', '"seed": 0', "another run of none with seed 0"),
    ]:
        path.write_text(text.replace(old, new))
        with pytest.raises(ValueError, match=message):
            gm.compare(merge=[path], out=out)
    assert json.loads((out / "results.json").read_text()) == json.loads(merged)
