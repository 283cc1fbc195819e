"""The source of each call's shape-`[2]` seed."""

import random
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral
from typing import Any

import keras
import numpy as np

from . import compat
from .backend import get_tensorflow_ops, is_tensorflow
from .ops import Ops, Tensor, get_dtype
from .random_numbers import to_int32


class GraphCounter:
    """Counts the executions of a TensorFlow graph, and never returns a value twice.

    A `SeedGenerator` repeats draws in a parallel map, and `tf.random.uniform` replays them every
    epoch once a global seed is set. This counter is atomic and outlives the dataset's iterators.
    """

    def __init__(self) -> None:
        tf = get_tensorflow_ops().tf
        device = "CPU:0" if compat.is_in_tf_data() else None

        def create_variable() -> Tensor:
            with tf.device(device):
                return tf.Variable(np.zeros(3, "int64"), trainable=False)

        # A function that is being traced may not create variables, but tracing is local to a thread.
        with ThreadPoolExecutor(1) as pool:
            self._state = pool.submit(create_variable).result()

    def set_value(self, value: int) -> None:
        self._state.assign([value * compat.PHILOX_STRIDE, 0, 0])

    def draw_seed(self, base: int) -> Tensor:
        xp = get_tensorflow_ops()
        return xp.stack([to_int32(base), xp.cast(compat.increment_atomically(self._state), "int32")], 0)


def offset_by_replica(xp: Ops, seed: Tensor) -> Tensor:
    """Return `seed` as int32, with a different offset on each replica."""
    seed, replica_index = xp.cast(seed, "int32"), xp.get_replica_index()
    if isinstance(replica_index, int) and replica_index == 0:
        return seed
    return seed + xp.cast(replica_index, "int32") * to_int32(0x9E3779B9)


def _draw_from_global_seed(xp: Ops) -> int:
    """Return a new value per call, which `keras.utils.set_random_seed` or `tf.random.set_seed` repeats."""
    if is_tensorflow(xp):
        tf = get_tensorflow_ops().tf
        with tf.init_scope():
            _, seed = tf.compat.v1.get_seed(None)
        if seed is not None:
            return int(seed)
    return random.getrandbits(31)


def resolve_function_seed(xp: Ops, seed: Any, images: Tensor) -> Tensor:
    """Return the seed for one call of a map function, from its `seed` argument."""
    if seed is not None and not isinstance(seed, Integral):
        return offset_by_replica(xp, _convert_stateless_seed(xp, seed))
    base = _draw_from_global_seed(xp) if seed is None else int(seed)
    if is_tensorflow(xp) and get_tensorflow_ops().tf.inside_function():
        return offset_by_replica(xp, GraphCounter().draw_seed(base))
    if keras.config.backend() == "jax" and xp.is_traced(images):
        raise ValueError(
            f"Under a JAX transformation, seed={seed} would freeze one mask into the compiled code. "
            "Pass a new shape-[2] integer array as `seed` on each call, or use the layer."
        )
    return offset_by_replica(xp, xp.convert_to_tensor([to_int32(base), 0]))


def _convert_stateless_seed(xp: Ops, seed: Any) -> Tensor:
    if isinstance(seed, list | tuple):
        parts = [to_int32(int(part)) if isinstance(part, Integral) else part for part in seed]
        seed = xp.stack([xp.cast(xp.convert_to_tensor(part), "int32") for part in parts], 0)
    shape = tuple(getattr(seed, "shape", ()))
    if shape not in ((2,), (None,)) or "int" not in get_dtype(seed):
        raise ValueError(
            f"`seed` must be None, an integer or an integer tensor of shape [2]. Received: seed={seed!r}"
        )
    return xp.convert_to_tensor(seed)
