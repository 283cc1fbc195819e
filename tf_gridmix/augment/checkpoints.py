"""Telling the two layouts of a `MixedModel`'s weights apart."""

import zipfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import keras

from ..core import compat


def is_wrapper_layout(path: str | Path, wrapper_layers: Sequence[keras.Layer]) -> bool:
    """Return whether the root of the file is a wrapper with exactly these layers, and not its inner model.

    That holds for a `MixedModel`'s `.keras` file, and for its `.weights.h5` file from release 0.1.0.
    """
    if not str(path).endswith((".keras", ".weights.h5")) or not Path(path).is_file():
        return False
    with ExitStack() as stack:
        source: Any = path
        if str(path).endswith(".keras"):
            source = stack.enter_context(stack.enter_context(zipfile.ZipFile(path)).open("model.weights.h5"))
        file = stack.enter_context(h5py.File(source, "r"))
        return set(file.get("layers", ())) == set(map(compat.get_weights_group_name, wrapper_layers))
