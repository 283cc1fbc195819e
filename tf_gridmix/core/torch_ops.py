"""The array operations on torch. They bypass `keras.ops`, whose dispatch costs more than a small kernel."""

from typing import Any

import keras
import torch

from .ops import Ops, Size, Tensor


class TorchOps(Ops):
    def __init__(self) -> None:
        super().__init__(torch)
        self.equal = torch.eq
        self.maximum = lambda x, bound: torch.clamp(x, min=bound)
        self.minimum = lambda x, bound: torch.clamp(x, max=bound)
        self.cumsum = lambda x, axis: torch.cumsum(x, axis, dtype=x.dtype)

    def convert_to_tensor(self, x: Any) -> Tensor:
        return keras.ops.convert_to_tensor(x)

    def cast(self, x: Any, dtype: str) -> Tensor:
        if isinstance(
            x, int | float
        ):  # Keras's conversion of a number breaks the graph under `torch.compile`.
            x = keras.ops.zeros((), dtype) + x
        return (x if torch.is_tensor(x) else self.convert_to_tensor(x)).to(getattr(torch, dtype))

    def arange(self, stop: Size) -> Tensor:
        return keras.ops.arange(stop, dtype="int32")

    def sum(self, x: Tensor, axis: int | None = None) -> Tensor:
        return x.sum(axis, dtype=x.dtype)

    def take(self, x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
        shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
        return x.index_select(axis, indices.reshape(-1)).reshape(shape)

    def pad_axis(self, x: Tensor, axis: int, width: int) -> Tensor:
        return torch.nn.functional.pad(x, (0, 0) * (x.ndim - axis - 1) + (width, width))

    def stop_gradient(self, x: Tensor) -> Tensor:
        return x.detach()

    def is_traced(self, x: Tensor) -> bool:
        return torch.compiler.is_compiling() or (torch.is_tensor(x) and x.is_meta)

    def get_replica_index(self) -> Any:
        distributed = torch.distributed
        return distributed.get_rank() if distributed.is_available() and distributed.is_initialized() else 0
