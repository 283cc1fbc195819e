"""The `HyperModel` that trains a point of a method's search space."""

from collections.abc import Sequence
from typing import Any

import keras
import keras_tuner
from keras_tuner import HyperParameters

from ..training.callbacks import DivergenceError
from ..training.classification import create_classification_trainer
from ..training.config import TrainingConfig
from ..training.recipe import Recipe
from .space import SearchSpace


class HyperModel(keras_tuner.HyperModel):
    """A method's search space and training routine, for a Keras-Tuner tuner of your own.

    The score is that of the last epoch. A trial that Hyperband promotes trains again from the initial
    weights, since every schedule depends on the number of epochs.

    Args:
        data: Anything that `load_data` takes, so that the tuner's `search` needs no data.
        method: As for `tune`.
        **options: The fields of `TrainingConfig`.

    Attributes:
        objective: The tuner's objective: `val_accuracy`, or `val_` and the name of `metric`.

    Example:
        >>> import keras_tuner
        >>> hypermodel = gm.HyperModel("digits", "gridmix", epochs=1)
        >>> tuner = keras_tuner.RandomSearch(hypermodel, hypermodel.objective, max_trials=1, seed=1)
        >>> tuner.search(verbose=0)
        >>> best = hypermodel.recipe(tuner.get_best_hyperparameters()[0])
        >>> str(best).split(":")[0]
        'gridmix'
    """

    def __init__(self, data: Any = "digits", method: str = "gridmix", **options: Any) -> None:
        super().__init__()
        self._trainer = create_classification_trainer(data, TrainingConfig(**options))
        self._space = SearchSpace.from_text(method, self._trainer)
        self.objective = keras_tuner.Objective(self._trainer.objective, "max")

    def recipe(self, hp: HyperParameters) -> Recipe:
        """Return the method and settings at the point `hp`. Its `str` is what `compare` takes."""
        return self._space.create_recipe(self._space.declare_hyperparameters(hp).values)

    def build(self, hp: HyperParameters) -> keras.Model:
        return self._trainer.build(self.recipe(hp), seed=0)[1]

    def fit(
        self,
        hp: HyperParameters,
        model: keras.Model,
        *,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        verbose: Any = 1,
        epochs: int | None = None,
        initial_epoch: int = 0,
    ) -> dict[str, float]:
        recipe = self.recipe(hp)
        if epochs not in (None, recipe.settings["epochs"]):
            raise keras_tuner.errors.FatalValueError(
                "Pass `epochs` to HyperModel: its schedules depend on them."
            )
        if initial_epoch:
            model = self.build(hp)
        try:
            history = self._trainer.fit(model, recipe, 0, verbose=bool(verbose), callbacks=callbacks)
        except DivergenceError as error:
            raise keras_tuner.errors.FailedTrialError(str(error)) from error
        return {name: values[-1] for name, values in history.items()}
