"""The directory trees that annotation tools export, read from their roots."""

import pytest
from detection_sets import (
    BOXES,
    CLASSES,
    DETECTIONS,
    NAMES,
    analyze_sources,
    assert_clean,
    build_coco,
    generate_boxes,
    write_csv,
    write_cvat,
    write_images,
    write_json,
    write_text,
    write_voc,
    write_yolo,
)

TRAIN_NAMES, TRAIN_BOXES = generate_boxes(2)


def build_ultralytics_rows(detections):
    """Return the rows of `model.val(save_json=True)`: stems as image ids, and classes from 1."""
    names = sorted({row[0] for row in detections})
    return [
        {**row, "image_id": int(stem) if stem.isdecimal() else stem, "file_name": f"{stem}.png"}
        for row in build_coco(detections, names, first_id=1)["annotations"]
        for stem in [names[row["image_id"] - 1]]
    ]


def write_export(root, kind):
    """Write `BOXES` as the validation split of an export, beside a training split."""
    write_text(root / "README.roboflow.txt", "Exported with 2 classes\n")
    for split, boxes, names in (("train", TRAIN_BOXES, TRAIN_NAMES), ("valid", BOXES, NAMES)):
        directory = root / split
        match kind:
            case "ultralytics":
                directory = root / "images" / split
                write_yolo(root / "labels" / split, boxes, names)
                (root / "labels" / "data.yaml").replace(root / "data.yaml")
            case "roboflow yolo":
                directory = root / split / "images"
                write_yolo(root / split / "labels", boxes, names)
                (root / split / "data.yaml").replace(root / "data.yaml")
            case "roboflow darknet" | "cvat yolo":
                directory = directory if kind == "roboflow darknet" else root / f"obj_{split}_data"
                write_yolo(directory, boxes, names)
                (root / "data.yaml").unlink()
                names_path = (
                    directory / "_darknet.labels" if kind == "roboflow darknet" else root / "obj.names"
                )
                write_text(names_path, "\n".join(CLASSES))
                write_text(root / f"{split}.txt", "".join(f"data/{directory.name}/{n}.png\n" for n in names))
            case "roboflow coco":
                write_json(directory / "_annotations.coco.json", build_coco(boxes, names, first_id=1))
            case "roboflow voc":
                write_voc(directory, boxes, names)
            case "roboflow csv":
                write_csv(directory / "_annotations.csv", boxes)
                with (directory / "_annotations.csv").open("a") as file:
                    file.write("empty.png\n" * (split == "valid"))
            case "cvat coco":
                directory = root / "images"
                write_json(root / "annotations" / f"instances_{split}.json", build_coco(boxes, names))
            case "cvat voc":
                directory = root / "JPEGImages"
                write_voc(root / "Annotations" / split, boxes, names)
                write_text(root / "ImageSets" / "Main" / f"{split}.txt", "\n".join(names))
                write_text(root / "labelmap.txt", "# label:color_rgb:parts:actions\nbackground:0,0,0::\n")
            case "cvat xml":
                write_cvat(directory / "annotations.xml", boxes, names)
        write_images(directory, boxes, names)
    return root


@pytest.mark.parametrize(
    "kind",
    [
        "ultralytics",
        *(f"roboflow {name}" for name in ("yolo", "darknet", "coco", "voc", "csv")),
        *(f"cvat {name}" for name in ("yolo", "coco", "voc", "xml")),
    ],
)
def test_export_root_against_predictions_on_one_split(tmp_path, kind):
    root, run = write_export(tmp_path / "a" / "b" / "export", kind), tmp_path / "runs" / "detect" / "val"
    write_json(run / "predictions.json", build_ultralytics_rows(DETECTIONS))
    write_text(run / "args.yaml", "mode: val\nname: val\n")
    write_text(run / "labels" / "a_01.txt", "0 0.5 0.5 0.1 0.1\n")  # `save_txt` without `save_conf`
    options = {"prediction_names": CLASSES} if kind.endswith(("voc", "csv", "xml", "cvat coco")) else {}
    assert_clean(results := analyze_sources(root, root, run, **options))
    assert results["images"] == 3 and any("was not run on them: 2" in note for note in results["notes"])
    assert analyze_sources(root, root, run, missing_images="empty", **options)["boxes"] == 7


