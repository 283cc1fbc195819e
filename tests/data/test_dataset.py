import json
import socket

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
import tiny
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import tf_gridmix as gm
from tf_gridmix.data import dataset

TRAIN, TEST = tiny.make_arrays(), tiny.make_arrays(30, 1)


def write_class_directories(root, images, labels):
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        (root / f"class{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / f"class{label}" / f"{index}.png")
    return root


@pytest.fixture
def tfds_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "tfds"))  # TFDS_DATA_DIR, once read.
    return tmp_path / "tfds"


def test_every_source_gives_the_same_splits(tmp_path, tfds_directory):
    datasets = [tf.data.Dataset.from_tensor_slices({"image": x, "label": y}) for x, y in (TRAIN, TEST)]
    features = {
        "image": tfds.features.Image(shape=(8, 8, 3)),
        "label": tfds.features.ClassLabel(names=list("abc")),
    }
    splits = dict(zip(("train", "test"), datasets, strict=True))
    tfds.dataset_builders.store_as_tfds_dataset(
        "colours", "1.0.0", tfds.features.FeaturesDict(features), splits, data_dir=tfds_directory
    )
    for name, split in (("train", TRAIN), ("Test", TEST)):
        write_class_directories(tmp_path / "tree" / name, *split)
    expected = gm.load_data((TRAIN, TEST))
    one_hot = tuple((x[::-1], np.eye(3)[y[::-1]]) for x, y in (TRAIN, TEST))
    batched = tuple(tf.data.Dataset.from_tensor_slices(split).shuffle(99).batch(7) for split in (TRAIN, TEST))
    for source in (tiny.write_npz(tmp_path / "data.npz"), tmp_path / "tree", one_hot, batched, "colours"):
        data = gm.load_data(source)
        assert data.fingerprint == expected.fingerprint
        np.testing.assert_array_equal(data.validation.images(), expected.validation.images())
        assert source is one_hot or isinstance(data.train.store, np.memmap)
    assert data.classes == list("abc")


def test_splits_are_disjoint_stratified_and_shuffled():
    images, labels = tiny.make_arrays(300)
    order = np.argsort(labels, kind="stable")
    data = gm.load_data((images[order], labels[order]))
    splits = data.train, data.validation, data.test
    assert sorted(np.concatenate([split.rows for split in splits])) == list(range(300))
    assert [np.bincount(split.labels).tolist() for split in splits] == [[72] * 3, [8] * 3, [20] * 3]
    assert len(set(data.train.labels[:20])) == 3
    assert (data.train.images().mean((1, 2)).argmax(1) == data.train.labels).all()


def test_directory_with_mixed_formats_and_other_files(tmp_path):
    root = write_class_directories(tmp_path, *tiny.make_arrays(30))
    Image.new("L", (20, 9), 7).save(root / "class0" / "grey.JPG")
    Image.new("RGBA", (5, 30), (1, 2, 3, 0)).save(root / "class1" / "alpha.PNG")
    (root / ".ipynb_checkpoints").mkdir()
    for file_name in ("notes.txt", "class0/.DS_Store", "class0/._1.png", "class1/Thumbs.db"):
        (root / file_name).write_text("x")
    data = gm.load_data(root)
    assert (data.train.store.shape, data.classes) == ((32, 8, 8, 3), ["class0", "class1", "class2"])
    assert {(7, 7, 7), (1, 2, 3)} <= {tuple(image[0, 0]) for image in data.train.store}
    assert gm.load_data(root, image_size=5).image_shape == (5, 5, 3)
    (root / "class2" / "corrupt.png").write_text("x")
    with pytest.raises(ValueError, match=r"corrupt\.png"):
        gm.load_data(root)


def test_failed_download_names_tfds_data_dir(tfds_directory):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # Ours, and not listening.

        class Unreachable(tfds.core.GeneratorBasedBuilder):
            VERSION = tfds.core.Version("1.0.0")
            url_infos = (f"http://127.0.0.1:{closed.getsockname()[1]}/data.zip",)
            _split_generators = _generate_examples = None

            def _info(self):
                return tfds.core.DatasetInfo(builder=self)

        with pytest.raises(ValueError, match="TFDS_DATA_DIR"):
            gm.load_data(Unreachable.name)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("missing.npz", "not a file"),
        ("photos/", "not a file"),
        ("no_such_set", "not a file"),
        ({"x_train": TRAIN[0]}, "Missing: y_train"),
        ((TRAIN[0], TRAIN[1][:5]), "N labels"),
        ((TRAIN[0], TRAIN[1] * 0), "two classes"),
        ((TRAIN[0], TRAIN[1] - 1), "Found -1"),
        ((TRAIN[0] * np.nan, TRAIN[1]), "NaN"),
        ((TRAIN, (TEST[0], TEST[1] + 1)), r"no training images: \[3\]"),
        (tf.data.Dataset.from_tensor_slices(TRAIN).repeat(), "is infinite"),
    ],
)
def test_errors_name_the_cause(source, message, tfds_directory):
    with pytest.raises(ValueError, match=message):
        gm.load_data(source)


