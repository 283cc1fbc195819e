"""The array operations on TensorFlow."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from . import compat
from .ops import Ops, Size, Tensor, Unary
from .tensorflow_graphs import call_deduplicated

MAX_EAGER_KERNELS = 48
CHUNK_COUNT = 10
MIN_ROUNDED_SIZE = 1024


class TensorFlowOps(Ops):
    tf = tf
    _count_dtype = "int64"  # Outside XLA, TensorFlow sums int32 on the host.

    def __init__(self) -> None:
        super().__init__(tf, tf.math)
        self._eager_signatures: set[Any] = set()

    def convert_to_tensor(self, x: Any) -> Tensor:
        return tf.convert_to_tensor(x)

    def cast(self, x: Any, dtype: str) -> Tensor:
        return tf.cast(x, dtype)

    def get_shape(self, x: Tensor) -> tuple[Size, ...]:
        return tuple(tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape))

    def arange(self, stop: Size) -> Tensor:
        return tf.range(stop)

    def sum(self, x: Tensor, axis: int | None = None) -> Tensor:
        return tf.reduce_sum(x, axis)

    def max(self, x: Tensor) -> Tensor:
        return tf.reduce_max(x)

    def take(self, x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
        return tf.gather(x, indices, axis=axis)

    def get_mask_dtype(self, x: Tensor) -> str:
        return "uint8" if x.dtype == tf.uint8 else "bool"

    def select_pixels(self, mask: Tensor, replacement: Tensor, x: Tensor) -> Tensor:
        if mask.dtype == tf.uint8:
            # Unlike `where`, this vectorises. Grappler would rewrite `0 - x` to a `Neg`, which rejects uint8.
            return x ^ ((replacement ^ x) * mask)
        # `where` is several times as slow if it broadcasts over more than one axis.
        shape = self.get_shape(x)
        flat = (tf.reshape(array, (-1,)) for array in (tf.broadcast_to(mask, shape), replacement, x))
        return tf.reshape(self.where(*flat), shape)

    def shift_right(self, x: Tensor, bit_count: Tensor) -> Tensor:
        return tf.bitwise.right_shift(x, bit_count)

    def count_bits(self, x: Tensor) -> Tensor:
        return tf.reduce_sum(tf.cast(tf.raw_ops.PopulationCount(x=x), self._count_dtype), 1)

    def stop_gradient(self, x: Tensor) -> Tensor:
        return tf.stop_gradient(x)

    def is_traced(self, x: Tensor) -> bool:
        return bool(tf.is_symbolic_tensor(x))

    def assert_all(self, condition: Tensor, message: str) -> None:
        if self.is_traced(condition):
            tf.raw_ops.Assert(condition=tf.reduce_all(condition), data=[message])
        else:
            super().assert_all(tf.reduce_all(condition).numpy(), message)

    def get_replica_index(self) -> Any:
        context = tf.distribute.get_replica_context() if tf.distribute.has_strategy() else None
        return 0 if context is None else context.replica_id_in_sync_group

    def run_fused(self, function: Callable[..., Any], *tensors: Any, **static: Any) -> Any:
        # XLA compiles once per shape, so arrays whose size may keep changing get separate operations.
        leaves = [x for x in tf.nest.flatten(tensors) if tf.is_tensor(x) or isinstance(x, np.ndarray)]
        if tf.executing_eagerly():
            signature = (function, *static.values(), *((tuple(x.shape), x.dtype) for x in leaves))
            if len(self._eager_signatures) < MAX_EAGER_KERNELS:
                self._eager_signatures.add(signature)
            has_stable_shapes = signature in self._eager_signatures
        else:
            has_stable_shapes = all(x.shape[1:].is_fully_defined() for x in leaves if x.shape.rank)
        if has_stable_shapes:
            return _compile_kernel(function, **static)(*tensors)
        return function(self, *tensors, **static)

    def round_up_size(self, size: Size) -> Size:
        if isinstance(size, int):
            return size
        # Keep three significant bits, which leaves four sizes for each power of two.
        size = tf.maximum(size, MIN_ROUNDED_SIZE)
        exponent = tf.cast(tf.math.log(tf.cast(size, "float32")) / math.log(2), "int32") - 2
        step = tf.bitwise.left_shift(1, exponent)
        return (size + step - 1) // step * step

    def map_chunks(self, function: Callable[..., Tensor], *arrays: Tensor) -> Tensor:
        shape = self.get_shape(arrays[0])
        length, chunks = math.prod(shape[1:]), list[Tensor]()
        rows = [tf.reshape(x, (shape[0], length)) for x in arrays]
        step = (length + CHUNK_COUNT - 1) // CHUNK_COUNT
        for index in range(CHUNK_COUNT):
            with tf.control_dependencies(chunks[-1:]):  # Only one chunk's temporaries exist at a time.
                chunks.append(function(*(x[:, index * step : (index + 1) * step] for x in rows)))
        return tf.reshape(tf.concat(chunks, 1), shape)

    def apply_self_adjoint(self, function: Unary, x: Tensor) -> Tensor:
        def compute_gradient(upstream: Tensor) -> Tensor:
            return function(tf.convert_to_tensor(upstream))  # The gradient of a gather is sparse.

        return tf.custom_gradient(lambda x: (function(tf.stop_gradient(x)), compute_gradient))(x)


class _XlaOps(TensorFlowOps):
    """TensorFlow's operations inside a kernel that XLA is certain to compile."""

    _count_dtype = "int32"
    # XLA fuses and vectorises the plain forms.
    get_mask_dtype, select_pixels = Ops.get_mask_dtype, Ops.select_pixels
    run_fused, map_chunks = Ops.run_fused, Ops.map_chunks

    def add_barrier(self, tensors: Any) -> Any:
        stored = iter(compat.add_xla_barrier([x for x in tf.nest.flatten(tensors) if x is not None]))
        return tf.nest.map_structure(lambda x: None if x is None else next(stored), tensors)


@functools.lru_cache(maxsize=256)
def _compile_kernel(function: Callable[..., Any], **static: Any) -> Callable[..., Any]:
    kernel = functools.partial(function, _XlaOps(), **static)
    return tf.function(functools.partial(call_deduplicated, kernel), jit_compile=True, autograph=False)
