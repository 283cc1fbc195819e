import numpy as np
import pytest
import tiny

import tf_gridmix as gm

TRAIN, VALIDATION, TEST = tiny.make_arrays(), tiny.make_arrays(12, 2), tiny.make_arrays(30, 1)
EXPECTED = gm.load_data((TRAIN, TEST), verbose=False)


def load_npz(directory, keys, *arrays):
    np.savez_compressed(directory / "data.npz", **dict(zip(keys.split(), arrays, strict=True)))
    return gm.load_data(directory / "data.npz")


@pytest.mark.parametrize(
    "keys",
    [
        "x_train y_train X_test Y_test",
        "train_images train_labels test_images test_labels",
        "trainX trainY testX testY",
        "xtrain ytrain xval yval",
        "Xtrain ytrain Xtest ytest",
        "train_set_x train_set_y test_set_x test_set_y",
        "training_data training_targets eval_data eval_targets",
        "images labels test_images test_labels",
    ],
)
def test_key_spellings(keys, tmp_path):
    data = load_npz(tmp_path, keys, *TRAIN, *TEST)
    assert (data.fingerprint, data.skipped) == (EXPECTED.fingerprint, [])


@pytest.mark.parametrize("keys", ["X y", "arr_0 arr_1", "labels images"])
def test_keys_without_splits(keys, tmp_path):
    arrays = TRAIN[::-1] if keys.startswith("labels") else TRAIN
    assert load_npz(tmp_path, keys, *arrays).fingerprint == gm.load_data(TRAIN).fingerprint


def test_validation_arrays_join_training_and_other_arrays_are_counted(tmp_path):
    keys = "x_train y_train x_val y_val x_test y_test class_names notes"
    data = load_npz(tmp_path, keys, *TRAIN, *VALIDATION, *TEST, list("rgb"), np.array([{}], object))
    joined = tuple(map(np.concatenate, zip(TRAIN, VALIDATION, strict=True)))
    assert data.fingerprint == gm.load_data((joined, TEST)).fingerprint
    assert data.classes == list("rgb") and [entry["examples"] for entry in data.skipped] == [["notes"]]
    assert data.sources["train"] == "from x_train and y_train + x_val and y_val"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("x_train y_train test_pictures y_test", "Missing: x_test. Found: .*'test_pictures'"),
        ("arr_0 arr_1 arr_2 arr_3", "Missing: x_train"),
        ("train_x y_train train_images y_test", "Any of 'train_x', 'train_images' may be x_train"),
    ],
)
def test_unpaired_keys_are_named(keys, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        load_npz(tmp_path, keys, *TRAIN, *TEST)


def test_channels_first_arrays_are_transposed():
    data = gm.load_data(tuple((images.transpose(0, 3, 1, 2), labels) for images, labels in (TRAIN, TEST)))
    assert data.fingerprint == EXPECTED.fingerprint and "channels-first" in data.sources["train"]
    np.testing.assert_array_equal(data.train.images(), EXPECTED.train.images())


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((1, 6, 9), (6, 9, 1)),
        ((13, 16, 16), (16, 16, 13)),
        ((16, 16, 13),) * 2,
        ((3, 3, 20),) * 2,
        ((3, 9, 3),) * 2,
    ],
)
def test_channel_axis(shape, expected):
    assert gm.load_data((np.random.default_rng(0).random((90, *shape)), TRAIN[1])).image_shape == expected


@pytest.mark.parametrize(
    ("train", "test"),
    [
        (TRAIN[0] / 255, TEST[0]),
        (TRAIN[0], TEST[0].astype("uint16") * 257),
        (TRAIN[0] / 127.5 - 1, TEST[0] / 255),
        (TRAIN[0] / 255, (TEST[0] - 83.0) / 55),
    ],
)
def test_different_pixel_ranges_raise(train, test):
    with pytest.raises(ValueError, match=r"Pixel values range from .* in data\[0\], but from"):
        gm.load_data(((train, TRAIN[1]), (test, TEST[1])))


def test_darker_test_images_and_an_outlier_are_accepted():
    train = TRAIN[0].astype("float32")
    train[0, 0, 0, 0] = 5000
    assert len(gm.load_data(((train, TRAIN[1]), (TEST[0] // 2, TEST[1]))).test) == 30


def test_soft_labels_raise():
    with pytest.raises(ValueError, match="a row of 0 and 1"):
        gm.load_data((TRAIN[0], 0.9 * np.eye(3)[TRAIN[1]]))
