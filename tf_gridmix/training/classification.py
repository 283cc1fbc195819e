"""The trainer for image classification: defaults for each kind of model, validation and the test score."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import keras

from ..core.compat import list_all_layers
from ..data.dataset import load_data
from ..utils.progress import log_message
from . import compat
from .classification_task import ClassificationTask
from .config import TrainingConfig
from .device import Device
from .evaluation import Predictor, ValidationCallback
from .models import with_dropblock
from .optimization import (
    get_inner_optimizer,
    get_recipe_arguments,
    sample_learning_rates,
    set_label_smoothing,
)
from .presets import accept_any_image_size, get_input_size
from .recipe import Recipe
from .registry import METHODS
from .schedules import COMPILED_SCHEDULE, LEARNING_RATE_SCHEDULES
from .trainer import Trainer

DEFAULT_SETTINGS = {
    "schedule": "cosine",
    "learning_rate_warmup": 0,
    "weight_decay": 0,
    "label_smoothing": 0,
}
PRESET_SETTINGS = DEFAULT_SETTINGS | {"learning_rate_warmup": 0.1, "weight_decay": 0.05}


class LearningRates(NamedTuple):
    default: float
    search_range: tuple[float, float]


SCRATCH_RATES = LearningRates(5e-3, (5e-4, 2e-2))
BATCH_NORM_PRESET_RATES = LearningRates(1e-3, (1e-4, 4e-3))
OTHER_PRESET_RATES = LearningRates(1e-4, (1e-5, 1e-3))  # Transformers lose their pretraining at higher rates.


class ClassificationTrainer(Trainer[ClassificationTask]):
    """A `Trainer` that augments on the device and scores the validation split."""

    @property
    def objective(self) -> str:
        """The key of `fit`'s history whose last value a search maximises, such as `val_macro_f1`."""
        return f"val_{self.task.metric}"

    def resolve_recipe(self, recipe: Recipe) -> Recipe:
        """Return `recipe` with the config's settings, and then the model's defaults, where it has none.

        A compiled model has no defaults but its own, which `task.get_settings` fingerprints. Call
        `get_resolved_settings` on the result to add the defaults of the methods' layers.
        """
        config = self.task.config
        defaults: dict[str, Any] = {"learning_rate": self._get_learning_rates().default}
        defaults |= PRESET_SETTINGS if config.preset else DEFAULT_SETTINGS
        if self.task.profile.compiled_network is not None:
            defaults = {"schedule": COMPILED_SCHEDULE}
        return recipe.with_defaults(epochs=config.epochs, **defaults | config.get_recipe_settings())

    def get_search_space(self) -> dict[str, Any]:
        """Return the training settings to search for this model, without those that the config fixes.

        A list is a set of choices, and a pair is a range on a logarithmic scale. A compiled model keeps
        its schedule, and its learning rate is searched from a tenth of its own to ten times that.
        """
        config = self.task.config
        space: dict[str, Any] = {
            "learning_rate": self._get_learning_rates().search_range,
            "schedule": list(LEARNING_RATE_SCHEDULES),
        }
        if (network := self.task.profile.compiled_network) is not None:
            peak = sample_learning_rates(get_inner_optimizer(network), self.task.count_training_steps()).max()
            bounds = tuple(float(f"{peak * factor:.3g}") for factor in (0.1, 10))
            space = {"learning_rate": bounds if peak else SCRATCH_RATES.search_range}
        return {name: values for name, values in space.items() if name not in config.get_recipe_settings()}

    def validate_recipe(self, recipe: Recipe) -> None:
        super().validate_recipe(recipe)
        settings, profile = self.resolve_recipe(recipe).settings, self.task.profile
        if profile.compiled_network is None and settings["schedule"] == COMPILED_SCHEDULE:
            raise ValueError(
                f"schedule={COMPILED_SCHEDULE} requires a `model` builder that compiles its model."
            )
        if profile.compiled_network is not None and "label_smoothing" in settings:
            loss = get_recipe_arguments(profile.compiled_network)["loss"]
            set_label_smoothing(loss, settings["label_smoothing"])
        if profile.network is not None and any(METHODS[name].acts_on_features for name in recipe.methods):
            with keras.device("cpu"):
                with_dropblock(profile.network)

    def evaluate_test_split(self, network: keras.Model) -> dict[str, Any]:
        """Convert a trained `network` to float32, and return its test results. Raises `DivergenceError`."""
        self.device.restore_float32(network)
        test = self.task.data.test
        return self.task.scorer.compute_test_results(
            self._create_predictor(network).predict_split(test), test.labels
        )

    def save_network(self, network: keras.Model, path: Path) -> None:
        """Save a trained `network` for inference. That of a preset takes images of any size."""
        compat.remove_compile_state(network)
        (accept_any_image_size(network) if self.task.config.preset else network).save(path)

    def _get_learning_rates(self) -> LearningRates:
        if not self.task.config.preset:
            return SCRATCH_RATES
        layers = list_all_layers(self.task.profile.network)
        has_batch_norm = any(isinstance(layer, keras.layers.BatchNormalization) for layer in layers)
        return BATCH_NORM_PRESET_RATES if has_batch_norm else OTHER_PRESET_RATES

    def _prepare_fit(self, model: keras.Model) -> list[keras.callbacks.Callback]:
        if self.task.augmentation:
            compat.map_training_batches(model, self.task.augmentation.transform_batch)
        train, validation = self.task.data.train, self.task.data.validation
        interval = math.ceil(2 * len(validation) / len(train)) if len(validation) > len(train) else 1
        return [ValidationCallback(self._create_predictor(model), self.task.scorer, validation, interval)]

    def _should_use_xla(self, network: keras.Model) -> bool:
        # TensorFlow's XLA has no kernel for the affine transforms of Keras's augmentation layers.
        has_affine_transforms = self.task.config.augment and keras.config.backend() == "tensorflow"
        return super()._should_use_xla(network) and not has_affine_transforms

    def _create_predictor(self, network: keras.Model) -> Predictor:
        # Inference stores no activations, so a GPU holds larger batches. On a CPU they are slower.
        factor = 1 if self.device.kind == "cpu" else 16 if self.task.has_builtin_network else 4
        batch_size = max(1, factor * self.task.batch_size // self.device.replicas)
        return Predictor(network, batch_size, super()._should_use_xla(network))


def create_classification_trainer(
    data: Any, config: TrainingConfig, verbose: bool = True
) -> ClassificationTrainer:
    """Print the device, load `data`, which is anything that `load_data` takes, and return a trainer."""
    device = Device.select_device(config.precision, config.strategy)
    log_message(device.format_summary(), verbose)
    image_size = config.image_size
    if config.preset:
        with keras.device("cpu"):
            preset_size = get_input_size(config.preset)[0]
        # Files would be decoded at a lower resolution than the preset's. Arrays are resized on the device.
        is_files = isinstance(data, str | Path) and data != "digits" and Path(data).suffix.lower() != ".npz"
        image_size = image_size or (max(preset_size) if is_files else None)
    loaded = load_data(
        data, image_size=image_size, labels=config.labels, train_size=config.train_size, verbose=verbose
    )
    return ClassificationTrainer(ClassificationTask(loaded, config), device)
