"""Mixing inside a model, with the mixed labels reaching the loss."""

import inspect
from typing import Any, NamedTuple, Self

import keras

from ..core import compat
from ..core.backend import get_ops
from ..core.models import copy_compile_arguments, keep_variables_on_error
from ..core.ops import Tensor
from ..core.random_layer import register_serializable
from .adaptive import update_probabilities
from .batch import run_box_kernel, run_kernel
from .checkpoints import is_wrapper_layout
from .delegation import create_redirected_view, delegate_method, has_override
from .layers import ANY_BATCH_SHAPE, Augmentation
from .losses import PIPELINE_ROUTE, MixedTarget, call_loss
from .plan import Plan
from .roles import assign_roles, validate_named_keys
from .structure import BatchView, Path, iterate_leaves, replace_leaves


class MixedOutputs(NamedTuple):
    """What a training call returns: the predictions, the mixed inputs and the plan."""

    predictions: Any
    inputs: Any
    plan: Plan


@register_serializable
class MixedModel(keras.Model):
    """A model that mixes each training batch on its own device, under plain `compile` and `fit`.

    It changes only the batch and the targets. The loss of a mixed sample is
    `lam * w1 * loss(y1) + (1 - lam) * w2 * loss(y2)`, so sparse losses work and the mixer needs no
    `num_classes`. Segmentation masks and boxes follow the images' mask. Training metrics use the label
    with the larger fraction. The inner model's preprocessing, `compute_loss`, evaluation and prediction
    apply as they do without the wrapper, and `.weights.h5` files are interchangeable with its own.

    Args:
        model: Any Keras model that takes images, alone or among other inputs. If it is compiled, so is
            the wrapper. It stays reachable as `.model`, to save or export without this package.
        mixer: `GridMix`, `CutMix`, `MixUp`, `GridMask` or `OneOf`.
        **kwargs: The arguments of `keras.Model`, such as `name`.

    Example:
        >>> net = keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Flatten(), keras.layers.Dense(4)])
        >>> model = gm.MixedModel(net, gm.GridMix())
        >>> model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        >>> history = model.fit(np.ones((4, 8, 8, 1)), np.arange(4), verbose=0)
    """

    train_function: Any

    def __init__(self, model: keras.Model, mixer: Augmentation, **kwargs: Any) -> None:
        if not isinstance(model, keras.Layer) or not isinstance(mixer, Augmentation):
            raise ValueError(
                "Expected MixedModel(model, mixer), with a Keras model and a tf_gridmix layer such as "
                f"GridMix(). Received: model={model!r}, mixer={mixer!r}"
            )
        if isinstance(model, MixedModel):
            raise ValueError(
                "`model` is already a MixedModel. Wrap `model.model`, with `OneOf` for several mixers."
            )
        # The inner model's policy decides whether `compile` scales the loss.
        super().__init__(**{"dtype": model.dtype_policy, **kwargs, "autocast": False})
        self.model, self.mixer = model, mixer
        if model.built:
            # A saved model without a recorded build would load unbuilt, and lose its optimizer's state.
            self.build(ANY_BATCH_SHAPE)
        if getattr(model, "compiled", False):
            self._compile_like(model)

    def _compile_like(self, model: keras.Model) -> None:
        self._compile_wrapper(**copy_compile_arguments(model, model.trainable_weights))
        if model.optimizer is not None and model.optimizer.built:
            self.optimizer.build(self.trainable_variables)
            if len(self.optimizer.variables) == len(model.optimizer.variables):
                for copied, original in zip(self.optimizer.variables, model.optimizer.variables, strict=True):
                    copied.assign(original.numpy())

    @property
    def output_names(self) -> list[str] | None:
        """The inner model's, so that `compile` takes losses and metrics by output name."""
        return getattr(self.model, "output_names", None)

    @property
    def metrics(self) -> list[keras.Metric]:
        # Keras leaves out the metrics of a nested model, which its `compute_loss` may update.
        metrics = [*super().metrics, *compat.get_attribute_metrics(self.model)]
        return list({id(metric): metric for metric in metrics}.values())

    def build(self, input_shape: Any) -> None:
        pass  # The inner model builds on its first call, and reloads from its own config.

    def compute_output_shape(self, input_shape: Any) -> Any:
        return self.model.compute_output_shape(input_shape)

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        if not training:
            return self._call_model(inputs, False)
        augmenter = self.mixer.get_augmenter()
        view = BatchView((inputs,), augmenter.options)
        xp = get_ops(view.images)
        roles = assign_roles(xp, view, augmenter)
        random_inputs = self.mixer.draw_random_inputs(view.images)
        arrays, _, plan = run_kernel(xp, roles, [], augmenter, random_inputs, augmenter.mixes_labels)
        replacements = {field.path: x for field, x in zip(roles.inputs, arrays, strict=True)}
        replacements |= {field.path: self._mix_boxes(field.value, plan) for field in roles.boxes}
        (inputs,) = view.rebuild_batch(replacements)
        predictions = self._call_model(inputs, True)
        return predictions if plan is None else MixedOutputs(predictions, inputs, plan)

    def _call_model(self, inputs: Any, training: bool) -> Any:
        # `fit` passes no flag to a model whose `call` has no such parameter.
        takes_training = "training" in inspect.signature(self.model.call).parameters
        return self.model(inputs, training=training if takes_training else None)

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Compile as the inner model would, with its own defaults."""
        if has_override(self.model, "compile"):
            create_redirected_view(self, {"compile": self._compile_wrapper}).compile(*args, **kwargs)
        else:
            self._compile_wrapper(*args, **kwargs)

    def _compile_wrapper(self, *args: Any, **kwargs: Any) -> None:
        super().compile(*args, **kwargs)
        compat.intercept_compiled_losses(self, call_loss)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self._compile_wrapper(**keras.saving.deserialize_keras_object(config))
        if self.built and self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    def make_train_function(self, *args: Any, **kwargs: Any) -> Any:
        if has_override(self.model, "train_step"):
            raise ValueError(
                f"{type(self.model).__name__} has its own `train_step`, which MixedModel cannot give two "
                f"labels per sample. Train it without the wrapper, and {PIPELINE_ROUTE}."
            )
        options = self.mixer.get_augmenter().options
        if options.class_weight:
            raise ValueError("In MixedModel, pass `class_weight` to `fit`, and not to the mixer.")
        is_new = self.train_function is None
        result = super().make_train_function(*args, **kwargs)
        if is_new and keras.config.backend() == "jax":
            self.train_function = keep_variables_on_error(self, self.train_function)
        return result

    fit = delegate_method("fit")
    evaluate = delegate_method("evaluate")
    predict = delegate_method("predict")
    train_on_batch = delegate_method("train_on_batch")
    test_on_batch = delegate_method("test_on_batch")
    predict_on_batch = delegate_method("predict_on_batch")
    test_step = delegate_method("test_step")
    predict_step = delegate_method("predict_step")

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Tensor:
        targets: dict[Path, MixedTarget] = {}
        if isinstance(y_pred, MixedOutputs):
            y, targets = self._create_targets(y, y_pred)
            x, y_pred = y_pred.inputs, y_pred.predictions
            if probabilities := self.mixer.list_adaptive_probs():
                loss = getattr(self, "loss", None)
                update_probabilities(probabilities, list(targets.values()), y_pred, sample_weight, loss)
        paired_y = replace_leaves(y, targets)
        if not has_override(self.model, "compute_loss"):
            return super().compute_loss(x, paired_y, y_pred, sample_weight, training)

        # The override gets the mixed labels, as in a pipeline. Class ids cannot be mixed, so it gets them in
        # a form that only the compiled loss can read. Either way, the compiled loss sees both labels.
        can_average = all(target.can_average(y_pred) for target in targets.values())
        given_y, given_weights = paired_y, sample_weight
        if can_average:
            given_y, given_weights = _map_targets(MixedTarget.mix_labels, y, targets, sample_weight)
        original_weights = sample_weight

        def compute_compiled_loss(
            x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
        ) -> Tensor:
            if y is given_y and sample_weight is given_weights:
                y, sample_weight = paired_y, original_weights
            return keras.Model.compute_loss(self, x, y, y_pred, sample_weight, training)

        compute_loss = create_redirected_view(self, {"compute_loss": compute_compiled_loss}).compute_loss
        options = {"training": training} if "training" in inspect.signature(compute_loss).parameters else {}
        try:
            return compute_loss(x, given_y, y_pred, given_weights, **options)
        except Exception as error:
            if can_average:
                raise
            raise ValueError(
                f"{type(self.model).__name__}.compute_loss failed on mixed class ids, which only the "
                f"compiled loss can read. Pass one-hot labels, or {PIPELINE_ROUTE}. The error was: {error}"
            ) from error

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> dict[str, Tensor]:
        if isinstance(y_pred, MixedOutputs):
            y, sample_weight = _map_targets(
                MixedTarget.select_dominant, *self._create_targets(y, y_pred), sample_weight
            )
            x, y_pred = y_pred.inputs, y_pred.predictions
        return delegate_method("compute_metrics")(self, x, y, y_pred, sample_weight)

    def _create_targets(self, y: Any, outputs: MixedOutputs) -> tuple[Any, dict[Path, MixedTarget]]:
        """Return `y` with its boxes mixed, and the target for the path of each of its label arrays."""
        if y is None:
            raise ValueError("MixedModel needs labels: pass `y` to `fit`, or a dataset of (x, y) pairs.")
        augmenter = self.mixer.get_augmenter()
        view = BatchView((outputs.inputs, y), augmenter.options)
        roles = assign_roles(get_ops(view.images), view, augmenter)
        validate_named_keys(view, augmenter.options)
        boxes = {
            f.path[1:]: self._mix_boxes(f.value, outputs.plan)
            for f in roles.boxes
            if f.path[0] == view.label_key
        }
        targets = {
            field.path[1:]: MixedTarget(field.value, field.layout, outputs.plan) for field in roles.labels
        }
        return replace_leaves(y, boxes), targets

    def _mix_boxes(self, boxes: dict[str, Tensor], plan: Plan) -> dict[str, Tensor]:
        augmenter = self.mixer.get_augmenter()
        box_format = augmenter.options.bounding_box_format
        if (expected := getattr(self.model, "bounding_box_format", box_format)) != box_format:
            raise ValueError(
                f"The model has bounding_box_format={expected!r}, but the mixer has {box_format!r}. "
                f"Pass bounding_box_format={expected!r} to the mixer."
            )
        mixed = run_box_kernel(get_ops(plan.lam), boxes, plan, augmenter)
        return {key: mixed[key] for key in boxes}

    def save_weights(self, *args: Any, **kwargs: Any) -> None:
        """Save in the inner model's layout, with this model's optimizer and the mixer's state."""
        keras.saving.save_weights(self._get_checkpoint_root(), *args, **kwargs)

    def load_weights(self, filepath: Any, *args: Any, **kwargs: Any) -> None:
        """Load a file that this model or the inner model saved."""
        is_wrapper = is_wrapper_layout(filepath, self.layers)
        keras.saving.load_weights(
            self if is_wrapper else self._get_checkpoint_root(), filepath, *args, **kwargs
        )

    def _get_checkpoint_root(self) -> keras.Model:
        return create_redirected_view(self) if isinstance(self.model, keras.Model) else self

    def export(self, *args: Any, **kwargs: Any) -> Any:
        """Export the inner model, which is all that inference needs."""
        return self.model.export(*args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        parts = {key: keras.saving.serialize_keras_object(getattr(self, key)) for key in ("model", "mixer")}
        return {"name": self.name, **parts}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        return cls(**keras.saving.deserialize_keras_object(config, custom_objects))


def _map_targets(
    function: Any, y: Any, targets: dict[Path, MixedTarget], sample_weight: Any
) -> tuple[Any, Any]:
    """Apply `function(target, weights)` to each target, and return the nested labels and weights."""
    weights = dict(iterate_leaves(sample_weight))
    new_labels, new_weights = {}, dict[Path, Tensor]()
    for path, target in targets.items():
        weight_path = path if path in weights else ()
        new_labels[path], weight = function(target, weights.get(weight_path))
        if weight is not None:
            new_weights[weight_path] = min(
                weight, new_weights.get(weight_path, weight), key=lambda x: len(x.shape)
            )
    return replace_leaves(y, new_labels), replace_leaves(sample_weight, new_weights)
