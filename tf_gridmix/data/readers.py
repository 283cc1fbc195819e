"""Selecting the reader for the `data` argument of `load_data`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .arrays import read_named_arrays, read_npz, read_split
from .directories import TOP_LEVEL, read_directory
from .label_tables.reader import read_label_table
from .memmap_writer import MemmapWriter
from .source import Source
from .tensorflow_sources import read_tfds


def read_source(data: Any, labels: str | None, image_size: int | None, verbose: bool) -> Source:
    """Read `data`, as `load_data` describes it."""
    writer = MemmapWriter(None if image_size is None else (image_size, image_size), verbose)
    path = Path(data).expanduser() if isinstance(data, str | Path) and data != "digits" else None
    if path and path.is_dir():
        if labels is None or labels == TOP_LEVEL:
            return read_directory(path, labels == TOP_LEVEL, writer)
        return read_label_table(path, labels, writer)
    if path and not path.is_file():
        return read_tfds(str(data), labels, writer)
    if labels is not None:
        raise ValueError(
            "`labels` requires `data` to be a directory of images or a tensorflow-datasets name. "
            f"Received: labels={labels!r}"
        )
    if path:
        return read_npz(path, writer)
    if isinstance(data, str):
        from sklearn.datasets import load_digits

        digits = load_digits()
        return Source(
            "digits", read_split((digits.images, digits.target), "scikit-learn's digits", writer), None
        )
    if isinstance(data, Mapping):
        return read_named_arrays("arrays", list(data), data.__getitem__, writer)
    if isinstance(data, tuple | list) and len(data) == 2 and not hasattr(data[0], "shape"):
        return Source(
            "arrays", read_split(data[0], "data[0]", writer), read_split(data[1], "data[1]", writer)
        )
    return Source("arrays", read_split(data, "data", writer), None)
