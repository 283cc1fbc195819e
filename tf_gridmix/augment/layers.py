"""The base of the augmentation layers, and `OneOf`."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, Literal, Self

import keras

from ..core import compat
from ..core.ops import Tensor
from ..core.random_layer import ProbabilityOrSchedule, RandomLayer, register_serializable
from ..utils.validation import validate_number
from .batch import augment_batch
from .methods.base import Method
from .options import OPTION_NAMES, BatchOptions
from .plan import Augmenter, RandomInputs, Selection
from .structure import BatchView
from .training_mode import infer_training

ANY_BATCH_SHAPE = (None, None, None, None)
type MixingProbability = ProbabilityOrSchedule | Literal["auto"]


@compat.disable_autograph
class Augmentation(RandomLayer):
    """Base of the augmentation layers. Subclasses provide `draw_random_inputs`.

    Attributes:
        adaptive_prob: With `prob="auto"`, the weight that holds the current probability. Otherwise None.
    """

    def __init__(
        self, methods: Sequence[Method], prob: MixingProbability, seed: int | None, **kwargs: Any
    ) -> None:
        is_adaptive = isinstance(prob, str) and prob == "auto"
        given = {name: value for name in OPTION_NAMES if (value := kwargs.pop(name, None)) is not None}
        # With autocast, a mixed-precision policy would round class ids and labels.
        super().__init__("prob", 0.0 if is_adaptive else prob, seed, **{**kwargs, "autocast": False})
        self.methods, self.adaptive_prob = tuple(methods), None
        if is_adaptive:
            if not any(method.mixes_labels for method in methods):
                raise ValueError('prob="auto" requires GridMix, CutMix or MixUp. Give GridMask a number.')
            self.adaptive_prob = self.add_weight(
                (),
                "zeros",
                "float32",
                trainable=False,
                autocast=False,
                aggregation="mean",
                name="adaptive_prob",
            )
        validated = BatchOptions(**given)
        self._given_options = tuple((name, getattr(validated, name)) for name in given)
        self._augmenter: Augmenter | None = None

    @property
    def prob(self) -> MixingProbability:
        return self._probability if self.adaptive_prob is None else "auto"

    def list_adaptive_probs(self) -> list[keras.Variable]:
        """Return the `adaptive_prob` of this layer and of those inside it."""
        return [] if self.adaptive_prob is None else [self.adaptive_prob]

    def get_unscheduled_probability(self) -> Tensor:
        return self._probability if self.adaptive_prob is None else self.adaptive_prob.value * 1

    def get_given_options(self) -> dict[str, Any]:
        """Return the fields of `BatchOptions` that were set explicitly."""
        return dict(self._given_options)

    def get_augmenter(self) -> Augmenter:
        if self._augmenter is None:
            self._augmenter = Augmenter(tuple(self.methods), BatchOptions(**self.get_given_options()))
        return self._augmenter

    def draw_random_inputs(self, images: Tensor, shared_seed: Tensor = None) -> list[RandomInputs]:
        """Count one training call, and return the inputs of each method, of which at most one is selected.

        A layer without a seed of its own uses the `shared_seed` of the `OneOf` that holds it.
        """
        raise NotImplementedError

    @compat.disable_autograph
    def __call__(self, inputs: Any, *rest: Any, training: bool | None = None, **kwargs: Any) -> Any:
        inputs = (inputs, *rest) if rest else inputs  # `Dataset.map` unpacks a tuple.
        if any(isinstance(leaf, keras.KerasTensor) for leaf in keras.tree.flatten(inputs)):
            return super().__call__(inputs, **kwargs, **({} if training is None else {"training": training}))
        # `Layer.__call__` would convert tf.data's tensors to the backend's, and reject strings and lists.
        return self.call(inputs, training, **kwargs)

    def compute_output_spec(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        return keras.tree.map_structure(lambda x: keras.KerasTensor(x.shape, x.dtype), inputs)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    @compat.disable_autograph
    def call(self, inputs: Any, training: bool | None = None) -> Any:
        if training is not None and not training:
            return inputs
        augmenter = self.get_augmenter()
        view = BatchView(inputs, augmenter.options)
        if training is None and not infer_training(self, augmenter.mixes_labels and len(view.leaves) > 1):
            return inputs
        if self.list_adaptive_probs():
            raise ValueError(
                f'Layer {self.name!r} has prob="auto", which follows a model\'s training accuracy. Use it in '
                "`MixedModel(model, mixer)`, or pass a number or a schedule as `prob`."
            )
        if not self._origin.is_current_process and compat.get_outermost_layer() is None and self.weights:
            raise ValueError(
                f"Layer {self.name!r} has a schedule as `prob`, but its copy in a worker process cannot "
                "count the other workers' batches. Use `MixedModel`, or load the data in threads."
            )
        return augment_batch(view, augmenter, self.draw_random_inputs(view.images))

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        if self.adaptive_prob is not None:
            store["adaptive_prob"] = self.adaptive_prob

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(store)
        if self.adaptive_prob is not None and "adaptive_prob" in store:
            self.adaptive_prob.assign(store["adaptive_prob"])

    def get_config(self) -> dict[str, Any]:
        prob = keras.saving.serialize_keras_object(self.prob)
        return {**super().get_config(), "prob": prob, **dict(self._given_options)}


class MethodLayer(Augmentation):
    """An augmentation layer that applies one method."""

    def __init__(self, method: Method, prob: MixingProbability, seed: int | None, **kwargs: Any) -> None:
        kwargs["data_format"] = BatchOptions(data_format=kwargs.get("data_format")).data_format
        super().__init__([method], prob, seed, **kwargs)
        self.build(ANY_BATCH_SHAPE)

    def build(self, input_shape: Any) -> None:
        pass

    def draw_random_inputs(self, images: Tensor, shared_seed: Tensor = None) -> list[RandomInputs]:
        if shared_seed is None or self.seed is not None:
            return [RandomInputs(*self.draw_seed_and_probability(images))]
        if self.step is None:
            return [RandomInputs(shared_seed, self.get_unscheduled_probability())]
        return [RandomInputs(shared_seed, self.draw_seed_and_probability(images)[1])]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **dataclasses.asdict(self.methods[0])}  # type: ignore[call-overload]


@register_serializable
class OneOf(Augmentation):
    """Apply one of several augmentation layers to each batch.

    The result has one structure whichever is selected: if one layer makes labels one-hot, they always
    are. Every layer's schedule advances on every batch.

    Args:
        layers: Augmentation layers of this package.
        weights: The relative frequency of each layer. Equal by default.
        prob: Multiplies the selected layer's own `prob`. A number, a Keras schedule or `"auto"`.
        seed: Makes the selection repeatable, and the draws of layers that have no seed of their own.
        **options: The fields of `BatchOptions`. An option that is set here or on one of the `layers`
            applies to all of them.

    Example:
        >>> either = gm.OneOf([gm.GridMix(), gm.CutMix()], weights=[2, 1], num_classes=8)
        >>> images, labels = either(np.zeros((8, 32, 32, 3)), np.arange(8))
    """

    def __init__(
        self,
        layers: Sequence[Augmentation],
        weights: Sequence[float] | None = None,
        *,
        prob: MixingProbability = 1.0,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        if (
            not isinstance(layers, Sequence)
            or not layers
            or not all(isinstance(x, Augmentation) for x in layers)
        ):
            raise ValueError(
                "`layers` must be a list of tf_gridmix augmentation layers, such as [GridMix(), CutMix()]. "
                f"Received: layers={layers!r}"
            )
        frequencies = (
            [1.0] * len(layers) if weights is None else [validate_number("weights", w, 0) for w in weights]
        )
        if len(frequencies) != len(layers) or not sum(frequencies):
            raise ValueError(
                f"`weights` must hold one number for each of the {len(layers)} layers, not all 0. "
                f"Received: weights={weights!r}"
            )
        super().__init__([method for layer in layers for method in layer.methods], prob, seed, **options)
        self.layers, self._frequencies = list(layers), tuple(frequencies)
        self.build(ANY_BATCH_SHAPE)

    def build(self, input_shape: Any) -> None:
        pass

    def get_given_options(self) -> dict[str, Any]:
        own, inherited = super().get_given_options(), dict[str, Any]()
        for layer in self.layers:
            for name, value in layer.get_given_options().items():
                if inherited.setdefault(name, value) != value and name not in own:
                    raise ValueError(
                        f"The layers of {self.name!r} read one batch, but have {name}={inherited[name]!r} "
                        f"and {name}={value!r}. Set `{name}` on OneOf."
                    )
        return inherited | own

    def draw_random_inputs(self, images: Tensor, shared_seed: Tensor = None) -> list[RandomInputs]:
        seed, prob = self.draw_seed_and_probability(images)
        if shared_seed is None or self.seed is not None:
            shared_seed = seed
        totals = list(itertools.accumulate(self._frequencies, initial=0.0))
        intervals = itertools.pairwise(total / totals[-1] for total in totals)
        return [
            RandomInputs(inner.seed, inner.prob * prob, (*inner.selections, Selection(seed, *interval)))
            for layer, interval in zip(self.layers, intervals, strict=True)
            for inner in layer.draw_random_inputs(images, shared_seed)
        ]

    def list_adaptive_probs(self) -> list[keras.Variable]:
        inner = [weight for layer in self.layers for weight in layer.list_adaptive_probs()]
        return list({id(weight): weight for weight in (*super().list_adaptive_probs(), *inner)}.values())

    def seek_step(self, step: int) -> None:
        super().seek_step(step)
        for layer in self.layers:
            layer.seek_step(step)

    def get_config(self) -> dict[str, Any]:
        layers = [keras.saving.serialize_keras_object(layer) for layer in self.layers]
        return {**super().get_config(), "layers": layers, "weights": list(self._frequencies)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        layers = [keras.saving.deserialize_keras_object(layer) for layer in config["layers"]]
        return cls(**{**config, "layers": layers})
