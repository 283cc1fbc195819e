"""Reading and replacing the leaves of a batch, which may be an array, a tuple or a dict."""

from collections.abc import Iterator, Mapping
from numbers import Number
from typing import Any

import keras
import numpy as np

from .options import BatchOptions
from .targets.boxes import is_box_dict

type Path = tuple[Any, ...]
TUPLE_KEYS = ("images", "labels", "sample_weights")
IMAGE_KEYS = ("images", "image", "pixel_values")
LABEL_KEYS = ("labels", "label")
WEIGHT_KEYS = ("sample_weights", "sample_weight")


def iterate_leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield each leaf that is not None, with its path. A dict of boxes or a list of numbers is one leaf."""
    if isinstance(value, list) and value and all(isinstance(x, Number) for x in keras.tree.flatten(value)):
        yield path, value
    elif isinstance(value, Mapping) and not is_box_dict(value):
        for key, item in value.items():
            yield from iterate_leaves(item, (*path, key))
    elif isinstance(value, tuple | list):
        for index, item in enumerate(value):
            yield from iterate_leaves(item, (*path, index))
    elif value is not None:
        yield path, value


def replace_leaves(value: Any, replacements: Mapping[Path, Any], path: Path = ()) -> Any:
    """Return a copy of `value` with the leaves at these paths replaced. Other branches are not copied."""
    if path in replacements:
        return replacements[path]
    if not any(target[: len(path)] == path for target in replacements):
        return value
    if isinstance(value, Mapping):
        return {key: replace_leaves(item, replacements, (*path, key)) for key, item in value.items()}
    items = [replace_leaves(item, replacements, (*path, index)) for index, item in enumerate(value)]
    return getattr(value, "_make", type(value))(items)  # A named tuple has `_make`.


def get_rank(value: Any) -> int:
    """Return the rank of a numeric array, and -1 for any other value."""
    if not hasattr(value, "shape") or not hasattr(value, "dtype") or "string" in str(value.dtype):
        return -1
    if isinstance(value, np.ndarray) and value.dtype.kind in "OSUmM":
        return -1
    if getattr(value.shape, "rank", 0) is None:
        raise ValueError("An array of the batch has an unknown rank. Declare it with `tf.ensure_shape`.")
    return len(value.shape)


def format_path(path: Path) -> str:
    return str(path[0]) + "".join(f"[{key!r}]" for key in path[1:])


class BatchView:
    """A batch as a dict, with the keys of its inputs, labels and sample weights."""

    def __init__(self, batch: Any, options: BatchOptions) -> None:
        self._batch, self._options = batch, options
        if isinstance(batch, Mapping):
            self.fields = dict(batch)
            self.input_key = _find_key(batch, "image_key", options.image_key, IMAGE_KEYS)
            self.label_key = _find_key(batch, "label_key", options.label_key, LABEL_KEYS)
            self.weight_key = next((key for key in WEIGHT_KEYS if key in batch), WEIGHT_KEYS[0])
        else:
            values = batch if isinstance(batch, tuple | list) else (batch,)
            self.fields = (
                dict(zip(TUPLE_KEYS, values, strict=False)) if len(values) <= len(TUPLE_KEYS) else {}
            )
            self.input_key, self.label_key, self.weight_key = TUPLE_KEYS
        self.leaves = dict(iterate_leaves(self.fields))
        self.image_path = self._find_image_path()

    @property
    def images(self) -> Any:
        return self.leaves[self.image_path]

    def _find_image_path(self) -> Path:
        """Return the path of the images: among several inputs, the one with an image key or the first map."""
        options = self._options
        ranks = {path: get_rank(value) for path, value in self.leaves.items() if path[0] == self.input_key}
        paths = [
            p for p, rank in ranks.items() if rank >= 0 and not set(p[1:]) & set(options.passthrough_keys)
        ]
        keys = IMAGE_KEYS if options.image_key is None else (options.image_key,)
        named = [path for key in keys for path in paths if path[1:][-1:] == (key,)]
        maps = [path for path in paths if ranks[path] >= options.spatial_rank + 2]
        if paths and not (options.image_key is not None and not named and len(paths[0]) > 1):
            return (named or maps or paths)[0]
        received = {
            format_path(path): type(value).__name__ for path, value in iterate_leaves({"batch": self._batch})
        }
        raise ValueError(
            "Expected an array of images, a tuple (images, labels[, sample_weights]) or a dict with the "
            f"key {' or '.join(map(repr, keys))}; `image_key` selects another key. Received: "
            f"{str(received)[:300]}"
        )

    def rebuild_batch(self, replacements: Mapping[Path, Any]) -> Any:
        """Return the batch in its own structure, with `replacements`, which may add the sample weights."""
        fields = {self.weight_key: None, **self.fields} if (self.weight_key,) in replacements else self.fields
        fields = replace_leaves(fields, replacements)
        if isinstance(self._batch, Mapping):
            return {**self._batch, **fields}
        if not isinstance(self._batch, tuple | list):
            return fields[self.input_key]
        values = [fields[key] for key in TUPLE_KEYS[: len(fields)]]
        if len(values) > len(self._batch):
            return tuple(values)
        return getattr(self._batch, "_make", type(self._batch))(values)


def _find_key(batch: Mapping[Any, Any], option: str, key: str | None, defaults: tuple[str, ...]) -> str:
    if key is not None and key not in batch:
        raise ValueError(f"The batch has no key {key!r}, which `{option}` names. Its keys: {list(batch)}")
    return key or next((default for default in defaults if default in batch), defaults[0])