def test_data_yaml_stands_for_its_directory(tmp_path):
    root = write_export(tmp_path / "export", "ultralytics")
    assert_clean(analyze_sources(root, root / "data.yaml", write_csv(tmp_path / "out.csv", DETECTIONS)))


def test_label_files_are_recognised_by_their_images_and_content(tmp_path):
    names = ["license_plate_0", "readme_1", "empty"]
    true, detected = (
        [(names[NAMES.index(row[0])], *row[1:]) for row in rows] for rows in (BOXES, DETECTIONS)
    )
    images, labels = (
        write_images(tmp_path / "images", true, names),
        write_yolo(tmp_path / "labels", true, names),
    )
    write_text(labels / "train.txt", "images/license_plate_0.png\n")
    write_text(labels / "LICENSE.txt", "CC BY 4.0\n")
    predictions = write_yolo(tmp_path / "detected", detected, names)
    assert_clean(results := analyze_sources(images, labels, predictions))
    assert "not read as boxes: 2 (LICENSE.txt, train.txt)" in results["notes"][0]
    (images / "readme_1.png").unlink()
    with pytest.raises(ValueError, match=r"1 annotated images are not in .*readme_1"):
        analyze_sources(images, labels, predictions)


@pytest.mark.parametrize("truth_format", ["coco", "yolo"])
def test_ultralytics_file_names_outrank_colliding_image_ids(tmp_path, truth_format):
    names = ["2", "1", "3"]
    true, detected = (
        [(names[NAMES.index(row[0])], *row[1:]) for row in rows] for rows in (BOXES, DETECTIONS)
    )
    truth = {
        "coco": write_json(tmp_path / "truth.json", build_coco(true, names, first_id=1)),
        "yolo": write_yolo(tmp_path / "labels", true, names),
    }[truth_format]
    predictions = write_json(tmp_path / "predictions.json", build_ultralytics_rows(detected))
    assert_clean(analyze_sources(write_images(tmp_path / "images", true, names), truth, predictions))


def test_ultralytics_results_on_coco_use_its_91_category_ids(tmp_path):
    names = ["person", *(f"class {index}" for index in range(1, 79)), "toothbrush"]
    true = [(*BOXES[0][:1], 0, BOXES[0][2]), (*BOXES[2][:1], 79, BOXES[2][2])]
    rows = build_ultralytics_rows([(*row, 0.9) for row in true])
    rows[1]["category_id"] = 90
    sources = (
        write_images(tmp_path / "images"),
        write_yolo(tmp_path / "labels", true),
        write_json(tmp_path / "p.json", rows),
    )
    assert analyze_sources(*sources, names=names)["hits"] == 2


def test_predictions_that_list_a_subset_of_the_images(tmp_path):
    images, truth = write_images(tmp_path / "images"), write_json(tmp_path / "truth.json", build_coco())
    subset = write_json(tmp_path / "subset.json", build_coco(DETECTIONS[1:2], NAMES[1:]))
    with pytest.raises(ValueError, match=r"a_01\.png.*--missing-images skip.*--missing-images empty"):
        analyze_sources(images, truth, subset)
    for mode, box_count in (("skip", 1), ("empty", 3)):
        results = analyze_sources(images, truth, subset, missing_images=mode)
        assert (results["hits"], results["boxes"]) == (1, box_count)


def test_predictions_that_omit_only_their_few_empty_images(tmp_path):
    names, boxes = generate_boxes(12)
    truth = write_json(tmp_path / "truth.json", build_coco(boxes, names))
    predictions = write_json(
        tmp_path / "detected.json", build_coco([(*row, 0.9) for row in boxes[2:]], names[1:])
    )
    results = analyze_sources(write_images(tmp_path / "images", boxes, names), truth, predictions)
    assert (results["hits"], results["boxes"]) == (22, 24) and "no detections: 1." in results["notes"][0]
