"""Reading arrays, `tf.data` splits, mappings of arrays and `.npz` files."""

import itertools
import re
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .memmap_writer import MemmapWriter
from .pixels import is_channels_first, validate_same_format
from .source import LabeledImages, Source, count_skipped, format_names
from .split_names import assign_splits, get_split_role, split_words
from .tensorflow_sources import iterate_samples

_KEY_WORDS = {
    "images": r"x|images?|imgs?|data|inputs?|features",
    "labels": r"y|labels?|lbls?|targets?|class|classes",
}
_CLASS_NAMES_KEY = re.compile(r"(class|label|target) ?names?|(list )?classes")


def read_split(split: Any, origin: str, writer: MemmapWriter) -> LabeledImages:
    """Read `(images, labels)` or a `tf.data.Dataset`. Arrays are copied only to resize them."""
    if hasattr(split, "element_spec"):
        return LabeledImages(*writer.write_samples(iterate_samples(split)), origin)
    if not isinstance(split, tuple | list) or len(split) != 2:
        raise ValueError(
            "Expected a name or path, (images, labels), a `tf.data.Dataset`, or a (train, test) pair of "
            f"those. Received a {type(split).__name__}."
        )
    images, labels = np.asanyarray(split[0]), np.asarray(split[1])
    if images.ndim not in (3, 4) or images.dtype.kind not in "buif" or labels.shape[:1] != images.shape[:1]:
        raise ValueError(
            "Expected numeric images of shape (N, H, W) or (N, H, W, C), and N labels. Received "
            f"{images.dtype} images of shape {images.shape} and labels of shape {labels.shape} in {origin}."
        )
    if not len(images):
        raise ValueError(f"There are no images in {origin}.")
    if is_channels_first(images.shape[1:]):
        images, origin = np.moveaxis(images, 1, -1), f"{origin} (transposed from channels-first)"
    if writer.size not in (None, images.shape[1:3]):
        return LabeledImages(*writer.write_samples(zip(images, labels, strict=True), len(labels)), origin)
    return LabeledImages(images[..., None] if images.ndim == 3 else images, labels, origin)


def read_npz(path: Path, writer: MemmapWriter) -> Source:
    """Read the arrays that are used through memory maps. Nothing is unpickled."""
    try:
        with (
            zipfile.ZipFile(path) as archive,
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory,
        ):

            def load_array(key: str) -> np.ndarray:
                try:
                    return np.load(archive.extract(f"{key}.npy", directory), mmap_mode="r")
                except ValueError as error:
                    raise ValueError(f"{key!r} in {path} is not a plain array: {error}") from error

            keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
            return read_named_arrays(path.stem, keys, load_array, writer)
    except zipfile.BadZipFile as error:
        raise ValueError(
            f"Cannot read {path} as an .npz: {error}. For a label table, pass the directory of images as "
            "the data, and the table with --labels."
        ) from error


def read_named_arrays(
    name: str, keys: list[str], load_array: Callable[[str], Any], writer: MemmapWriter
) -> Source:
    """Read the splits that `keys` name, as `x_train`, `testY` or `val_images` do."""
    pairs = _find_key_pairs(keys)
    train, test = (
        [
            read_split([load_array(key) for key in pairs[role]], " and ".join(pairs[role]), writer)
            for role in roles
        ]
        for roles in assign_splits(pairs)
    )
    name_keys = [key for key in keys if _get_key_kind(key) == "class_names"][:1]
    class_names = np.ravel(load_array(name_keys[0])).astype(str).tolist() if name_keys else None
    used = {*itertools.chain(*pairs.values()), *name_keys}
    skipped = count_skipped(
        "arrays that are neither images nor labels", [key for key in keys if key not in used]
    )
    return Source(name, _concatenate_splits(train, writer), test[0] if test else None, class_names, skipped)


def _get_key_kind(key: str) -> str | None:
    """Return "images", "labels", "class_names" or None, from the words of `key` apart from its split."""
    words = " ".join(split_words(key))
    if _CLASS_NAMES_KEY.fullmatch(words):
        return "class_names"
    words = re.sub(r"(train|test)(ing)?|val(id(ation)?)?|eval|dev|set| ", "", words)
    return next((kind for kind, pattern in _KEY_WORDS.items() if re.fullmatch(pattern, words)), None)


def _find_key_pairs(keys: list[str]) -> dict[str, tuple[str, str]]:
    """Return the keys of the images and of the labels for each split role."""
    if keys == ["arr_0", "arr_1"]:  # From `np.savez(file, images, labels)`
        return {"train": (keys[0], keys[1])}
    kinds = {key: (get_split_role(key), _get_key_kind(key)) for key in keys}
    roles = dict.fromkeys(role for role, _ in kinds.values() if role)
    pairs = {}
    for role in dict.fromkeys(["train", *roles]):
        key_role = role if role in roles else None
        images, labels = (
            _select_key([key for key in keys if kinds[key] == (key_role, kind)], f"{axis}_{role}", keys)
            for axis, kind in (("x", "images"), ("y", "labels"))
        )
        pairs[role] = images, labels
    return pairs


def _select_key(candidates: list[str], standard_key: str, keys: list[str]) -> str:
    if standard_key in candidates:
        return standard_key
    if not candidates:
        raise ValueError(
            "Expected the arrays x_train and y_train, and perhaps x_test and y_test. "
            f"Missing: {standard_key}. Found: {format_names(keys, 10)}"
        )
    if len(candidates) > 1:
        raise ValueError(f"Any of {format_names(candidates)} may be {standard_key}. Give one that name.")
    return candidates[0]


def _concatenate_splits(splits: list[LabeledImages], writer: MemmapWriter) -> LabeledImages:
    if len(splits) == 1:
        return splits[0]
    validate_same_format(*splits)
    dtype = np.result_type(*(split.images for split in splits))
    samples = (
        (image.astype(dtype, copy=False), label)
        for split in splits
        for image, label in zip(split.images, split.labels, strict=True)
    )
    height, width = splits[0].images.shape[1:3]
    images, labels = MemmapWriter((height, width), writer.verbose).write_samples(samples)
    return LabeledImages(images, labels, " + ".join(split.origin for split in splits))
