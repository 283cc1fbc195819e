"""Keras-Tuner's search algorithms, changed so that none repeats a point or ends without a full trial."""

import copy
import itertools
import random
import sys
from collections.abc import Iterator
from typing import Any

import keras_tuner
from keras_tuner.engine.trial import Trial, TrialStatus

from . import compat
from .space import Point, SearchSpace

SEARCHES = ("bayesian", "random", "hyperband", "grid")
DEFAULT_TRIAL_COUNT = 20
RANDOM_DRAW_COUNT = 200
type Proposal = dict[str, Any]  # What `populate_space` returns


class SearchOracle(keras_tuner.Oracle):
    """The base class of the searches. Two points are the same if they round to the same recipe."""

    trials: dict[str, Trial]
    max_trials: int | None

    def __init__(self, space: SearchSpace, **options: Any) -> None:
        super().__init__(**options)
        self.space = space

    def set_trial_limit(self, trial_count: int | None) -> None:
        """Set the total number of trials, after any stored state is loaded. None selects the default."""
        self.max_trials = min(trial_count or DEFAULT_TRIAL_COUNT, self.space.count_points() or sys.maxsize)

    def populate_space(self, trial_id: str) -> Proposal:
        proposal = super().populate_space(trial_id)
        points = [proposal["values"]] if proposal["status"] == TrialStatus.RUNNING else []
        return self._select_new_point(itertools.chain(points, self._iterate_fallback_points()))

    def _select_new_point(self, points: Iterator[Point]) -> Proposal:
        recipes = {self._format_point(trial.hyperparameters.values) for trial in self.trials.values()}
        point = next((point for point in points if self._format_point(point) not in recipes), None)
        return {"status": TrialStatus.STOPPED if point is None else TrialStatus.RUNNING, "values": point}

    def _format_point(self, point: Point) -> str:
        return str(self.space.create_recipe(point))

    def _iterate_fallback_points(self) -> Iterator[Point]:
        """Yield random points and then, since those may miss its last few, all of a finite space."""
        generator = random.Random(f"{self.seed} {len(self.trials)}")
        for _ in range(RANDOM_DRAW_COUNT):
            yield {hp.name: hp.prob_to_value(generator.random()) for hp in self.hyperparameters.space}
        if self.space.count_points():
            yield from self._iterate_grid()

    def _iterate_grid(self) -> Iterator[Point]:
        for values in itertools.product(*self.space.searched.values()):
            yield dict(zip(self.space.searched, values, strict=True))

    def _list_completed_trials(self) -> list[Trial]:
        return [trial for trial in self.trials.values() if trial.status == TrialStatus.COMPLETED]


class _GridOracle(SearchOracle):
    """Every combination, in order. Keras-Tuner's own grid search crashes or stops early when it resumes."""

    def set_trial_limit(self, trial_count: int | None) -> None:
        super().set_trial_limit(trial_count or sys.maxsize)

    def populate_space(self, trial_id: str) -> Proposal:
        return self._select_new_point(self._iterate_grid())


class _RandomOracle(SearchOracle, keras_tuner.oracles.RandomSearchOracle):
    pass


class _BayesianOracle(SearchOracle, keras_tuner.oracles.BayesianOptimizationOracle):
    def populate_space(self, trial_id: str) -> Proposal:
        """Give diverged trials the lowest score. Keras-Tuner omits them, and so returns to their region."""
        trials, scores = self.trials, [trial.score for trial in self._list_completed_trials()]
        self.trials = dict(trials)
        for key, trial in trials.items():
            if trial.status == TrialStatus.FAILED and scores:
                self.trials[key] = imputed = copy.copy(trial)
                imputed.status, imputed.score = TrialStatus.COMPLETED, min(scores)
        try:
            return super().populate_space(trial_id)
        finally:
            self.trials = trials


class _HyperbandOracle(SearchOracle, keras_tuner.oracles.HyperbandOracle):
    """If the points or trials run out before a trial of full length, the best point so far gets one."""

    def set_trial_limit(self, trial_count: int | None) -> None:
        self.max_trials = trial_count
        self.hyperband_iterations = sys.maxsize if trial_count else compat.get_hyperband_iteration(self) + 1

    def populate_space(self, trial_id: str) -> Proposal:
        has_full_trial = any(
            self._get_trial_epochs(t) == self.space.epochs for t in self._list_completed_trials()
        )
        if has_full_trial or len(self.trials) + 1 != self.max_trials:
            proposal = self._select_bracket_point(trial_id)
            if has_full_trial or proposal["status"] != TrialStatus.STOPPED:
                return proposal
        if self.ongoing_trials:
            return {"status": TrialStatus.IDLE}
        ranked = sorted(self._list_completed_trials(), key=lambda t: (-self._get_trial_epochs(t), -t.score))
        points = [
            {name: trial.hyperparameters.values[name] for name in self.space.searched} for trial in ranked
        ]
        return self._select_new_point(itertools.chain(points, self._iterate_fallback_points()))

    def _select_bracket_point(self, trial_id: str) -> Proposal:
        while True:
            proposal = keras_tuner.oracles.HyperbandOracle.populate_space(self, trial_id)
            if proposal["status"] != TrialStatus.RUNNING:
                return proposal
            point = proposal["values"]
            # A new point that repeats is redrawn. A promotion that has already run is skipped.
            redrawn = (
                () if compat.is_promotion(point) else (point | new for new in self._iterate_fallback_points())
            )
            proposal = self._select_new_point(itertools.chain([point], redrawn))
            if proposal["status"] == TrialStatus.RUNNING or not compat.is_promotion(point):
                return proposal

    def _get_trial_epochs(self, trial: Trial) -> int:
        return self.space.create_recipe(trial.hyperparameters.values).settings["epochs"]


def select_search(search: str | None, space: SearchSpace) -> str:
    """Return `search`, or its default for `space`. Raises if it cannot search `space`."""
    if not space.searched:
        raise ValueError(f"{space.fixed} fixes every setting, which leaves nothing to search.")
    for name, values in space.searched.items():
        if search == "grid" and not isinstance(values, list):
            raise ValueError(
                f"A grid needs the values of {name}. Give one or several with the method, "
                f"as in {space.fixed.name}:{name}={values[0]},{values[1]}"
            )
    return search or ("grid" if space.searched.keys() == space.listed.keys() else "bayesian")


def create_oracle(search: str, space: SearchSpace, objective: str, seed: int) -> SearchOracle:
    """Return the oracle of one of `SEARCHES`, which maximises the metric named `objective`."""
    options = {
        "objective": keras_tuner.Objective(objective, "max"),
        "hyperparameters": space.declare_hyperparameters(keras_tuner.HyperParameters()),
        "seed": 1 + 1000 * seed,  # Keras-Tuner increments its seed, and treats 0 as None.
        "max_consecutive_failed_trials": sys.maxsize,
    }
    if search == "hyperband":
        return _HyperbandOracle(space, max_epochs=space.epochs, **options)
    if search == "bayesian":
        return _BayesianOracle(space, num_initial_points=len(space.searched) + 2, **options)
    return (_GridOracle if search == "grid" else _RandomOracle)(space, **options)
