"""Choosing the precision and the compile mode that suit the hardware."""

import dataclasses
import functools
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Self

import keras

from ..core.backend import get_tensorflow_ops
from ..core.compat import list_all_layers
from ..core.graph import is_graph_model
from ..utils.validation import validate_choice
from .config import PRECISIONS
from .environment import has_bfloat16_cpu
from .kernels import optimize_layer

MAX_STEPS_PER_EXECUTION = 32
MAX_EXECUTION_BYTES = 2**27  # JAX stacks the batches of one execution in memory.
_INSTALL_COMMANDS = {
    "tensorflow": 'pip install "tensorflow[and-cuda]"',
    "jax": 'pip install "jax[cuda13]"',
    "torch": "pip install --force-reinstall torch",
}


def list_gpus() -> list[tuple[str, int]]:
    """Return each usable GPU's name and major CUDA compute capability, without allocating on it."""
    backend = keras.config.backend()
    if backend == "tensorflow":
        config = get_tensorflow_ops().tf.config
        details = map(config.experimental.get_device_details, config.get_visible_devices("GPU"))
        return [(gpu.get("device_name", "GPU"), gpu.get("compute_capability", (0,))[0]) for gpu in details]
    if backend == "jax":
        gpus = [device for device in sys.modules["jax"].local_devices() if device.platform == "gpu"]
        majors = [str(getattr(gpu, "compute_capability", "")).partition(".")[0] for gpu in gpus]
        return [(gpu.device_kind, int(n) if n.isdigit() else 0) for gpu, n in zip(gpus, majors, strict=True)]
    cuda = sys.modules["torch"].cuda
    indices = range(cuda.device_count() if cuda.is_available() else 0)
    return [(cuda.get_device_name(index), cuda.get_device_capability(index)[0]) for index in indices]


def count_gpus() -> int:
    return len(list_gpus())


def has_nvidia_gpu() -> bool:
    """Return whether the NVIDIA driver lists a GPU that `CUDA_VISIBLE_DEVICES` does not hide."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return False
    return subprocess.run(["nvidia-smi", "-L"], capture_output=True).stdout.startswith(b"GPU")


@functools.cache
def _get_mirrored_strategy() -> Any:
    """Return the process-wide strategy: the collective operations of two strategies conflict."""
    return get_tensorflow_ops().tf.distribute.MirroredStrategy()


@dataclasses.dataclass(frozen=True)
class Device:
    """How models are built and compiled here."""

    kind: str
    precision: str
    xla: bool
    strategy: Any = None

    @classmethod
    def select_device(cls, precision: str = "auto", strategy: Any = None) -> Self:
        backend, gpu_count = keras.config.backend(), count_gpus()
        if validate_choice("precision", precision, PRECISIONS) == "auto":
            if gpu_count:
                has_bfloat16 = all(capability >= 8 for _, capability in list_gpus())  # Ampere and later
                precision = "mixed_bfloat16" if has_bfloat16 else "mixed_float16"
            else:
                precision = "mixed_bfloat16" if backend == "tensorflow" and has_bfloat16_cpu() else "float32"
        if strategy is None and backend == "tensorflow" and gpu_count > 1:
            strategy = _get_mirrored_strategy()
        # On a CPU, oneDNN's convolutions are faster than XLA's. Keras cannot compile a mirrored step.
        xla = backend == "jax" or (backend == "tensorflow" and gpu_count > 0 and strategy is None)
        return cls("gpu" if gpu_count else "cpu", precision, xla, strategy)

    @property
    def replicas(self) -> int:
        return self.strategy.num_replicas_in_sync if self.strategy else 1

    def describe(self) -> dict[str, Any]:
        fields = {"precision": self.precision, "xla": self.xla, "replicas": self.replicas}
        return {"backend": keras.config.backend(), "device": self.kind, **fields}

    def format_summary(self) -> str:
        """Return a line that names the device, and the install command if a GPU is present but unusable."""
        backend = keras.config.backend()
        name = ", ".join(name for name, _ in list_gpus()) or self.kind.upper()
        summary = f"Device: {name} ({backend}, {self.precision}{', XLA' * self.xla})"
        if self.kind == "cpu" and has_nvidia_gpu():
            summary += (
                f"\nAn NVIDIA GPU is present, but {backend} cannot use it. Run: {_INSTALL_COMMANDS[backend]}"
            )
        return summary

    def count_steps_per_execution(self, step_count: int, batch_bytes: int) -> int:
        """Return how many of an epoch's `step_count` steps to run in one call to the device."""
        if self.kind == "cpu" or keras.config.backend() == "torch":
            return 1
        limit = max(1, min(MAX_STEPS_PER_EXECUTION, MAX_EXECUTION_BYTES // batch_bytes, step_count))
        # With a remainder, JAX compiles the step a second time.
        divisor = max(count for count in range(1, limit + 1) if step_count % count == 0)
        return divisor if 4 * divisor >= limit else limit

    def open_strategy_scope(self) -> Any:
        return self.strategy.scope() if self.strategy else nullcontext()

    @contextmanager
    def open_build_scope(self, seed: int) -> Iterator[None]:
        """Clear the Keras session, seed it, and set this device's dtype policy and strategy."""
        policy = keras.config.dtype_policy()
        keras.utils.clear_session()
        keras.utils.set_random_seed(seed)
        keras.config.set_dtype_policy(self.precision)
        try:
            with self.open_strategy_scope():
                yield
        finally:
            keras.config.set_dtype_policy(policy)

    def optimize_model(self, model: keras.Model) -> keras.Model:
        """Return a faster view of `model`, on the same weights. `model` itself keeps its standard layers."""
        if (
            keras.config.backend() != "tensorflow"
            or self.xla
            or self.kind != "cpu"
            or not is_graph_model(model)
        ):
            return model
        if self.precision == "mixed_float16":
            return model
        return keras.models.clone_model(model, clone_function=optimize_layer, recursive=True)

    def restore_float32(self, model: keras.Model) -> None:
        """Make a trained model compute in float32, which is fast and exact on any machine."""
        for layer in list_all_layers(model):
            if layer.dtype_policy.name == self.precision:
                layer.dtype_policy = "float32"
