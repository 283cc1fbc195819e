"""Environment variables that a backend reads once, when it loads. This module imports none."""

import logging
import os
import platform
from pathlib import Path

# By default, TensorFlow and JAX reserve most of a GPU's memory when they first use any device.
ON_DEMAND_GPU_MEMORY = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def enable_on_demand_gpu_memory() -> None:
    """Let several processes share a GPU. Existing values are kept."""
    for name, value in ON_DEMAND_GPU_MEMORY.items():
        os.environ.setdefault(name, value)


def configure_tensorflow(has_builtin_network: bool = True) -> None:
    """Select oneDNN and hide log messages. Existing values are kept."""
    if has_builtin_network and platform.machine() == "x86_64":
        # TensorFlow leaves oneDNN off on CPUs with only AVX2. There it halves a step of this package's
        # networks, but is very slow on some shapes that a user's network may have.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if "TF_CPP_MIN_LOG_LEVEL" not in os.environ:
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
        for name in ("tensorflow", "absl"):
            logging.getLogger(name).addFilter(lambda record: record.levelno >= logging.ERROR)


def has_bfloat16_cpu() -> bool:
    """Return whether TensorFlow's kernels can use this CPU's bfloat16 instructions."""
    info = Path("/proc/cpuinfo")
    return (
        info.exists() and "avx512_bf16" in info.read_text() and os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"
    )
