"""Training one trial, and the standard error of its validation score."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..training.callbacks import DivergenceError
from ..training.classification import ClassificationTrainer
from ..training.evaluation import Predictor
from ..training.recipe import Recipe
from ..training.summary import get_contributions


class Score(NamedTuple):
    value: float | None  # None if training diverged
    standard_error: float | None


def score_recipe(
    trainer: ClassificationTrainer, recipe: Recipe, seed: int, description: str, verbose: bool
) -> Score:
    """Train `recipe`, and return its score after the last epoch: a run that degrades gets no credit."""
    try:
        network, model = trainer.build(recipe, seed)
        history = trainer.fit(model, recipe, seed, description=description, verbose=verbose)
        value = history[trainer.objective][-1]
        return Score(value, _estimate_standard_error(trainer, network, value))
    except DivergenceError:
        return Score(None, None)


def compute_binomial_error(accuracy: float, image_count: int) -> float:
    """Return the standard error of `accuracy`. That of 0 or 1 is taken one image away, so it is not 0."""
    margin = min(0.5, 1 / image_count)
    share = min(max(accuracy, margin), 1 - margin)
    return round(math.sqrt(share * (1 - share) / image_count), 6)


def _estimate_standard_error(trainer: ClassificationTrainer, network: Any, score: float) -> float | None:
    """Return the standard deviation of `score` over validation sets of this size."""
    task, split = trainer.task, trainer.task.data.validation
    if task.metric == "accuracy":
        return compute_binomial_error(score, len(split))
    outputs = Predictor(network, task.batch_size, xla=False).predict_split(split)
    values = get_contributions(
        task.scorer.compute_test_results(outputs, split.labels), task.metric, split.labels
    )
    if values is None or len(values) < 2:
        return None
    return round(float(np.std(values, ddof=1) / math.sqrt(len(values))), 6)
