"""Adding DropBlock to a model that already exists."""

import difflib
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import keras

from ..core import compat
from ..core.graph import has_own_constructor, is_graph_model, walk_layers
from ..core.models import copy_compile_arguments, create_view
from .layer import DropBlock
from .subclasses import attach_dropblocks

_DISABLED_MESSAGE = (
    "{!r} is called with `training=False`, which would disable DropBlock inside and after it. Build the "
    "model without that argument, and freeze BatchNormalization layers with `trainable = False` instead."
)


def _has_training_behavior(layer: Any) -> bool:
    """Return whether the `training` flag may change what the layer itself computes."""
    if isinstance(layer, keras.layers.BatchNormalization):
        return layer.trainable
    return not is_graph_model(layer) and "training" in inspect.signature(layer.call).parameters


def _select_layers(model: keras.Model, after: Any) -> list[keras.Layer]:
    layers = list(walk_layers(model))
    if callable(after):
        selected = [layer for layer in layers if after(layer)]
    else:
        requested, names = [after] if isinstance(after, str) else list(after), [x.name for x in layers]
        for name in requested:
            if name not in names:
                nearest = difflib.get_close_matches(str(name), names, n=5, cutoff=0)
                raise ValueError(
                    f"Model {model.name!r} has no layer named {name!r}. The nearest are {nearest}."
                )
        selected = [layer for layer in layers if layer.name in requested]
    if not selected:
        raise ValueError(f"`after` matches none of the {len(layers)} layers of {model.name!r}: {after!r}")
    return selected


