import pytest

from tf_gridmix.training import trainer
from tf_gridmix.training.callbacks import DivergenceError


@pytest.fixture
def stub_training(monkeypatch):
    """Scores trials by a formula in place of training, to test the search alone."""

    def fit(self, model, recipe, seed, **options):
        rate = recipe.settings["learning_rate"]
        if rate > 0.005:
            raise DivergenceError
        return {"val_accuracy": [1.0, 100 * rate / recipe.settings["epochs"]]}

    monkeypatch.setattr(trainer.Trainer, "build", lambda *_: (None, None))
    monkeypatch.setattr(trainer.Trainer, "fit", fit)
