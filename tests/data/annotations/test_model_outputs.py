"""Detectors' outputs in memory, against truth in files."""

import numpy as np
import pytest
from detection_sets import (
    BOXES,
    CLASSES,
    DETECTIONS,
    NAMES,
    analyze_sources,
    assert_clean,
    build_coco,
    build_entries,
    write_images,
    write_json,
    write_yolo,
)
from PIL import Image


@pytest.fixture
def paths(tmp_path):
    return [write_images(tmp_path / "images") / f"{name}.png" for name in NAMES]


@pytest.fixture
def truth(tmp_path):
    return write_json(tmp_path / "truth.json", build_coco(first_id=5))


def test_entries_follow_a_list_of_paths_or_their_file_names(paths, truth):
    entries = build_entries()
    assert_clean(analyze_sources(paths[::-1], truth, entries[::-1], names=CLASSES))
    with pytest.raises(ValueError, match="a directory has no order"):
        analyze_sources(paths[0].parent, truth, entries, names=CLASSES)
    named = [{**entry, "file_name": path} for entry, path in zip(entries, paths, strict=True)]
    assert_clean(analyze_sources(paths[0].parent, truth, named[::-1], names=CLASSES))


def test_list_of_paths_selects_a_subset(paths, truth):
    results = analyze_sources(paths[1:2], truth, build_entries()[1:2], names=CLASSES)
    assert (results["hits"], results["boxes"]) == (1, 1) and "are skipped" in results["notes"][0]


def test_models_names_do_not_replace_those_of_the_truth(tmp_path, paths):
    entries = [{**entry, "labels": 7 - entry["labels"]} for entry in build_entries()]
    id2label = {0: "N/A", 1: "dog", 6: CLASSES[1], 7: CLASSES[0].upper()}
    assert_clean(analyze_sources(paths, write_yolo(tmp_path / "labels"), entries, names=id2label))


def test_hugging_face_pipeline_and_raw_outputs(paths, truth):
    keys = ("xmin", "ymin", "xmax", "ymax")
    outputs = [
        [
            {"score": score, "label": CLASSES[label], "box": dict(zip(keys, corners, strict=True))}
            for image, label, corners, score in DETECTIONS
            if image == name
        ]
        for name in NAMES
    ]
    assert_clean(analyze_sources(paths, truth, outputs))
    with pytest.raises(ValueError, match="post_process_object_detection"):
        analyze_sources(paths, truth, {"logits": np.zeros((3, 9, 3)), "pred_boxes": np.zeros((3, 9, 4))})


def test_keras_hub_batch_with_num_detections(paths, truth):
    batch = {"boxes": np.ones((3, 4, 4)), "labels": np.zeros((3, 4)), "confidence": np.ones((3, 4))}
    batch["num_detections"] = [len(entry["labels"]) for entry in build_entries()]
    for index, entry in enumerate(build_entries()):
        rows = slice(len(entry["labels"]))
        batch["boxes"][index, rows], batch["labels"][index, rows] = (
            entry["boxes"][:, [1, 0, 3, 2]],
            entry["labels"],
        )
        batch["confidence"][index, rows] = entry["scores"]
    assert_clean(analyze_sources(paths, truth, batch, names=CLASSES, box_format="yxyx"))


@pytest.mark.parametrize("kind", ["pillow", "channels first", "torch"])
def test_images_in_memory(paths, kind):
    images, convert = [Image.open(path) for path in paths], np.array
    if kind != "pillow":
        images = [np.moveaxis(np.asarray(image), 2, 0) / 255 for image in images]
    entries = build_entries()
    if kind == "torch":
        torch = pytest.importorskip("torch")
        images, convert = list(map(torch.tensor, images)), torch.tensor
        entries = [
            {**x, "scores": x["scores"].bfloat16().requires_grad_()} for x in build_entries(convert=convert)
        ]
    targets = build_entries([(*row, 0) for row in BOXES], convert=convert)
    assert_clean(analyze_sources(images, targets, entries, names=CLASSES))
