"""The array operations that the masks are written in, and their NumPy implementation."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

type Tensor = Any
type Size = Any  # An int if it is known while tracing, and otherwise a scalar tensor.
type Unary = Callable[[Tensor], Tensor]
type Binary = Callable[[Tensor, Tensor], Tensor]


def get_dtype(x: Tensor) -> str:
    return keras.backend.standardize_dtype(x.dtype)


class Ops:
    """The complete list of primitives, on a module with NumPy's interface. Each backend has a subclass.

    Operations with NumPy's names have NumPy's semantics.
    """

    def __init__(self, module: Any = np, math_module: Any = None) -> None:
        self._module, math = module, math_module or module
        self.abs: Unary = math.abs
        self.ceil: Unary = math.ceil
        self.cos: Unary = math.cos
        self.exp: Unary = math.exp
        self.floor: Unary = math.floor
        self.log: Unary = math.log
        self.sin: Unary = math.sin
        self.sqrt: Unary = math.sqrt
        self.equal: Binary = math.equal
        self.maximum: Binary = math.maximum
        self.minimum: Binary = math.minimum
        self.cumsum: Callable[[Tensor, int], Tensor] = math.cumsum
        self.where: Callable[[Tensor, Tensor, Tensor], Tensor] = module.where
        self.zeros_like: Unary = module.zeros_like
        self.ones_like: Unary = module.ones_like
        self.reshape: Callable[[Tensor, Sequence[Size]], Tensor] = module.reshape
        self.broadcast_to: Callable[[Tensor, Sequence[Size]], Tensor] = module.broadcast_to
        self.concat: Callable[[Sequence[Tensor], int], Tensor] = getattr(module, "concatenate", module.concat)
        self.stack: Callable[[Sequence[Tensor], int], Tensor] = module.stack

    def convert_to_tensor(self, x: Any) -> Tensor:
        return self._module.asarray(x)

    def cast(self, x: Any, dtype: str) -> Tensor:
        return self._module.asarray(x).astype(dtype)

    def get_shape(self, x: Tensor) -> tuple[Size, ...]:
        return tuple(x.shape)

    def arange(self, stop: Size) -> Tensor:
        return self._module.arange(stop, dtype="int32")

    def sum(self, x: Tensor, axis: int | None = None) -> Tensor:
        return x.sum(axis)

    def max(self, x: Tensor) -> Tensor:
        return x.max()

    def argmax(self, x: Tensor, axis: int) -> Tensor:
        return self._module.argmax(x, axis)

    def take(self, x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
        """Gather along `axis`. All `indices` must be in range."""
        return x.take(indices, axis, mode="clip")

    def get_mask_dtype(self, x: Tensor) -> str:
        """Return the dtype of the mask with which `select_pixels` is fastest on `x`."""
        return "bool"

    def select_pixels(self, mask: Tensor, replacement: Tensor, x: Tensor) -> Tensor:
        """Return `where(mask, replacement, x)` for large arrays. `replacement` is a scalar or like `x`."""
        return self.where(mask, replacement, x)

    def pad_axis(self, x: Tensor, axis: int, width: int) -> Tensor:
        """Add `width` zeros at both ends of `axis`."""
        return self._module.pad(x, [[width * (index == axis)] * 2 for index in range(len(x.shape))])

    def shift_right(self, x: Tensor, bit_count: Tensor) -> Tensor:
        return x >> bit_count

    def count_bits(self, x: Tensor) -> Tensor:
        """Return the number of set bits in each row of a uint8 matrix."""
        x = x - ((x >> 1) & 0x55)
        x = (x & 0x33) + ((x >> 2) & 0x33)
        return self.sum(self.cast((x + (x >> 4)) & 0x0F, "int32"), 1)

    def stop_gradient(self, x: Tensor) -> Tensor:
        return keras.ops.stop_gradient(x)

    def is_traced(self, x: Tensor) -> bool:
        """Return whether `x` is a placeholder without a value."""
        return False

    def assert_all(self, condition: Tensor, message: str) -> None:
        """Raise unless `condition` holds everywhere. Compiled code cannot raise, and skips the check."""
        if not self.is_traced(condition) and not condition.all():
            raise ValueError(message)

    def get_replica_index(self) -> Any:
        """Return the index of the data-parallel replica that runs this call."""
        return 0

    def run_fused(self, function: Callable[..., Any], *tensors: Any, **static: Any) -> Any:
        """Return `function(self, *tensors, **static)`, as one compiled kernel where that is faster."""
        return function(self, *tensors, **static)

    def round_up_size(self, size: Size) -> Size:
        """Return at least `size`, from so few distinct values that `run_fused` can compile for each."""
        return size

    def map_chunks(self, function: Callable[..., Tensor], *arrays: Tensor) -> Tensor:
        """Return `function(*arrays)`, for an elementwise function whose temporaries exceed its result.

        The arrays have one shape. `function` must accept any shape with the same first axis.
        """
        return function(*arrays)

    def add_barrier(self, tensors: Any) -> Any:
        """Make a compiler store these small arrays. Otherwise XLA recomputes them for every pixel."""
        return tensors

    def apply_self_adjoint(self, function: Unary, x: Tensor) -> Tensor:
        """Return `function(x)`, for a linear function that is its own gradient."""
        return function(x)
