import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from detection_sets import build_coco, write_images, write_json, write_text, write_voc, write_yolo
from scipy import special

import tf_gridmix as gm
from tf_gridmix.cli.main import main
from tf_gridmix.data.annotations.boxes import ReaderOptions
from tf_gridmix.detection import detector
from tf_gridmix.detection.batches import BoxMixer, DetectionBatches
from tf_gridmix.detection.dataset import load_detection_data


def generate_split_boxes(split, count):
    """Return a square and a bar in each image, and the images' names."""
    names, boxes, random = [f"{split[1]}{i:02}" for i in range(count)], [], np.random.default_rng(count)
    for name in names:
        x, y, u, v = random.integers(2, 14, 4).tolist()
        boxes += [(name, 0, (x, y, x + 24, y + 24)), (name, 1, (44 + u, v, 58 + u, v + 34))]
    return boxes, names


def load_data(root, **options):
    return load_detection_data(root, 160, ReaderOptions(**options), verbose=False)


def write_set(root, kind):
    for split, count in (("train", 48), ("test", 12)):
        boxes, names = generate_split_boxes(split, count)
        write_images(root / "images" / (split if kind == "yolo" else ""), boxes, names)
        if kind == "coco":
            write_json(root / f"instances_{split}2027.json", build_coco(boxes, names))
        elif kind == "yolo":
            write_yolo(root / "labels" / split, boxes, names)
            (root / "labels" / "data.yaml").replace(root / "data.yaml")
        else:
            write_voc(root / "Annotations" / split, boxes, names)
            (root / "ImageSets" / "Main").mkdir(parents=True, exist_ok=True)
            (root / "ImageSets" / "Main" / f"{split}.txt").write_text("\r\n".join(names))
    return root


@pytest.mark.parametrize("kind", ["voc", "coco", "yolo"])
def test_each_format_gives_the_same_test_split(kind, tmp_path):
    data = load_data(write_set(tmp_path, kind))
    assert (len(data.train), len(data.test), data.images.shape[1:]) == (48, 12, (112, 160, 3))
    expected = [box["bbox"] for box in build_coco(*generate_split_boxes("test", 12))["annotations"]]
    assert [box["bbox"] for box in data.to_coco()["annotations"]] == expected


def test_targets_decode_to_the_flipped_and_shifted_objects(tmp_path):
    images, targets = DetectionBatches(load_data(write_set(tmp_path, "coco")), 0)[0]
    for image, target in zip(images, targets, strict=True):
        corners, labels, _ = detector.decode_output(
            np.dstack([special.logit(target[..., :2]), target[..., 2:6]])
        )
        assert sorted(labels) == [0, 1]
        is_in_box = np.zeros(image.shape[:2], bool)
        for left, top, right, bottom in corners.round().astype(int).clip(0):
            is_in_box[top:bottom, left:right] = True
        assert np.mean(is_in_box == (image[..., 0] > 29)) > 0.97


def test_the_study_finds_the_objects_and_resumes(tmp_path):
    root, options = (
        write_set(tmp_path / "set", "voc"),
        {"epochs": 25, "seeds": 1, "image_size": 80, "out": tmp_path / "out"},
    )
    study = gm.detector_study(root, **options)
    assert [run["method"] for run in study["runs"] if run["recall"] > 0.8 and run["precision"] > 0.8] == [
        "none",
        "dropblock",
    ]
    assert "Before and after" in (tmp_path / "out" / "seed0" / "report.html").read_text("utf-8")
    assert gm.detector_study(root, **options)["runs"] == study["runs"]


@pytest.mark.parametrize("layout", ["lists", "directories"])
def test_users_split_is_used(tmp_path, layout):
    for split, count in (("train", 8), ("val", 5)):
        boxes, names = generate_split_boxes(split, count)
        directory = tmp_path / (
            f"part{count}" if layout == "lists" else {"train": "trainset", "val": "testset"}[split]
        )
        write_images(directory / "images", boxes, names)
        write_yolo(directory / "labels", boxes, names)
        write_text(
            tmp_path / f"{split}.txt", "".join(f"./{directory.name}/images/{name}.png\n" for name in names)
        )
    write_text(
        tmp_path / "data.yaml",
        "names: [a, b]\n" + "train: train.txt\nval: /content/set/val.txt" * (layout == "lists"),
    )
    data = load_data(tmp_path)
    assert len(data.train) == 8 and [Path(data.frames[index].name).stem for index in data.test] == names


