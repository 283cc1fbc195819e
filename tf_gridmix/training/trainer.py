"""The training routine behind `compare`, `tune`, `HyperModel` and the detector study."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Protocol

import keras

from ..augment.layers import Augmentation, OneOf
from ..augment.model import MixedModel
from ..core.compat import list_all_layers
from .batches import to_fit_input
from .callbacks import History, ProgressCallback
from .checkpoint import Checkpoint
from .device import Device
from .models import with_dropblock
from .optimization import create_optimizer, override_optimizer, set_label_smoothing
from .recipe import WINDOW_SETTINGS, Recipe
from .registry import METHODS
from .schedules import create_linear_ramp, create_windowed_probability


class Task(Protocol):
    """A data set with its network and loss. Batches are `PyDataset`s with `epoch` and `start_epoch`."""

    @property
    def has_builtin_network(self) -> bool: ...

    def build_network(self) -> keras.Model: ...

    def get_compile_options(self, network: keras.Model) -> dict[str, Any]: ...

    def create_training_batches(self, seed: int, replica_count: int) -> Any: ...

    def compute_mean_pixel(self) -> float: ...


@dataclasses.dataclass(frozen=True)
class Trainer[T: Task]:
    """Trains recipes on one task and device."""

    task: T
    device: Device

    def resolve_recipe(self, recipe: Recipe) -> Recipe:
        """Return `recipe` with this trainer's defaults. The other methods call this themselves."""
        return recipe

    def validate_recipe(self, recipe: Recipe) -> None:
        """Raise on an invalid setting before any run starts."""
        for method in recipe.methods:
            if (entry := METHODS[method]).acts_on_features and entry.layer:
                entry.layer(**recipe.get_options(method))
        self._create_mixer(recipe, 1)

    def build(self, recipe: Recipe, seed: int) -> tuple[keras.Model, keras.Model]:
        """Return the network to save, and the compiled model that trains its weights."""
        recipe = self.resolve_recipe(recipe)
        settings, batches = recipe.settings, self.task.create_training_batches(seed, self.device.replicas)
        step_count = settings["epochs"] * len(batches)
        with self.device.open_build_scope(seed):
            network = original = self.task.build_network()
            options = self.task.get_compile_options(original)
            options["jit_compile"] = self._should_use_xla(original)
            for method in recipe.methods:
                if METHODS[method].acts_on_features:
                    layer_options = recipe.get_options(method)
                    layer_options["rate"] = create_linear_ramp(layer_options["rate"], step_count)
                    network = with_dropblock(network, **layer_options)
            if original.compiled:
                options["optimizer"] = override_optimizer(
                    original, settings, step_count, network.trainable_weights
                )
            else:
                options["optimizer"] = create_optimizer(settings, step_count, network)
            if settings.get("label_smoothing") or (original.compiled and "label_smoothing" in settings):
                options["loss"] = set_label_smoothing(options["loss"], settings["label_smoothing"])
            model = self.device.optimize_model(network) if self.task.has_builtin_network else network
            if mixer := self._create_mixer(recipe, step_count):
                model = MixedModel(model, mixer)
            execution_steps = self.device.count_steps_per_execution(len(batches), batches[0][0].nbytes)
            model.compile(**options, steps_per_execution=execution_steps)
        return network, model

    def fit(
        self,
        model: keras.Model,
        recipe: Recipe,
        seed: int,
        *,
        description: str = "",
        verbose: bool = False,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        initial_epoch: int = 0,
        checkpoint: Checkpoint | None = None,
    ) -> History:
        """Train a model from `build`, and return its learning curves. Raises `DivergenceError`.

        With a `checkpoint`, training resumes from the state that it holds.
        """
        history: History = {}
        if checkpoint is not None:
            with self.device.open_strategy_scope():
                initial_epoch = checkpoint.restore(model) or initial_epoch
            history, callbacks = checkpoint.history, [*callbacks, checkpoint]
        batches = self.task.create_training_batches(seed, self.device.replicas)
        batches.start_epoch(initial_epoch)
        progress = ProgressCallback(description, batches, verbose, history)
        callbacks = [*self._prepare_fit(model), progress, *callbacks]
        model.fit(
            to_fit_input(batches),
            epochs=self.resolve_recipe(recipe).settings["epochs"],
            initial_epoch=initial_epoch,
            callbacks=callbacks,
            shuffle=False,
            verbose=0,
        )
        return history

    def _prepare_fit(self, model: keras.Model) -> list[keras.callbacks.Callback]:
        """Set up the task's own parts of training, and return the callbacks that run before all others."""
        return []

    def _should_use_xla(self, network: keras.Model) -> bool:
        is_supported = all(layer.supports_jit for layer in list_all_layers(network))
        return self.device.xla and is_supported and (not network.compiled or network.jit_compile)

    def _create_mixer(self, recipe: Recipe, step_count: int) -> Augmentation | None:
        warmup, finish = (recipe.settings.get(key, 0) for key in WINDOW_SETTINGS)
        layers = []
        for method in recipe.methods:
            if (entry := METHODS[method]).is_augmentation and entry.layer:
                options = recipe.get_options(method)
                if entry.fill_option:
                    options[entry.fill_option] = self.task.compute_mean_pixel()
                if options["prob"] != "auto":
                    prob = create_windowed_probability(float(options["prob"]), warmup, finish, step_count)
                    layers.append(entry.layer(**options | {"prob": prob}))
                elif warmup or finish:
                    window = create_windowed_probability(1.0, warmup, finish, step_count)
                    layers.append(OneOf([entry.layer(**options)], prob=window))
                else:
                    layers.append(entry.layer(**options))
        return OneOf(layers) if len(layers) > 1 else next(iter(layers), None)