class _ModelCloner:
    """Clones a model's structure, and adds DropBlock after the selected layers."""

    def __init__(self, selected: list[keras.Layer], used_names: set[str], options: dict[str, Any]) -> None:
        self._selected_ids, self._used_names, self._options = set(map(id, selected)), used_names, options
        self._clones: dict[int, Any] = {}  # By the original's id, so that shared layers stay shared.
        self._selected_clone_ids: set[int] = set()
        self._dropblocks: list[DropBlock] = []
        self._disabled_by: str | None = None

    def clone_layer(self, layer: Any) -> Any:
        if id(layer) not in self._clones:
            if is_graph_model(layer):
                cloned = (
                    self._clone_subclass(layer) if has_own_constructor(layer) else self._clone_graph(layer)
                )
            elif isinstance(layer, keras.layers.Lambda):
                cloned = layer  # It has no state, and its function need not survive serialisation.
            else:
                cloned = type(layer).from_config(layer.get_config())
            self._clones[id(layer)] = cloned
            if id(layer) in self._selected_ids:
                self._selected_clone_ids.add(id(cloned))
        return self._clones[id(layer)]

    def _clone_graph(self, model: keras.Model) -> keras.Model:
        if not isinstance(model, keras.Sequential):
            # `clone_model` would serialise the compiled losses, which fails for a plain function.
            uncompiled = create_view(model, type(model), {**vars(model), "compiled": False})
            return keras.models.clone_model(
                uncompiled, clone_function=self.clone_layer, call_function=self._call_layer
            )
        layers = []
        if model.built:
            source = model.inputs[0]
            layers.append(keras.Input(batch_shape=source.shape, dtype=source.dtype, name=source.name))
        for layer in model.layers:
            layers.append(self.clone_layer(layer))
            if id(layer) in self._selected_ids:
                layers.append(self._create_dropblock(layer.name, layer.output))
        return type(model)(layers, name=model.name)

    def _clone_subclass(self, model: keras.Model) -> keras.Model:
        try:
            cloned = type(model).from_config(model.get_config())
            if not cloned.built:
                cloned.build_from_config(model.get_build_config())
            pairs = list(zip(compat.list_all_layers(model), compat.list_all_layers(cloned), strict=True))
        except (TypeError, ValueError, NotImplementedError) as error:
            raise ValueError(
                f"Cannot copy {model.name!r}, a {type(model).__name__}, from its config: {error} Implement "
                "its `get_config`, or pass `keras.Model(model.input, model.output)`."
            ) from error
        for original, layer in pairs:
            self._clones.setdefault(id(original), layer)
        dropblocks = [
            (index, self._create_dropblock(layer.name, layer.output))
            for index, layer in enumerate(walk_layers(model))
            if id(layer) in self._selected_ids
        ]
        return attach_dropblocks(cloned, dropblocks) if dropblocks else cloned

    def _call_layer(self, layer: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("training") is False:
            # Keras passes this flag to every layer inside this one and after it, DropBlock included.
            inner_layers = compat.list_all_layers(layer)
            if not any(_has_training_behavior(x) for x in inner_layers if x not in self._dropblocks):
                del kwargs["training"]
            elif any(x in self._dropblocks for x in inner_layers):
                raise ValueError(_DISABLED_MESSAGE.format(layer.name))
            else:
                self._disabled_by = layer.name
        output = layer(*args, **kwargs)
        return (
            self._create_dropblock(layer.name, output)(output)
            if id(layer) in self._selected_clone_ids
            else output
        )

    def _create_dropblock(self, after: str, output: Any) -> DropBlock:
        if self._disabled_by:
            raise ValueError(_DISABLED_MESSAGE.format(self._disabled_by))
        if not 3 <= len(getattr(output, "shape", ())) <= 5:
            raise ValueError(
                f"DropBlock cannot follow {after!r}, whose output is not one feature map: {output}. "
                "Leave that layer out of `after`."
            )
        name = f"{after}_dropblock"
        while name in self._used_names:
            name += "_"
        self._used_names.add(name)
        # In the output's own dtype, so that inference casts nothing.
        options = {"dtype": output.dtype, **self._options, "name": name}
        if options.get("seed") is not None:
            options["seed"] += len(self._dropblocks)
        self._dropblocks.append(DropBlock(**options))
        self._dropblocks[-1].build(output.shape)
        return self._dropblocks[-1]

    def copy_state(self, layer: Any) -> None:
        """Copy the weights, policies and frozen flags of `layer` and the layers in it to their clones."""
        cloned = self.clone_layer(layer)
        cloned.trainable = layer.trainable  # Outermost first, since this overwrites the inner layers' flags.
        if cloned.dtype_policy != layer.dtype_policy:
            cloned.dtype_policy = layer.dtype_policy
        if is_graph_model(layer):
            for inner in layer.layers:
                if not isinstance(inner, keras.layers.InputLayer):
                    self.copy_state(inner)
            if not has_own_constructor(layer):
                return
        added_ids = {id(weight) for dropblock in self._dropblocks for weight in dropblock.weights}
        weights = [weight for weight in cloned.weights if id(weight) not in added_ids]
        for source, target in zip(layer.weights, weights, strict=True):
            target.assign(source.numpy())  # A true copy: JAX frees the buffers that it trains on.
            target.trainable = source.trainable
        for inner in compat.list_all_layers(cloned):
            if hasattr(inner, "finalize_state"):
                inner.finalize_state()  # Normalization computes from a cached copy of its weights.


def insert_dropblock(
    model: keras.Model, after: Sequence[str] | Callable[[keras.Layer], bool], **options: Any
) -> keras.Model:
    """Return a copy of `model` with DropBlock after the selected layers.

    The class, the weights, the frozen layers and the compile settings carry over, with a new optimizer.
    Inference is identical, and `model` is left as it was.

    Args:
        model: A built Sequential or Functional model, or a keras-hub task or backbone. Nested
            models are searched too.
        after: Layer names, or a predicate on a layer. Each must give one `(B, ..., C)` feature map.
        **options: Passed to `DropBlock`. Each layer gets its own seed, counted up from `seed`.

    Returns:
        The copy.

    Example:
        >>> net = keras.Sequential([keras.Input((16, 16, 3)), keras.layers.Conv2D(8, 3, name="conv")])
        >>> [layer.name for layer in gm.insert_dropblock(net, ["conv"], block_size=3).layers]
        ['conv', 'conv_dropblock']
    """
    if not isinstance(model, keras.Model) or not is_graph_model(model):
        raise ValueError(
            f"Expected a Sequential or Functional model. Received a {type(model).__name__}. A subclassed "
            "model has no graph to edit: pass its backbone, or call `DropBlock` in its `call`."
        )
    if not model.built:
        raise ValueError(f"Model {model.name!r} is not built. Start it with `keras.Input`, or call it once.")
    DropBlock(**options)  # Bad options fail here, before a long copy.
    used_names = {layer.name for layer in compat.list_all_layers(model)}
    cloner = _ModelCloner(_select_layers(model, after), used_names, options)
    cloned = cloner.clone_layer(model)
    cloner.copy_state(model)
    if model.compiled:
        keras.Model.compile(cloned, **copy_compile_arguments(model, cloned.trainable_weights))
    return cloned