def test_description_is_logged_and_states_sources(tmp_path, capsys):
    description = gm.load_data(tiny.write_npz(tmp_path / "colours.npz")).describe()
    assert capsys.readouterr().err.splitlines() == [
        "colours: 8x8x3 images in 3 classes: '0', '1', '2'",
        "  train: 81 images, from x_train and y_train",
        "  validation: 9 images, a stratified tenth of x_train and y_train",
        "  test: 30 images, from x_test and y_test",
    ]
    assert json.loads(json.dumps(description)) == description
    gm.load_data((TRAIN, TEST), verbose=False)
    assert not capsys.readouterr().err


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_test_images_that_occur_in_training_are_left_out(dtype):
    images, labels = (np.concatenate([test, train[:4]]) for train, test in zip(TRAIN, TEST, strict=True))
    data = gm.load_data((TRAIN, (images.astype(dtype), labels)))
    assert sorted(data.test.rows) == list(range(30))
    assert [(entry["reason"], entry["count"]) for entry in data.skipped] == [
        ("test images that also occur in training", 4)
    ]
    with pytest.raises(ValueError, match="All 40 test images also occur in the training split"):
        gm.load_data((TRAIN, (TRAIN[0][:40].astype(dtype), TRAIN[1][:40])))


@given(st.integers(0, 2**16), st.booleans(), st.sampled_from([None, 20]))
def test_no_image_is_in_training_and_held_out(seed, is_multi_label, train_size):
    generator = np.random.default_rng(seed)
    images = tiny.make_arrays(400)[0][generator.integers(0, 400, 200)]
    labels = generator.integers(0, 2, (200, 3)) if is_multi_label else generator.integers(0, 3, 200)
    data = gm.load_data((images, labels), train_size=train_size, verbose=False)
    training_images = {image.tobytes() for image in data.train.images()}
    for split in (data.train, data.validation, data.test):
        np.testing.assert_array_equal(split.labels, labels[split.rows])
        assert split is data.train or training_images.isdisjoint(image.tobytes() for image in split.images())
    skipped_count = sum(entry["count"] for entry in data.skipped)
    assert len(data.train) + len(data.validation) + len(data.test) + skipped_count == 200


def test_multi_label_splits_hold_rare_classes_in_any_order():
    images, ids = tiny.make_arrays(300)
    labels = np.column_stack([np.eye(3)[ids], np.arange(300) < 10])
    data = gm.load_data((images, labels))
    assert data.is_multi_label and data.describe()["multi_label"] and len(data.classes) == 4
    assert [split.labels[:, 3].sum() for split in (data.train, data.validation, data.test)] == [7, 1, 2]
    assert gm.load_data((images[::-1], labels[::-1].astype(bool))).fingerprint == data.fingerprint
    assert gm.load_data(((images, labels), (TEST[0], np.eye(4)[TEST[1]]))).test.labels.shape == (30, 4)


def test_train_size_selects_a_stratified_nested_subset(monkeypatch):
    monkeypatch.setattr(dataset, "MAX_VALIDATION_SIZE", 100)
    source = (tiny.make_arrays(400)[0], np.repeat([0, 1, 2], [200, 100, 100])), TEST
    full, small, large = (gm.load_data(source, train_size=size) for size in (None, 40, 340))
    assert np.bincount(small.train.labels).tolist() == [20, 10, 10]
    assert np.bincount(small.validation.labels).tolist() == [50, 25, 25]
    assert (len(large.train), len(large.validation)) == (340, 60)
    assert set(small.train.rows) < set(large.train.rows) < set(full.train.rows)
    assert set(small.train.rows).isdisjoint(small.validation.rows)
    np.testing.assert_array_equal(small.test.rows, full.test.rows)
    assert len({full.fingerprint, small.fingerprint, large.fingerprint}) == 3
    assert gm.load_data(full, train_size=40).fingerprint == small.fingerprint
    assert gm.load_data(small, train_size=40) is small


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train_size": 2}, "must be from 3, one image of each class, to 81"),
        ({"train_size": 82}, "to 81"),
        ({"image_size": 4}, "already loaded, with image_size=None"),
        ({"labels": "labels.csv"}, "already loaded, with labels=None"),
    ],
)
def test_invalid_options_for_loaded_data(options, message):
    with pytest.raises(ValueError, match=message):
        gm.load_data(gm.load_data((TRAIN, TEST)), **options)