def test_names_option_settles_conflicting_name_files(tmp_path):
    root = write_set(tmp_path / "set", "yolo")
    names = write_text(root / "classes.txt", "square\nbar\n")
    with pytest.raises(ValueError, match="--names"):
        gm.detector_study(root, out=tmp_path / "out")
    options = ["--methods=jitter", "--epochs=1", "--seeds=1", "--image-size=32", f"--names={names}"]
    assert main(["detector-study", f"--data={root}", f"--out={tmp_path / 'out'}", *options]) == 0
    categories = json.loads((tmp_path / "out" / "truth.json").read_bytes())["categories"]
    assert [category["name"] for category in categories] == ["bar", "square"]


def test_jitter_changes_only_the_gain(tmp_path):
    data = load_data(write_set(tmp_path, "coco"))
    (plain, expected), (jittered, targets) = (DetectionBatches(data, 0, flag)[0] for flag in (False, True))
    np.testing.assert_array_equal(targets, expected)
    gains = [
        np.median(new[old == 60]) / 60 for old, new in zip(plain, jittered, strict=True) if (old == 60).any()
    ]
    assert 0.5 <= min(gains) < max(gains) <= 1.5


def test_gridmix_keeps_boxes_on_their_own_pixels():
    samples = []
    for index in range(4):
        image = np.zeros((32, 48, 3), "uint8")
        image[:] = 10 * (index + 1)
        samples.append((image, np.array([[4.0 + index, 2, 40, 30]]), np.array([index])))
    mixed = BoxMixer().mix_samples(samples, 3, np.array([0, 1], "int32"))
    assert max(len(labels) for _, _, labels in mixed) == 2
    for image, corners, labels in mixed:
        for box, label in zip(corners, labels, strict=True):
            rows, columns = np.nonzero(image[2:30, 4 + label : 40, 0] == 10 * (label + 1))
            expected = np.add(
                [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], [4 + label, 2] * 2
            )
            np.testing.assert_allclose(box, expected)


def test_study_from_release_0_1_0_extends_with_a_new_method(tmp_path):
    """The fixture's study read this set's VOC corners as continuous. Never regenerate it."""
    output_directory = shutil.copytree(Path(__file__).parent / "fixtures" / "0.1.0", tmp_path / "out")
    stored = json.loads((output_directory / "results.json").read_bytes())
    options = {"epochs": 1, "seeds": 1, "image_size": 80, "out": output_directory}
    study = gm.detector_study(write_set(tmp_path / "set", "voc"), methods="none,dropblock,gridmix", **options)
    assert study["runs"][:2] == stored["runs"] and study["runs"][2]["method"] == "gridmix"
    assert all(entry.items() <= study["summary"][name].items() for name, entry in stored["summary"].items())
    assert "Before and after" in (output_directory / "seed0" / "gridmix" / "report.html").read_text("utf-8")


def test_darkening_is_seeded_uneven_and_noisy():
    darken_image = runpy.run_path(Path(__file__).parents[2] / "docs/results/bccd/darken.py")["darken_image"]
    pixels = np.full((60, 80, 3), 200, "uint8")
    first, second, undarkened = (darken_image(pixels, stops, np.random.default_rng(0)) for stops in (6, 6, 0))
    np.testing.assert_array_equal(first, second)
    tile_means = first.reshape(12, 5, 16, 5, 3).mean((1, 3, 4))
    assert tile_means.min() == pytest.approx(200 * 2 ** (-6 / 2.2), abs=4) and tile_means.max() > 120
    assert undarkened.mean() == pytest.approx(200, abs=0.5) and undarkened.std() > 2
