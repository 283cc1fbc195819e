import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
import tiny

import tf_gridmix as gm

TRAIN, TEST = tiny.make_arrays(), tiny.make_arrays(30, 1)
SPLITS = {
    "train": (TRAIN[0][:80], TRAIN[1][:80]),
    "validation": (TRAIN[0][80:], TRAIN[1][80:]),
    "test": TEST,
    "extra": tiny.make_arrays(6, 2),
}
COLOUR = tfds.features.ClassLabel(names=list("rgb"))


@pytest.fixture
def store_dataset(tmp_path, monkeypatch):
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path))

    def store_examples(features, create_labels, file_format="tfrecord"):
        splits = {
            name: [
                (i, {"photo": images[i], **create_labels(label)}) for i, label in enumerate(labels.tolist())
            ]
            for name, (images, labels) in SPLITS.items()
        }
        features = tfds.features.FeaturesDict({"photo": tfds.features.Image(shape=(8, 8, 3)), **features})
        tfds.dataset_builders.store_as_tfds_dataset(
            "colours", "1.0.0", features, splits, data_dir=tmp_path, file_format=file_format
        )

    return store_examples


def compute_fingerprint(convert_labels):
    splits = [(images, convert_labels(labels)) for images, labels in (TRAIN, TEST)]
    return gm.load_data(splits).fingerprint


def test_array_record_with_several_label_features(store_dataset):
    features = {"colour": COLOUR, "is_red": tfds.features.ClassLabel(num_classes=2)}
    store_dataset(features, lambda label: {"colour": label, "is_red": int(label == 0)}, "array_record")
    with pytest.raises(ValueError, match="--labels: 'colour', 'is_red'"):
        gm.load_data("colours")
    data = gm.load_data("colours", labels="colour")
    assert (data.classes, data.fingerprint) == (list("rgb"), compute_fingerprint(lambda labels: labels))
    assert [(entry["count"], entry["examples"]) for entry in data.skipped] == [(6, ["extra"])]
    assert gm.load_data("colours", labels="is_red").fingerprint == compute_fingerprint(lambda ids: ids == 0)


@pytest.mark.parametrize("file_format", ["tfrecord", "array_record"])
def test_label_sequences_are_multi_label(store_dataset, file_format):
    store_dataset(
        {"tags": tfds.features.Sequence(COLOUR)}, lambda label: {"tags": [*range(label)]}, file_format
    )
    data = gm.load_data("colours")
    assert data.is_multi_label and data.classes == list("rgb")
    assert data.fingerprint == compute_fingerprint(lambda labels: np.arange(3) < labels[:, None])


def test_boolean_attributes_are_multi_label(store_dataset):
    features = {"attributes": {"b": np.bool_, "a": np.bool_}}
    store_dataset(features, lambda label: {"attributes": {"a": label > 0, "b": label > 1}})
    data = gm.load_data("colours")
    assert data.classes == ["a", "b"]
    assert data.fingerprint == compute_fingerprint(lambda labels: np.arange(2) < labels[:, None])


def test_channels_first_dataset_is_transposed():
    images, labels = TRAIN
    dataset = tf.data.Dataset.from_tensor_slices((images.transpose(0, 3, 1, 2), labels))
    assert gm.load_data(dataset).fingerprint == gm.load_data((images, labels)).fingerprint
