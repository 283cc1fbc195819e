"""Selection of the array operations for a tensor.

TensorFlow tensors get TensorFlow's operations under every Keras backend, so that the layers run inside
`tf.data` while the model runs on JAX or torch. A backend is imported only when it is selected.
"""

import sys
from typing import Any

import keras

from ..utils.validation import validate_choice
from .ops import Ops

_OPS_BY_BACKEND: dict[str, Ops] = {}


def resolve_data_format(data_format: str | None) -> str:
    if data_format is None:
        return keras.config.image_data_format()
    return validate_choice("data_format", data_format, ("channels_last", "channels_first"))


def _create_ops(backend: str) -> Ops:
    if validate_choice("KERAS_BACKEND", backend, ("tensorflow", "jax", "torch")) == "jax":
        from .jax_ops import JaxOps

        return JaxOps()
    if backend == "torch":
        from .torch_ops import TorchOps

        return TorchOps()
    from .tensorflow_ops import TensorFlowOps

    return TensorFlowOps()


def _get_backend_ops(backend: str) -> Any:
    if backend not in _OPS_BY_BACKEND:
        _OPS_BY_BACKEND[backend] = _create_ops(backend)
    return _OPS_BY_BACKEND[backend]


def get_tensorflow_ops() -> Any:
    return _get_backend_ops("tensorflow")


def get_ops(x: Any) -> Ops:
    """Return TensorFlow's operations if `x` is one of its tensors, and otherwise the Keras backend's."""
    tf = sys.modules.get("tensorflow")
    is_tensorflow_tensor = tf is not None and isinstance(x, tf.Tensor)
    return _get_backend_ops("tensorflow" if is_tensorflow_tensor else keras.config.backend())


def is_tensorflow(xp: Ops) -> bool:
    return xp is _OPS_BY_BACKEND.get("tensorflow")
