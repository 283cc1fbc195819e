"""Every use of other libraries' internals by the layers. `tests/core/test_compat.py` covers each."""

import multiprocessing
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import keras
from keras.src.backend.common import get_keras_mask, global_state
from keras.src.models import Functional as Functional
from keras.src.utils.naming import to_snake_case

PHILOX_STRIDE = 256  # What one skip adds to the first value of a generator's state.


def disable_autograph[T](function_or_class: T) -> T:
    """Skip AutoGraph's slow conversion, as `do_not_convert` does, without importing TensorFlow."""
    function_or_class.autograph_info__ = None  # type: ignore[attr-defined]
    return function_or_class


def mark_constant_result[F](function: F) -> F:
    """Apply `torch.compiler.assume_constant_result` without importing torch."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def add_xla_barrier(tensors: Sequence[Any]) -> Sequence[Any]:
    from tensorflow.compiler.tf2xla.python import xla

    return xla.optimization_barrier(*tensors)


def is_in_tf_data() -> bool:
    """Return whether a `tf.data` transformation is tracing the caller."""
    tf = sys.modules.get("tensorflow")
    graph = tf.compat.v1.get_default_graph() if tf is not None and tf.inside_function() else None
    while graph is not None:
        if getattr(graph, "name", "").startswith(("Dataset_", "tf_data_")):
            return True
        graph = getattr(graph, "outer_graph", None)
    return False


def increment_atomically(counter: Any) -> Any:
    """Add 1 to the counter in a TensorFlow variable of three int64 values, and return its previous value."""
    tf = sys.modules["tensorflow"]
    philox = tf.random.Algorithm.PHILOX.value
    return tf.raw_ops.RngReadAndSkip(resource=counter.handle, alg=philox, delta=1)[0] // PHILOX_STRIDE


def get_outermost_layer() -> Any:
    """Return the layer or model whose call is in progress on this thread, or None."""
    context = global_state.get_global_attribute("current_call_ctx")
    return None if context is None else context.entry_layer


def get_inherited_training_flag() -> bool | None:
    """Return the `training` value that Keras would pass to a layer that is called now."""
    context = global_state.get_global_attribute("current_call_ctx")
    return None if context is None else context.get_value("training")


def list_all_layers(layer: Any) -> list[Any]:
    """Return `layer` and every layer nested in it."""
    return layer._flatten_layers()


def get_attribute_metrics(layer: Any) -> list[Any]:
    """Return the metrics that are attributes of `layer`, without those from `compile`."""
    return layer._metrics


def get_weights_group_name(layer: Any) -> str:
    """Return the name under which a weights file stores the first layer of this class."""
    return to_snake_case(type(layer).__name__)


def set_tracked_attribute(layer: Any, name: str, value: Any) -> None:
    """Add sublayers to a layer that is already built."""
    layer._tracker.unlock()
    setattr(layer, name, value)
    layer._tracker.lock()


def get_compile_arguments(model: Any) -> dict[str, Any]:
    """Return the objects that `compile` received. `get_compile_config` only has their serialised form."""
    return dict(model._compile_config.config)


def is_excluded_from_weight_decay(optimizer: Any, variable: Any) -> bool:
    return bool(optimizer._is_excluded_from_weight_decay(variable))


def get_optimizer_arguments(optimizer: Any) -> dict[str, Any]:
    """Return `optimizer.get_config()`, but with its schedule as an object, which need not be serialisable."""
    if not callable(schedule := optimizer._learning_rate):
        return optimizer.get_config()
    optimizer._learning_rate = 0.0
    try:
        return {**optimizer.get_config(), "learning_rate": schedule}
    finally:
        optimizer._learning_rate = schedule


def intercept_compiled_losses(model: Any, call_loss: Callable[..., Any]) -> None:
    """Route each output's loss through `call_loss(loss, y_true, y_pred, sample_weight)`."""
    if model._compile_loss is not None:
        model._compile_loss._call_loss = lambda loss, *arguments: call_loss(loss, *arguments[:3])


def get_loss_options(loss: Any) -> dict[str, Any]:
    """Return a built-in loss's arguments, such as `ignore_class`, which is not an attribute."""
    return getattr(loss, "_fn_kwargs", {})


def get_loss_mask(values: Any) -> Any:
    """Return the mask that a loss attached to its values, as `ignore_class` does, or None."""
    return get_keras_mask(values)


def is_recomputing() -> bool:
    """Return whether rematerialisation is repeating a forward pass for the gradient."""
    if keras.config.backend() == "torch":
        torch = sys.modules["torch"]
        return not torch.compiler.is_compiling() and torch._C._current_graph_task_id() != -1
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_name != "inner_recompute_grad":  # In `tf.recompute_grad`.
        frame = frame.f_back
    return frame is not None


def get_process_lineage() -> tuple[int, ...]:
    """Return the index of this process among its parent's children, after those of its ancestors."""
    return multiprocessing.current_process()._identity


def get_next_child_index() -> int:
    """Return the index that `multiprocessing` will give to the next child of this process."""
    return int(repr(multiprocessing.process._process_counter)[len("count(") : -1])  # type: ignore[attr-defined]


def is_importing_parent_script() -> bool:
    """Return whether a spawned process is running its parent's main module, or unpickling its arguments."""
    return getattr(multiprocessing.current_process(), "_inheriting", False)
