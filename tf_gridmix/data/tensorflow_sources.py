"""Reading `tf.data` and tensorflow-datasets. TensorFlow is imported only for the latter."""

import itertools
import urllib.error
import urllib.request
from collections.abc import Iterator
from typing import Any

import numpy as np

from .memmap_writer import MemmapWriter
from .pixels import is_channels_first
from .source import LabeledImages, Source, count_skipped, format_names
from .split_names import assign_splits

LABEL_PROBE_COUNT = 100  # A split whose first samples have no label is unlabeled.


def iterate_samples(dataset: Any) -> Iterator[tuple[np.ndarray, Any]]:
    """Return the channels-last samples of a dataset of pairs or dicts, batched or not."""
    if isinstance(spec := dataset.element_spec, dict):
        for keys in (("images", "labels"), ("image", "label")):
            if set(keys) <= set(spec):
                return iterate_samples(
                    dataset.map(lambda element, keys=keys: tuple(element[key] for key in keys))
                )
    if not isinstance(spec, tuple) or len(spec) != 2:
        raise ValueError(f"Expected a dataset of (image, label) pairs. Its elements are {spec}.")
    if dataset.cardinality() == -1:
        raise ValueError("The dataset is infinite. Remove its `.repeat()`.")
    if spec[0].shape.rank != 4:
        dataset = dataset.batch(256 if spec[0].shape.is_fully_defined() else 1)
    batches = dataset.prefetch(2).as_numpy_iterator()
    return (
        (np.moveaxis(image, 0, -1) if is_channels_first(image.shape) else image, label)
        for batch in batches
        for image, label in zip(*batch, strict=True)
    )


def read_tfds(name: str, label_key: str | None, writer: MemmapWriter) -> Source:
    """Read a tensorflow-datasets set. `label_key` selects among several label features."""
    unknown_error = ValueError(
        f"{name!r} is not a file, a directory, 'digits' or a tensorflow-datasets name."
    )
    base = name.replace(":", "/").split("/")[0]
    if not base.isidentifier() or name.lower().endswith((".npz", "/")):
        raise unknown_error
    import tensorflow_datasets as tfds

    if base in tfds.list_builders(with_community_datasets=False):
        builder = tfds.builder(name)
    else:  # `tfds.builder` would search the network for a name that it does not know.
        try:
            builder = tfds.core.read_only_builder.builder_from_files(name)
        except (tfds.core.DatasetNotFoundError, ValueError) as error:
            raise unknown_error from error
    if not builder.is_prepared():
        _download_dataset(builder)

    image_key, label_key, class_names = _select_features(name, builder.info, label_key)
    is_multi_label = isinstance(
        builder.info.features[label_key], tfds.features.Sequence | tfds.features.FeaturesDict
    )

    def encode_label(label: Any) -> np.ndarray:
        if isinstance(label, dict):
            return np.array([label[key] for key in class_names], "uint8")
        return np.isin(range(len(class_names)), label).astype("uint8") if is_multi_label else label

    def iterate_splits(splits: list[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        samples: Iterator[tuple[np.ndarray, Any]]
        if builder.info.file_format in tfds.core.FileFormat.with_random_access():
            elements = builder.as_data_source("+".join(splits))
            samples = ((element[image_key], element[label_key]) for element in elements)
        else:
            dataset = builder.as_dataset("+".join(splits), read_config=tfds.ReadConfig(try_autocache=False))
            dataset = dataset.map(lambda element: (element[image_key], element[label_key]))
            samples = dataset.prefetch(2).as_numpy_iterator() if is_multi_label else iterate_samples(dataset)
        return ((image, encode_label(label)) for image, label in samples)

    def has_labels(split: str) -> bool:
        samples = itertools.islice(iterate_splits([split]), LABEL_PROBE_COUNT)
        return any(label.any() if is_multi_label else label >= 0 for _, label in samples)

    def read_splits(splits: list[str]) -> LabeledImages:
        return LabeledImages(*writer.write_samples(iterate_splits(splits)), f"the split {'+'.join(splits)!r}")

    labeled_splits = list(filter(has_labels, builder.info.splits))
    train, test = assign_splits(labeled_splits)
    if not train:
        raise ValueError(f"{name!r} has no labeled 'train' split. It has {labeled_splits}.")
    unused = [split for split in builder.info.splits if split not in train + test]
    unused_count = sum(builder.info.splits[split].num_examples for split in unused)
    skipped = count_skipped("images of unlabeled or additional splits", unused, unused_count)
    return Source(name, read_splits(train), read_splits(test) if test else None, class_names, skipped)


def _select_features(name: str, info: Any, label_key: str | None) -> tuple[str, str, list[str]]:
    """Return the names of the image feature and of the label feature, and the class names."""
    import tensorflow_datasets as tfds

    images, labels = [], {}
    for key, feature in info.features.items():
        if isinstance(feature, tfds.features.Image):
            images.append(key)
        elif isinstance(feature, tfds.features.FeaturesDict):  # One Boolean for each class, as in celeb_a
            if all(
                isinstance(part, tfds.features.Tensor) and part.np_dtype == np.bool_
                for part in feature.values()
            ):
                labels[key] = sorted(feature.keys())
        elif isinstance(getattr(feature, "feature", feature), tfds.features.ClassLabel):
            labels[key] = feature.names
    image_default, label_default, *_ = info.supervised_keys or ("image", "label")
    images = [key for key in images if key == image_default] or images
    if len(images) != 1 or not labels:
        raise ValueError(
            f"{name!r} is not an image classification set. Its features are {list(info.features)}."
        )
    if label_key is None:
        preferred_keys = [key for key in (label_default, "label", "labels") if key in list(labels)]
        label_key = next(iter(preferred_keys or labels)) if preferred_keys or len(labels) == 1 else None
    if label_key is None or label_key not in labels:
        raise ValueError(
            f"Select a label feature of {name!r} with --labels: {format_names(sorted(labels), 20)}."
        )
    return images[0], label_key, labels[label_key]


def _download_dataset(builder: Any) -> None:
    """Prepare a data set. One quick request goes first, since TFDS retries a dead network for minutes."""
    try:
        for url in itertools.islice(builder.url_infos or (), 1):
            urllib.request.urlopen(urllib.request.Request(url, method="HEAD"), timeout=8).close()
    except urllib.error.HTTPError:
        pass  # The host answered.
    except OSError as error:
        raise ValueError(
            f"{builder.name!r} is not in {builder.data_dir} and cannot be downloaded ({error}). "
            "Prepare it on a machine with a network and point TFDS_DATA_DIR at a copy, "
            "or pass an .npz or an image directory."
        ) from error
    builder.download_and_prepare()
