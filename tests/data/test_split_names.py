import pytest

from tf_gridmix.data.split_names import assign_splits, get_split_role

NAMES = {
    "train": ["TRAIN", "trainset", "training_set", "Training Data", "seg_train", "train2017", "trainval"],
    "validation": ["val", "Valid", "val2017", "validationSet", "dev", "instances_val2014"],
    "test": ["test1", "seg_test", "testset", "TestImages", "eval", "holdout"],
    None: ["contest", "latest", "valley", "strain", "trains", "terrain", "train_test", "images", ""],
}


@pytest.mark.parametrize("role", NAMES)
def test_split_roles(role):
    assert [get_split_role(name) for name in NAMES[role]] == [role] * len(NAMES[role])


@pytest.mark.parametrize(
    ("available", "train", "test"),
    [
        ("train val", "train", "val"),
        ("test train val", "train val", "test"),
        ("dev eval train", "train dev", "eval"),
        ("eval extra test train train_augmented", "train", "test"),
        ("cat dog", "", ""),
    ],
)
def test_assign_splits(available, train, test):
    assert assign_splits(available.split()) == (train.split(), test.split())
