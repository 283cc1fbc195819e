import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image

import tf_gridmix as gm


def write_tree(root, directories, count=10, suffix="png", side=4):
    for directory in directories.split():
        (root / directory).mkdir(parents=True, exist_ok=True)
        generator = np.random.default_rng(zlib.crc32(directory.encode()))
        for index in range(count):
            image = Image.fromarray(generator.integers(0, 256, (side, side, 3), "uint8"))
            path = root / directory / f"{index}.{suffix}"
            (pillow_heif.from_pillow(image) if suffix == "heic" else image).save(path)
    return root


def get_skipped_counts(data):
    return {entry["reason"]: entry["count"] for entry in data.skipped}


@pytest.mark.parametrize(
    ("directories", "training_count", "test_count", "skipped_count"),
    [
        ("training_set/a training_set/b test_set/a test_set/b", 20, 20, 0),
        ("seg_train/seg_train/a seg_train/seg_train/b seg_test/seg_test/a seg_pred/seg_pred", 20, 10, 10),
        ("train/a train/b eval/a eval/b", 20, 20, 0),
        ("archive/set/Train/a archive/set/Train/b archive/set/val/a archive/set/Test/b", 30, 10, 0),
        ("train/a train/b test/a test/b train_augmented/a train_augmented/b copy/train/a", 20, 20, 30),
        ("train/a/images train/b/images val/images test/images", 16, 4, 20),
        ("train/a train/b val/a val/b test", 20, 20, 10),
        ("train/a train/b unlabeled", 16, 4, 10),
        ("a/train a/test b/train b/test", 20, 20, 0),
        ("photos/a photos/b .", 16, 4, 10),
        ("a/2023 a/2024 b/2025", 24, 6, 0),
    ],
)
def test_layouts(directories, training_count, test_count, skipped_count, tmp_path):
    data = gm.load_data(write_tree(tmp_path, directories))
    assert data.classes == ["a", "b"]
    assert (len(data.train) + len(data.validation), len(data.test)) == (training_count, test_count)
    assert sum(get_skipped_counts(data).values()) == skipped_count


@pytest.mark.parametrize("classes", ["bus car train", "beaker bus freight_train test_tube", "train tram"])
def test_classes_with_the_names_of_splits(classes, tmp_path):
    assert gm.load_data(write_tree(tmp_path, classes)).classes == classes.split()


@pytest.mark.parametrize(
    ("directories", "message"),
    [
        (
            "bus car train/steam train/diesel",
            "'train' may be the training split, or a class like 'bus', 'car'",
        ),
        ("colour/a colour/b grey/a grey/b", "may be 'colour', 'grey', or the directories in each of them"),
        ("train/images valid/images", "look like splits"),
    ],
)
def test_ambiguous_layouts_name_the_option(directories, message, tmp_path):
    with pytest.raises(ValueError, match=f"{message}.*--labels top-level"):
        gm.load_data(write_tree(tmp_path, directories))
    expected = sorted({directory.split("/")[0] for directory in directories.split()})
    assert gm.load_data(tmp_path, labels="top-level").classes == expected


@pytest.mark.parametrize(
    ("directories", "message"),
    [
        (".", "--labels FILE.csv"),
        ("train/a train/b test/a test/c", r"no training images: \['c'\]"),
        ("train/a train/b test_1/a test_2/a", "'test_1', 'test_2' may be parts of one test split"),
    ],
)
def test_invalid_layouts(directories, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        gm.load_data(write_tree(tmp_path, directories))


def test_class_of_heic_files_is_read(tmp_path):
    write_tree(write_tree(tmp_path, "a b"), "phone", count=3, suffix="heic", side=16)
    data = gm.load_data(tmp_path)
    assert data.classes == ["a", "b", "phone"] and len(data.train.store) == 23


def test_class_of_unsupported_files_raises(tmp_path):
    (write_tree(tmp_path, "a b") / "scan").mkdir()
    (tmp_path / "scan" / "1.dcm").touch()
    with pytest.raises(ValueError, match="The class 'scan' has only images in unsupported formats"):
        gm.load_data(tmp_path)


def test_damaged_files_among_hundreds_are_decoded_or_counted(tmp_path):
    write_tree(tmp_path, "a b", count=60, suffix="jpg", side=64)
    (tmp_path / "a" / "7.jpg").write_bytes((tmp_path / "a" / "7.jpg").read_bytes()[:-40])
    (tmp_path / "a" / "0.jpg").write_bytes(b"")
    (tmp_path / "b" / "Thumbs.db").touch()
    data = gm.load_data(tmp_path)
    assert len(data.train.store) == 119 and np.sum(data.train.labels == 0) == 42
    assert get_skipped_counts(data) == {"unreadable images": 1, "files that are not images": 1}
    assert "truncated JPEGs decoded: 1, such as 'a/7.jpg'" in data.sources["train"]
    (tmp_path / "c").mkdir()
    (tmp_path / "a" / "0.jpg").rename(tmp_path / "c" / "0.jpg")
    with pytest.raises(ValueError, match="No training image of class 'c' is readable"):
        gm.load_data(tmp_path)
