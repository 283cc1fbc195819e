"""A classification set, divided into training, validation and test splits."""

import dataclasses
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..utils.progress import log_message
from ..utils.validation import validate_integer
from .class_ids import encode_labels
from .pixels import validate_same_format
from .readers import read_source
from .source import Skipped, Source, count_skipped, format_names
from .splits import (
    Split,
    concatenate_splits,
    count_strata,
    hash_images,
    select_stratified,
    sort_by_hash,
    split_by_share,
)

VALIDATION_SHARE = 0.1
TEST_SHARE = 0.2  # Only for data that comes without a test split.
MAX_VALIDATION_SIZE = 10_000  # Only with `train_size`.
SPLIT_NAMES = ("train", "validation", "test")


@dataclasses.dataclass(frozen=True)
class Data:
    """What `load_data` returns. `compare`, `tune` and `HyperModel` take it as `data`."""

    name: str
    train: Split
    validation: Split
    test: Split
    classes: list[str]
    fingerprint: str
    sources: dict[str, str]  # Where each split comes from
    skipped: list[Skipped]
    options: dict[str, Any]  # The `image_size`, `labels` and `train_size` that it was loaded with

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self.train.store.shape[1:]

    @property
    def is_multi_label(self) -> bool:
        """Whether each split's `labels` are `(N, K)` rows of 0 and 1, and not `(N,)` ids."""
        return self.train.labels.ndim == 2

    def with_training_store(self, store: Any) -> Self:
        """Return this set without its test split, and with `store` as its training images."""
        train, validation = (
            dataclasses.replace(split, store=store) for split in (self.train, self.validation)
        )
        return dataclasses.replace(self, train=train, validation=validation, test=train.select_rows(slice(0)))

    def compute_channel_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each channel's mean and variance over a sample of the training images."""
        sample = self.train.images(slice(max(8, 2**22 // self.train.store[0].size)))
        return sample.mean((0, 1, 2), dtype="float64"), sample.var((0, 1, 2), dtype="float64")

    def describe(self) -> dict[str, Any]:
        """Return the classes, each split's size and source, and what was skipped, as JSON types."""
        return {
            "name": self.name,
            "image_shape": list(self.image_shape),
            **{name: len(getattr(self, name)) for name in SPLIT_NAMES},
            "classes": self.classes,
            "multi_label": self.is_multi_label,
            "sources": self.sources,
            "skipped": self.skipped,
        }


def format_description(description: Mapping[str, Any]) -> list[str]:
    """Return the lines that state a result of `Data.describe`. Release 0.1.0 stored no sources."""
    classes, sources = description["classes"], description.get("sources", {})
    kind = "classes, any number for each image" if description.get("multi_label") else "classes"
    shape = "x".join(map(str, description["image_shape"]))
    lines = [f"{description['name']}: {shape} images in {len(classes):,} {kind}: {format_names(classes, 20)}"]
    for name in SPLIT_NAMES:
        lines.append(f"{name}: {description[name]:,} images" + (f", {sources[name]}" if sources else ""))
    for entry in description.get("skipped", ()):
        examples = f", such as {format_names(entry['examples'])}" if entry["examples"] else ""
        lines.append(f"skipped {entry['reason']}: {entry['count']:,}{examples}")
    return lines


def load_data(
    data: Any = "digits",
    *,
    image_size: int | None = None,
    labels: str | Path | None = None,
    train_size: int | None = None,
    verbose: bool = True,
) -> Data:
    """Read a classification set, and hold out a tenth of its training images for validation.

    The selection is stratified, and ordered by a hash of each image. So the same images give the same
    splits whatever their order or file format. Without a test split, a fifth is held out first.
    Test and validation images that also occur in training are left out and counted.

    Args:
        data: `"digits"`, a tensorflow-datasets name, a directory of images, an `.npz`, a pair of
            `(N, H, W[, C])` images and their labels, a `tf.data.Dataset`, or a `(train, test)` pair
            of those last two. Labels are ids, names, or `(N, K)` rows of 0 and 1.
        image_size: Resize to this square. By default arrays keep their size, and other images get
            their median size, scaled down to at most 128 pixels a side.
        labels: For a directory, a CSV file with a file name and one or more labels in each row, or
            `"top-level"` to make each top-level directory a class. For tensorflow-datasets, a feature.
        train_size: Train on this many of the training images, and validate on up to 10,000 of the others.
        verbose: Whether to print progress, the classes, each split's source and size, and what was skipped.

    Returns:
        The splits `train`, `validation` and `test`, each with `images()` and `labels`, and the `classes`.

    Example:
        >>> data = gm.load_data("digits", train_size=100, verbose=False)
        >>> data.image_shape, len(data.train)
        ((8, 8, 1), 100)
    """
    image_size = None if image_size is None else validate_integer("image_size", image_size)
    train_size = None if train_size is None else validate_integer("train_size", train_size)
    labels = None if labels is None else str(labels)
    options = {"image_size": image_size, "labels": labels}
    loaded = data
    if not isinstance(data, Data):
        loaded = _split_source(read_source(data, labels, image_size, verbose), options)
    if train_size and "train_size" not in loaded.options:
        loaded = _limit_training_split(loaded, train_size)
    if loaded.image_shape[:2] == (image_size, image_size):
        del options["image_size"]
    for name, value in {**options, "train_size": train_size}.items():
        if value not in (None, loaded.options.get(name)):
            raise ValueError(
                f"`data` is already loaded, with {name}={loaded.options.get(name)!r}. "
                f"Pass {name}={value!r} to `load_data` with the original source."
            )
    if loaded is not data:
        log_message("\n  ".join(format_description(loaded.describe())), verbose)
    return loaded


def _split_source(source: Source, options: dict[str, Any]) -> Data:
    parts = [source.train] if source.test is None else [source.train, source.test]
    labels, classes = encode_labels([part.labels for part in parts], source.class_names)
    splits = [sort_by_hash(part.images, ids) for part, ids in zip(parts, labels, strict=True)]
    origin = source.train.origin
    if source.test is None:
        pool, test = split_by_share(splits[0], TEST_SHARE)
        test_source, origin = f"a stratified fifth of {origin}", f"the rest of {origin}"
    else:
        validate_same_format(*parts)
        (pool, test), test_source = splits, f"from {source.test.origin}"
    train, validation = split_by_share(pool, VALIDATION_SHARE)
    if not len(validation) or not len(test):
        raise ValueError(f"{len(splits[0])} training images in {len(classes)} classes are too few to split.")
    test, skipped_test = _remove_duplicates("test", test, pool)
    validation, skipped_validation = _remove_duplicates("validation", validation, train)

    digest = hashlib.sha256(repr(source.train.images.shape[1:]).encode())
    # Without duplicates, the source alone determines the splits.
    for split in splits + ([validation, test] if skipped_test or skipped_validation else []):
        digest.update(split.hashes.astype("<u8").tobytes() + split.labels.astype("<i4").tobytes())
    sources = {
        "train": f"from {origin}",
        "validation": f"a stratified tenth of {origin}",
        "test": test_source,
    }
    skipped = [*source.skipped, *skipped_test, *skipped_validation]
    return Data(
        source.name, train, validation, test, classes, digest.hexdigest()[:16], sources, skipped, {**options}
    )


def _remove_duplicates(name: str, held_out: Split, train: Split) -> tuple[Split, list[Skipped]]:
    """Return the split `held_out` without the images that also occur in `train`, and their count."""
    hashes = held_out.hashes
    if held_out.store.dtype != train.store.dtype:
        hashes = hash_images(held_out.store, train.store.dtype)[held_out.rows]
    is_duplicate = np.isin(hashes, train.hashes)
    if is_duplicate.all():
        raise ValueError(
            f"All {len(held_out):,} {name} images also occur in the training split, so no score on them "
            "would be valid. Remove the copies."
        )
    skipped = count_skipped(f"{name} images that also occur in training", [], int(is_duplicate.sum()))
    return held_out.select_rows(~is_duplicate), skipped


def _limit_training_split(data: Data, train_size: int) -> Data:
    if not (minimum := count_strata(data.train)) <= train_size <= len(data.train):
        raise ValueError(
            f"`train_size` must be from {minimum}, one image of each class, to {len(data.train)}, the size "
            f"of the training split. Received: train_size={train_size}"
        )
    train, unused = select_stratified(data.train, train_size)
    candidates, duplicates = _remove_duplicates(
        "validation", concatenate_splits(data.validation, unused), train
    )
    validation = select_stratified(candidates, MAX_VALIDATION_SIZE)[0]
    return dataclasses.replace(
        data,
        train=train,
        validation=validation,
        fingerprint=hashlib.sha256(f"{data.fingerprint} {train_size}".encode()).hexdigest()[:16],
        sources=data.sources | dict.fromkeys(SPLIT_NAMES[:2], f"a stratified sample {data.sources['train']}"),
        skipped=data.skipped + duplicates,
        options=data.options | {"train_size": train_size},
    )
