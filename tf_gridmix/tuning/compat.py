"""Uses of Keras-Tuner's internals. tests/tuning/test_compat.py fails when they change."""

import keras_tuner
from keras_tuner.engine.trial import Trial


def disable_checkpoints(oracle: keras_tuner.Oracle) -> None:
    """Stop `oracle` from writing files, so that it works without a tuner's project directory."""
    oracle.save = lambda: None
    oracle._save_trial = lambda trial: None


def requeue_trial(oracle: keras_tuner.Oracle, worker_id: str) -> None:
    """Move the running trial of `worker_id`, if any, to the retry queue, and clear its metrics."""
    if trial := oracle.ongoing_trials.pop(worker_id, None):
        oracle._retry_queue.append(trial.trial_id)
        oracle.trials[trial.trial_id] = Trial(trial.hyperparameters, trial.trial_id)


def get_hyperband_iteration(oracle: keras_tuner.oracles.HyperbandOracle) -> int:
    """Return the index of the current pass over all brackets."""
    return int(oracle.get_state()["current_iteration"])


def is_promotion(values: dict[str, object]) -> bool:
    """Return whether Hyperband's proposal `values` is an earlier trial's point with more epochs."""
    return "tuner/trial_id" in values
