import keras_tuner
import pytest

from tf_gridmix.tuning import compat


@pytest.fixture
def oracle(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    space = keras_tuner.HyperParameters()
    space.Float("x", 0, 1)
    oracle = keras_tuner.oracles.HyperbandOracle(
        keras_tuner.Objective("score", "max"), 2, hyperband_iterations=2, hyperparameters=space, seed=1
    )
    oracle.verbose = 0
    compat.disable_checkpoints(oracle)
    return oracle


def run_trial(oracle):
    trial = oracle.update_trial(oracle.create_trial("worker").trial_id, {"score": 1.0})
    trial.status = "COMPLETED"
    oracle.end_trial(trial)


def test_oracle_writes_no_files(oracle, tmp_path):
    run_trial(oracle)
    assert len(oracle.end_order) == 1 and not list(tmp_path.iterdir())


def test_requeued_trial_is_assigned_next_without_its_metrics(oracle):
    first = oracle.update_trial(oracle.create_trial("first").trial_id, {"score": 1.0})
    compat.requeue_trial(oracle, "first")
    second = oracle.create_trial("second")
    assert (second.trial_id, second.hyperparameters.values) == (first.trial_id, first.hyperparameters.values)
    assert not second.metrics.exists("score") and list(oracle.ongoing_trials) == ["second"]


def test_only_promoted_trials_are_promotions(oracle):
    oracle = keras_tuner.oracles.HyperbandOracle(
        oracle.objective, 3, hyperparameters=oracle.get_space(), seed=1
    )
    compat.disable_checkpoints(oracle)
    for _ in range(4):
        run_trial(oracle)
    promotions = [compat.is_promotion(trial.hyperparameters.values) for trial in oracle.trials.values()]
    assert promotions == [False, False, False, True]


def test_hyperband_iteration_increments_after_the_last_bracket(oracle):
    iterations = []
    for _ in range(3):
        run_trial(oracle)
        iterations.append(compat.get_hyperband_iteration(oracle))
    assert iterations == [0, 0, 1]
