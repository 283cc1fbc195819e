"""The array operations on JAX. JAX shards one global batch, so there is only one replica index."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import keras

from .ops import Ops, Tensor


class JaxOps(Ops):
    def __init__(self) -> None:
        super().__init__(jax.numpy)

    def convert_to_tensor(self, x: Any) -> Tensor:
        return keras.ops.convert_to_tensor(x)

    def is_traced(self, x: Tensor) -> bool:
        return isinstance(x, jax.core.Tracer)

    def run_fused(self, function: Callable[..., Any], *tensors: Any, **static: Any) -> Any:
        return _compile_kernel(function, **static)(*tensors)

    def add_barrier(self, tensors: Any) -> Any:
        if jax.default_backend() != "cpu":
            return jax.lax.optimization_barrier(tensors)
        # On a CPU, fusion runs after barriers are removed, but it never crosses a conditional.
        opaque_true = jax.lax.optimization_barrier(True)
        return jax.lax.cond(opaque_true, lambda x: x, lambda x: jax.tree.map(self.zeros_like, x), tensors)


@functools.lru_cache(maxsize=256)
def _compile_kernel(function: Callable[..., Any], **static: Any) -> Callable[..., Any]:
    return jax.jit(functools.partial(function, JaxOps(), **static))
