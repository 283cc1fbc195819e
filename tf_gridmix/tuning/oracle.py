"""A Keras-Tuner oracle whose whole state is saved, in one atomic write, beside the results.

Keras-Tuner's own checkpoints are several files written in place, which a kill can corrupt, so they are
disabled.
"""

import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from keras_tuner.engine.trial import Trial, TrialStatus

from ..utils.progress import log_message
from . import compat
from .searches import SearchOracle


class PersistentOracle:
    """Assigns trials to workers and records their scores. Arguments and return values are JSON types."""

    def __init__(
        self,
        oracle: SearchOracle,
        trial_count: int | None,
        settings_hash: str,
        results: dict[str, Any],
        save_results: Callable[[], None],
        verbose: bool,
    ) -> None:
        self._oracle, self._space, self._verbose = oracle, oracle.space, verbose
        self._settings_hash, self._results, self._save_results = settings_hash, results, save_results
        self._lock, self._last_heartbeat, self._exhausted = threading.RLock(), dict[str, float](), False
        compat.disable_checkpoints(oracle)
        oracle.verbose = 0
        results.setdefault("trials", [])
        if stored := results.get("search_state"):
            oracle.trials = {state["trial_id"]: Trial.from_state(state) for state in stored["trials"]}
            oracle.set_state(stored["oracle"])
            for worker_id in list(oracle.ongoing_trials):
                self.requeue_trial(worker_id)
        oracle.set_trial_limit(trial_count)
        self._update_best()

    @property
    def finished(self) -> bool:
        with self._lock:
            full = len(self._oracle.trials) >= (self._oracle.max_trials or sys.maxsize)
            return (full or self._exhausted) and len(self._oracle.end_order) == len(self._oracle.trials)

    def create_trial(self, worker_id: str, settings_hash: str) -> dict[str, Any]:
        """Return the `status` of the next trial and, if that is RUNNING, its `trial_id` and `values`."""
        with self._lock:
            if settings_hash != self._settings_hash:
                return {"status": TrialStatus.INVALID}
            trial = self._oracle.create_trial(worker_id)
            self.record_heartbeat(trial.trial_id)
            if trial.status == TrialStatus.STOPPED:
                self._exhausted = True
                if not self.finished:  # The worker waits, since a running trial may be requeued.
                    trial.status = TrialStatus.IDLE
            return {
                "status": trial.status,
                "trial_id": trial.trial_id,
                "values": trial.hyperparameters.values,
            }

    def record_heartbeat(self, trial_id: str) -> None:
        with self._lock:
            self._last_heartbeat[trial_id] = time.monotonic()

    def report_result(self, trial_id: str, score: float | None, details: dict[str, Any]) -> None:
        """End a trial. `score` is None if it diverged, and `details` are added to its record."""
        with self._lock:
            if not self._is_running(trial_id):  # Its heartbeat timed out, and it was requeued.
                return
            trial = self._oracle.update_trial(trial_id, {self._oracle.objective.name: score or 0.0})
            trial.status = TrialStatus.FAILED if score is None else TrialStatus.COMPLETED
            self._oracle.end_trial(trial)
            self._record_trial(trial, score, details)

    def requeue_trial(self, worker_id: str) -> None:
        """Queue the running trial of `worker_id`, if any, for another worker."""
        with self._lock:
            compat.requeue_trial(self._oracle, worker_id)

    def requeue_expired_trials(self, seconds: float) -> None:
        with self._lock:
            for worker_id, trial in list(self._oracle.ongoing_trials.items()):
                if time.monotonic() - self._last_heartbeat[trial.trial_id] > seconds:
                    log_message(
                        f"Heartbeat for trial {trial.trial_id} timed out after {seconds} s; requeued.",
                        self._verbose,
                    )
                    self.requeue_trial(worker_id)

    def _is_running(self, trial_id: str) -> bool:
        return any(trial.trial_id == trial_id for trial in self._oracle.ongoing_trials.values())

    def _record_trial(self, trial: Trial, score: float | None, details: dict[str, Any]) -> None:
        results, values = self._results, trial.hyperparameters.values
        recipe = self._space.create_recipe(values)
        epochs = recipe.settings.pop("epochs")  # In `compare`, it would override --epochs.
        record: dict[str, Any] = {
            "id": trial.trial_id,
            "values": {name: values[name] for name in self._space.searched},
            "method": str(recipe),
            "epochs": epochs,
            "score": None if score is None else round(score, 6),
            **details,
        }
        results["trials"].append(record)
        self._update_best()
        states = [t.get_state() for t in self._oracle.trials.values()]
        results["search_state"] = {"oracle": self._oracle.get_state(), "trials": states}
        self._save_results()
        outcome = "diverged" if record["score"] is None else f"{record['score']:.2%}"
        count = f"{len(results['trials'])}/{self._oracle.max_trials or '?'}"
        log_message(
            f"[{count}] {outcome} in {record['seconds']:.0f} s: {recipe}:epochs={epochs}", self._verbose
        )

    def _update_best(self) -> None:
        """Only a trial of full length can be the best: the ranking of shorter ones may differ."""
        candidates = [
            trial
            for trial in self._results["trials"]
            if trial["score"] is not None and trial["epochs"] == self._space.epochs
        ]
        self._results["best"] = max(candidates, key=lambda trial: trial["score"], default=None)
