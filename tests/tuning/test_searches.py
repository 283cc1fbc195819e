import itertools

import hypothesis
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

import tf_gridmix as gm
from tf_gridmix.training import device, trainer
from tf_gridmix.training.callbacks import DivergenceError
from tf_gridmix.training.recipe import parse_recipe

DATA = tiny.make_arrays(), tiny.make_arrays(30, 1)
OPTIONS = {"model": tiny.build_model, "epochs": 1, "batch_size": 16, "precision": "float32"}


@pytest.mark.parametrize("search", ["random", "bayesian", "hyperband"])
def test_searches_extend_and_continue_after_diverged_trials(stub_training, search, tmp_path):
    options = {"search": search, "epochs": 3, "out": tmp_path}
    first = gm.tune(DATA, "none", trials=4, **options)["trials"]
    sweep = gm.tune(DATA, "none", trials=12, **options)
    assert sweep["trials"][:4] == first and len({trial["id"] for trial in sweep["trials"]}) == 12
    assert any(trial["score"] is None for trial in sweep["trials"])
    for trial in sweep["trials"]:  # The last epoch's score, not the best epoch's.
        rate = parse_recipe(trial["method"]).settings["learning_rate"]
        assert trial["score"] == (
            None if rate > 0.005 else pytest.approx(100 * rate / trial["epochs"], abs=1e-6)
        )
    assert sweep["best"]["epochs"] == 3
    assert gm.tune(DATA, "none", trials=5, **options)["trials"] == sweep["trials"]


def test_listed_values_make_a_grid_that_resumes(stub_training, tmp_path):
    method = "gridmix:learning_rate=0.0012345,0.01:cells=1..2, 3,4..8:prob=0.5,1"
    method += ":mesh_prob=0:finish=0:schedule=cosine"
    first = gm.tune(DATA, method, trials=5, out=tmp_path)["trials"]
    sweep = gm.tune(DATA, method, out=tmp_path)
    trial_settings = [parse_recipe(trial["method"]).settings for trial in sweep["trials"]]
    assert len(first) == 5 and sweep["trials"][:5] == first
    assert [
        (settings["learning_rate"], settings["cells"], settings["prob"]) for settings in trial_settings
    ] == list(itertools.product([0.0012345, 0.01], [[1, 2], 3, [4, 8]], [0.5, 1]))
    assert gm.tune(DATA, method, trials=99, out=tmp_path)["trials"] == sweep["trials"]


@pytest.mark.parametrize("values", ["1", "0.5,1"])
def test_stripe_alpha_excludes_mesh_prob(stub_training, values, tmp_path):
    (trial,) = gm.tune(DATA, f"gridmix:stripe_alpha={values}", trials=1, out=tmp_path)["trials"]
    assert "stripe_alpha" in trial["method"] and "mesh_prob" not in trial["method"]


def test_listed_values_beside_a_range(stub_training, tmp_path):
    sweep = gm.tune(DATA, "cutmix:warmup=0,0.2:schedule=cosine,linear", trials=9, out=tmp_path)
    trial_settings = [parse_recipe(trial["method"]).settings for trial in sweep["trials"]]
    assert (
        sweep["settings"]["search"] == "bayesian"
        and len({settings["alpha"] for settings in trial_settings}) > 2
    )
    assert {settings["warmup"] for settings in trial_settings} == {0, 0.2}
    assert {settings["schedule"] for settings in trial_settings} == {"cosine", "linear"}


