import json

import keras
import numpy as np
import pytest
import tiny

import tf_gridmix as gm
from tf_gridmix.cli.main import main
from tf_gridmix.commands.run_directory import RunDirectory
from tf_gridmix.training.classification import create_classification_trainer
from tf_gridmix.training.config import TrainingConfig
from tf_gridmix.training.recipe import parse_recipe

DATA = tiny.make_arrays(), tiny.make_arrays(30, 1)
OPTIONS = {"model": tiny.build_model, "epochs": 2, "seeds": 1, "batch_size": 16, "precision": "float32"}


def test_the_command_on_the_digits(tmp_path, capsys):
    assert (
        main(
            [
                "compare",
                "--methods",
                "gridmix,dropblock",
                "--epochs",
                "10",
                "--seeds",
                "1",
                "--out",
                str(tmp_path),
            ]
        )
        == 0
    )
    printed = capsys.readouterr().out
    assert "quick check" in printed and "--data cifar10" in printed and "No winner" in printed
    test = gm.load_data("digits").test
    for run in json.loads((tmp_path / "results.json").read_text())["runs"]:
        net = keras.saving.load_model(tmp_path / run["model"])
        assert run["test_accuracy"] == np.mean(np.argmax(net(test.images()), 1) == test.labels) > 0.9
        assert sum(isinstance(layer, keras.layers.Conv2D) for layer in net.layers) == 8
        assert sum(isinstance(layer, gm.DropBlock) for layer in net.layers) == 4 * (
            run["method"] == "dropblock"
        )
    assert "data:image/png" in (tmp_path / "report.html").read_text("utf-8")


def test_methods_change_training_and_seeds_pair_it(tmp_path):
    methods = [
        "none",
        "cutmix-off:prob=0",
        "mixup:epochs=3",
        "gridmask",
        "gridmix+cutmix:warmup=0.5",
        "none-wild:learning_rate=1e38",
    ]
    result = gm.compare(DATA, methods, out=tmp_path, **OPTIONS)
    losses = {run["method"]: run["history"]["loss"] for run in result["runs"] if not run["failure"]}
    assert losses["cutmix-off"] == pytest.approx(losses["none"], rel=1e-4)
    assert len(losses["mixup"]) == 3 and losses["gridmask"] != pytest.approx(losses["none"], rel=1e-3)
    assert losses["gridmix+cutmix"][0] == pytest.approx(losses["none"][0], rel=1e-4)
    assert losses["gridmix+cutmix"][1] > losses["none"][1] + 0.01
    assert result["runs"][-1]["test_accuracy"] is None and "diverged" in str(result)
    assert keras.config.dtype_policy().name == "float32"


def test_directory_extends_but_never_mixes_settings(tmp_path):
    first = gm.compare(DATA, "cutmix", out=tmp_path, **OPTIONS)["runs"]
    extended = gm.compare(DATA, "cutmix", out=tmp_path, **{**OPTIONS, "seeds": 2})["runs"]
    assert extended[:1] == first and [run["seed"] for run in extended] == [0, 1]
    stored = (tmp_path / "results.json").read_bytes()

    def build_deeper_model(shape, classes):
        return keras.Sequential([tiny.build_model(shape, classes), keras.layers.Identity()])

    for change, message in [
        ({"epochs": 3}, "epochs was 2 and is now 3"),
        ({"data": DATA[::-1]}, "data was"),
        ({"model": build_deeper_model}, "model was"),
        ({"methods": "cutmix:alpha=2"}, "cutmix's alpha was 1.0 and is now 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            gm.compare(**{"data": DATA, "methods": "cutmix", "out": tmp_path, **OPTIONS, **change})
    with pytest.raises(ValueError, match="not written by `tf-gridmix tune`"):
        gm.tune(DATA, out=tmp_path)
    assert (tmp_path / "results.json").read_bytes() == stored


def test_directory_records_the_versions_from_before_an_upgrade(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("platform.python_version", lambda: "3.11.7")
        old = gm.compare(DATA, "none", out=tmp_path, **OPTIONS)
    assert "earlier_versions" not in (tmp_path / "results.json").read_text()
    for _ in range(2):
        new = gm.compare(DATA, "none", out=tmp_path, **OPTIONS)
        assert new["earlier_versions"] == [old["versions"]] and new["versions"]["python"] != "3.11.7"
    assert "python 3.11.7" in (tmp_path / "report.html").read_text("utf-8")


def test_directory_in_use_or_from_a_later_release_is_refused(tmp_path):
    with RunDirectory(tmp_path, "compare", "", {}) as directory:
        with pytest.raises(ValueError, match="Another run"), RunDirectory(tmp_path, "compare", "", {}):
            pass
        directory.results["format_version"] = 99
        directory.save()
    with pytest.raises(ValueError, match="format version 99"), RunDirectory(tmp_path, "compare", "", {}):
        pass


def test_two_replicas(strategy, tmp_path):
    (run,) = gm.compare(
        DATA,
        "gridmix:finish=0.5",
        flip=True,
        crop=True,
        epochs=8,
        seeds=1,
        batch_size=16,
        strategy=strategy,
        out=tmp_path,
    )["runs"]
    assert run["replicas"] == 2 and run["test_accuracy"] > 0.9


def test_training_is_independent_of_the_test_split():
    def train_history(test):
        trainer, recipe = (
            create_classification_trainer((DATA[0], test), TrainingConfig(model=tiny.build_model)),
            parse_recipe("cutmix:epochs=2:learning_rate=0.01:schedule=linear"),
        )
        return trainer.fit(trainer.build(recipe, 0)[1], recipe, 0)

    assert train_history(DATA[1]) == train_history(tiny.make_arrays(12, 5))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compare --methods gridmx", "one of none, gridmix"),
        ("compare --methods cutmix:cells=2", "no setting 'cells'"),
        ("compare --methods none,gridmix:cells=4..2", "low <= high"),
        ("compare --methods none,none", "twice"),
        ("compare --methods none-../x", "label"),
        ("compare --methods none+cutmix", "joins different methods"),
        ("compare --methods cutmix+mixup:gridmix.prob=1", "cutmix.alpha"),
        ("compare --methods none:schedule=compiled", "compiles its model"),
        ("compare --label-smoothing 2", "between 0 and 1"),
        ("compare --metric auc", "one of accuracy, balanced_accuracy, macro_f1"),
        ("compare --augment os:getcwd", "returns a Keras layer"),
        ("compare --first-seed -1", "at least 0"),
        ("compare --merge somewhere --epochs 2", "Give only `out`"),
        ("compare --epochs 0", "at least 1"),
        ("compare --model nowhere:build", "MODULE:FUNCTION"),
        ("tune --search annealing", "bayesian"),
        ("preview missing.jpg", "missing.jpg"),
        ("detector-study --data nowhere", "not a directory"),
    ],
)
def test_wrong_arguments_get_one_clear_line(arguments, message, capsys, tmp_path):
    assert main([*arguments.split(), "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
