"""A layer with a new seed for each training call, and a probability that may follow a schedule."""

import random
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import keras
import numpy as np
from keras.optimizers.schedules import LearningRateSchedule

from ..utils.validation import validate_integer, validate_number
from . import compat
from .backend import get_ops, get_tensorflow_ops, is_tensorflow
from .ops import Tensor
from .seeds import GraphCounter, offset_by_replica
from .workers import CURRENT_PROCESS, Origin

type ProbabilityOrSchedule = float | LearningRateSchedule
register_serializable = keras.saving.register_keras_serializable(package="tf_gridmix")


class RandomLayer(keras.layers.Layer):
    """Base of the augmentation layers and DropBlock.

    The random state is saved with the weights, but is not one of them, and is optional when loading.

    Attributes:
        step: With a schedule, an integer weight that counts the training calls. Without one it is
            None, so that the layer adds no weights to a model.
    """

    def __init__(
        self, probability_name: str, probability: ProbabilityOrSchedule, seed: int | None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if isinstance(probability, dict):
            probability = keras.saving.deserialize_keras_object(probability)
        self.step = None
        if isinstance(probability, LearningRateSchedule):
            self.step = self.add_weight(
                name="step",
                shape=(),
                dtype="int",
                initializer="zeros",
                trainable=False,
                aggregation="only_first_replica",
            )
        else:
            probability = validate_number(probability_name, probability, 0, 1)
        self._probability_name, self._probability = probability_name, probability
        self.seed = None if seed is None else validate_integer("seed", seed, 0)
        self._base_seed = random.getrandbits(31) if self.seed is None else self.seed % 2**31
        self.seed_generator = keras.random.SeedGenerator(self._base_seed)
        self._origin = Origin.from_current_process()
        self._pipeline_counter: GraphCounter | None = None

    def draw_seed_and_probability(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Count one training call on `inputs`, and return its seed and its probability."""
        xp = get_ops(inputs)
        if is_tensorflow(xp) and (keras.config.backend() != "tensorflow" or compat.is_in_tf_data()):
            return self._draw_in_pipeline()
        if compat.is_recomputing():
            raise ValueError(
                f"Layer {self.name!r} is inside a rematerialised layer or function, whose backward pass "
                "would draw another mask. Rematerialise only the layers around it, for example with "
                "`keras.RematScope(mode='list_of_layers', layer_names=[...])`."
            )
        # Loader threads share the layer. Replica threads wait for each other, and must not hold a lock.
        needs_lock = not xp.is_traced(inputs) and isinstance(xp.get_replica_index(), int)
        with CURRENT_PROCESS.counter_lock if needs_lock else nullcontext():
            # `SeedGenerator.next` does the same, but breaks the graph under `torch.compile`.
            state = self.seed_generator.state
            seed = xp.cast(state.value * 1, "int32")
            state.assign(xp.cast(seed + xp.arange(2), state.dtype))
            probability = (
                self.get_unscheduled_probability()
                if self.step is None
                else self._evaluate_schedule(self._count_step())
            )
        seed, offset = offset_by_replica(xp, seed), self._origin.compute_seed_offset()
        return seed + offset if offset else seed, probability

    def get_unscheduled_probability(self) -> Tensor:
        """Return the probability of a layer without a schedule."""
        return self._probability

    def seek_step(self, step: int) -> None:
        """Continue the schedule and the sequence of masks as if `step` training calls had been made."""
        if self.step is not None:
            self.step.assign(step)
        if self._pipeline_counter is not None:
            self._pipeline_counter.set_value(step)
        self.seed_generator.state.assign([self._base_seed, step])

    def _count_step(self) -> Tensor:
        step = keras.ops.convert_to_tensor(self.step.value) + 0  # type: ignore[union-attr]
        self.step.assign(step + 1)  # type: ignore[union-attr]
        return step

    def _evaluate_schedule(self, step: Tensor) -> Tensor:
        xp, schedule = get_ops(None), self._probability
        value = xp.reshape(xp.cast(schedule(step), "float32"), ())  # type: ignore[operator]
        return xp.minimum(xp.maximum(value, 0.0), 1.0)

    def _draw_in_pipeline(self) -> tuple[Tensor, Tensor]:
        """Count a call in a TensorFlow graph that cannot update the Keras backend's variables atomically."""
        xp = get_tensorflow_ops()
        if self.step is None:
            self._pipeline_counter = self._pipeline_counter or GraphCounter()
            return self._pipeline_counter.draw_seed(self._base_seed), self._probability

        def advance_schedule() -> tuple[np.int32, np.float32]:
            with CURRENT_PROCESS.counter_lock:
                step = self._count_step()
            return np.int32(int(step)), np.float32(float(self._evaluate_schedule(step)))

        step, probability = xp.tf.numpy_function(advance_schedule, [], ["int32", "float32"])
        return xp.stack([self._base_seed, xp.reshape(step, ())], 0), xp.reshape(probability, ())

    def rematerialized_call(self, layer_call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Opt out of `keras.RematScope`: the backward pass needs only the mask, which must not be redrawn."""
        return layer_call

    def save_own_variables(self, store: Any) -> None:
        if self.step is not None:
            store["0"] = self.step
        store["seed_state"], store["origin"] = self.seed_generator.state, np.array(self._origin)

    def load_own_variables(self, store: Any) -> None:
        if self.step is not None and "0" in store:
            self.step.assign(store["0"])
        if "seed_state" in store:
            base_seed, call_count = store["seed_state"].tolist()
            if self.seed is None:
                self._base_seed = base_seed
            self.seed_generator.state.assign([self._base_seed, call_count])
            # Keras pickles a layer by saving it, so this is also how a copy reaches a worker process.
            if (origin := Origin(*store["origin"].tolist())).is_parent_process:
                self._origin = origin

    def get_config(self) -> dict[str, Any]:
        probability = keras.saving.serialize_keras_object(self._probability)
        return {**super().get_config(), self._probability_name: probability, "seed": self.seed}