@pytest.mark.parametrize(
    ("method", "search", "message"),
    [
        ("cutmix:alpha=0,1", None, "alpha"),
        ("cutmix:prob=0.5,", None, "prob"),
        ("cutmix:prob=1,1.0", None, "lists a value twice"),
        ("cutmix:cells=1,2", None, "no setting 'cells'"),
        ("cutmix:warmup=0,0.9", None, "warmup . finish"),
        ("cutmix:epochs=1,2", None, "cannot be searched"),
        ("cutmix:alpha=1,2", "grid", "needs the values of learning_rate"),
    ],
)
def test_invalid_list_raises_before_any_trial(method, search, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        gm.tune(DATA, method, search=search, out=tmp_path / "sweep", **OPTIONS)
    assert not (tmp_path / "sweep").exists()


def test_keras_tuner_environment_variables_are_ignored(stub_training, monkeypatch, tmp_path):
    monkeypatch.setenv("KERASTUNER_ORACLE_IP", "127.0.0.1")
    assert len(gm.tune(DATA, "none", trials=2, out=tmp_path)["trials"]) == 2


def test_hyperband_runs_one_round_by_default(stub_training, tmp_path):
    trials = gm.tune(DATA, "cutmix:learning_rate=0.001", search="hyperband", epochs=3, out=tmp_path)["trials"]
    assert [trial["epochs"] for trial in trials] == [1, 1, 1, 3, 3, 3]


def test_each_trial_records_its_device(stub_training, monkeypatch, tmp_path):
    monkeypatch.setattr(device, "count_gpus", lambda: 0)
    for trials, has_bfloat16 in enumerate([False, True], 1):
        monkeypatch.setattr(device, "has_bfloat16_cpu", lambda answer=has_bfloat16: answer)
        sweep = gm.tune(DATA, "none", trials=trials, out=tmp_path)
    assert [trial["precision"] for trial in sweep["trials"]] == ["float32", "mixed_bfloat16"]
    assert sweep["precision"] == "float32"
    assert "mixed_bfloat16" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("search", ["random", "bayesian"])
def test_finite_space_is_searched_once_per_point(stub_training, search, tmp_path):
    method = "cutmix:learning_rate=0.001,0.002,0.01:prob=0.5,1:alpha=1:finish=0:schedule=cosine"
    gm.tune(DATA, method, search=search, trials=5, out=tmp_path)
    trials = gm.tune(DATA, method, search=search, trials=20, out=tmp_path)["trials"]
    points = [(trial["values"]["learning_rate"], trial["values"]["prob"]) for trial in trials]
    assert sorted(points) == list(itertools.product([0.001, 0.002, 0.01], [0.5, 1]))


def test_bayesian_search_leaves_a_diverging_region(stub_training, tmp_path):
    sweep = gm.tune(DATA, "none:schedule=cosine", trials=12, epochs=1, out=tmp_path)
    rates = [parse_recipe(trial["method"]).settings["learning_rate"] for trial in sweep["trials"]]
    assert len(set(rates)) == 12 and sum(rate > 0.01 for rate in rates) <= 3
    assert 0.004 < sweep["best"]["values"]["learning_rate"] <= 0.005


@hypothesis.settings(suppress_health_check=[hypothesis.HealthCheck.function_scoped_fixture], max_examples=12)
@hypothesis.example(4, 25, [None], 0)
@hypothesis.example(0, 9, [3, 30], 0)
@given(
    st.sampled_from([0, 2, 4, 12]),
    st.sampled_from([1, 4, 9, 25]),
    st.lists(st.none() | st.integers(1, 25), min_size=1, max_size=2),
    st.integers(0, 9),
)
def test_hyperband_best_has_full_length(
    stub_training, tmp_path_factory, monkeypatch, size, epochs, limits, seed
):
    monkeypatch.setattr("tf_gridmix.reports.sweep.plot_scores", lambda results: b"")
    rates = ",".join(str((index + 1) / 4000) for index in range(size))
    method = f"none:schedule=cosine:learning_rate={rates}" if size else "cutmix:learning_rate=0.001"
    options = {"search": "hyperband", "epochs": epochs, "seed": seed, "out": tmp_path_factory.mktemp("sweep")}
    for limit in limits:
        sweep = gm.tune(DATA, method, trials=limit, verbose=False, **options)
        runs = [(trial["method"], trial["epochs"]) for trial in sweep["trials"]]
        assert sweep["best"]["epochs"] == epochs and len(set(runs)) == len(runs)
    if (size, epochs, limits) == (4, 25, [None]):
        assert sweep["best"]["values"] == {"learning_rate": 0.001}


def test_short_trial_is_not_the_best_when_full_trials_diverge(stub_training, monkeypatch, tmp_path):
    def fit(self, model, recipe, seed, **options):
        if recipe.settings["epochs"] == 3:
            raise DivergenceError
        return {"val_accuracy": [0.5]}

    monkeypatch.setattr(trainer.Trainer, "fit", fit)
    sweep = gm.tune(DATA, "none", search="hyperband", epochs=3, trials=3, out=tmp_path)
    assert sweep["best"] is None and "No trial of full length" in str(sweep)


@pytest.mark.parametrize(
    ("method", "options", "expected"),
    [
        ("none", {"learning_rate": 0.001}, "schedule"),
        ("gridmix-recommended", {}, "finish learning_rate schedule"),
        ("gridmix-recommended:prob=auto,0.5", {}, "finish learning_rate prob schedule"),
        ("none:learning_rate=0.001,0.002", {"learning_rate": 0.003}, "learning_rate schedule"),
        (
            "cutmix+mixup:cutmix.alpha=1:mixup.alpha=0.4,0.8",
            {},
            "finish learning_rate mixup.alpha prob schedule",
        ),
    ],
)
def test_given_settings_are_not_searched(stub_training, method, options, expected, tmp_path):
    sweep = gm.tune(DATA, method, trials=1, out=tmp_path, **options)
    assert sorted(sweep["settings"]["space"]) == expected.split()
