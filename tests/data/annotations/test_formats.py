"""Files as people really save them give the clean file's result, or an error that names the cause."""

import numpy as np
import pytest
from detection_sets import (
    BOXES,
    CLASSES,
    DETECTIONS,
    HEIGHT,
    NAMES,
    WIDTH,
    analyze_sources,
    assert_clean,
    build_coco,
    build_entries,
    get_brightness,
    replace_text,
    write_csv,
    write_cvat,
    write_images,
    write_json,
    write_text,
    write_voc,
    write_yolo,
)
from PIL import Image
from pycocotools import mask as coco_mask

from tf_gridmix.data import images as image_files
from tf_gridmix.data.annotations import boxes
from tf_gridmix.data.annotations import truth as truth_module
from tf_gridmix.sensitivity import measurement


@pytest.fixture
def files(tmp_path):
    return {
        "images": write_images(tmp_path / "images"),
        "coco": write_json(tmp_path / "truth.json", build_coco()),
        "voc": write_voc(tmp_path / "voc"),
        "yolo": write_yolo(tmp_path / "labels"),
        "cvat": write_cvat(tmp_path / "annotations.xml"),
        "csv": write_csv(tmp_path / "truth.csv"),
        "scored csv": write_csv(tmp_path / "detected.csv", DETECTIONS),
        "in memory": dict(zip(NAMES, build_entries(), strict=True)),
        "results": write_json(tmp_path / "results.json", build_coco(DETECTIONS)["annotations"]),
        "scored": write_json(tmp_path / "scored.json", build_coco(DETECTIONS, NAMES[::-1], first_id=7)),
        "scored yolo": write_yolo(tmp_path / "detected", DETECTIONS),
    }


def run_analysis(files, truth="coco", predictions="scored", **options):
    return analyze_sources(files["images"], files[truth], files[predictions], **options)


@pytest.mark.parametrize("truth", ["coco", "voc", "yolo", "cvat", "csv"])
@pytest.mark.parametrize("predictions", ["scored", "scored yolo", "scored csv", "in memory", "by name"])
def test_every_pairing(files, truth, predictions):
    files["csv"].write_text(files["csv"].read_text("utf-8") + "empty.png,80,50,,,,,\n", "utf-8")
    by_name = [{**box, "image_id": NAMES[box["image_id"]]} for box in build_coco(DETECTIONS)["annotations"]]
    files["by name"] = write_json(files["images"].parent / "by_name.json", by_name)
    assert_clean(
        run_analysis(
            files, truth, predictions, names=CLASSES if predictions in ("by name", "in memory") else None
        )
    )


def test_results_list_uses_numeric_or_string_truth_ids(files):
    assert_clean(run_analysis(files, "coco", "results"))
    for key in ("coco", "results"):
        replace_text(files[key], '"image_id": 0', '"image_id": "a_01"')
    replace_text(files["coco"], '"id": 0, "file_name"', '"id": "a_01", "file_name"')
    assert_clean(run_analysis(files, "coco", "results"))


def test_voc_floats_parts_and_missing_sizes(files):
    path = files["voc"] / "a_01.xml"
    replace_text(path, "<xmin>5<", "<xmin> 4.35 <")
    for name, old, new in [
        ("a_01", 6, 5),
        ("a_01", 41, 40),
        ("a_01", 11, 10),
        ("b.2", 11, 10),
        ("b.2", 21, 20),
    ]:
        replace_text(
            files["voc"] / f"{name}.xml", f"min>{old}<", f"min>{new}<"
        )  # A fraction makes the set continuous.
    replace_text(
        path,
        "</name>",
        "</name><part><name>hand</name><bndbox><xmin>0</xmin><ymin>0</ymin><xmax>1</xmax><ymax>1</ymax></bndbox></part>",
    )
    replace_text(path, f"<width>{WIDTH}", "<width>0")
    results = run_analysis(files, "voc")
    assert_clean(results)
    assert results["features"]["aspect_ratio"]["range"][1] == pytest.approx([19.65 / 20] * 2)


@pytest.mark.parametrize("truth", ["coco", "voc"])
def test_difficult_boxes_and_crowds_are_neither_hits_nor_misses(files, truth):
    replace_text(files["voc"] / "b.2.xml", "</name>", "</name><difficult>1</difficult>")
    replace_text(files["coco"], '"bbox": [10', '"iscrowd": 1, "bbox": [10')
    results = run_analysis(files, truth)
    assert [results[key] for key in ("boxes", "hits", "ignored", "detections")] == [2, 1, 1, 3]


@pytest.mark.parametrize("orientation", range(2, 9))
def test_exif_rotation_with_boxes_as_viewed(files, orientation):
    undo = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}  # As Pillow numbers its transpositions.
    path, exif = files["images"] / "a_01.png", Image.Exif()
    exif[0x0112] = orientation
    stored = Image.open(path).transpose(undo[orientation])
    stored.save(path.with_suffix(".jpg"), exif=exif, quality=100)
    path.unlink()
    assert get_brightness(run_analysis(files, "voc")) == pytest.approx([60, 120, 180], abs=0.5)
    if orientation >= 5:  # A tool that ignores EXIF declares the stored size, and draws on stored pixels.
        truth = build_coco()
        truth["images"][0].update(width=HEIGHT, height=WIDTH)
        for box, value in zip(truth["annotations"], (60, 120), strict=False):
            left, top, right, bottom = stored.point(lambda v, value=value: v == value).getbbox()
            box["bbox"] = [left, top, right - left, bottom - top]
        write_json(files["coco"], truth)
        results = run_analysis(files, "coco", "scored yolo")
        assert results["hits"] == 2 and get_brightness(results) == pytest.approx([60, 120, 180], abs=0.5)


@pytest.mark.parametrize("mode", ["I;16", "L", "P", "LA", "RGBA", "CMYK", "F"])
def test_image_modes_match_rgb(files, mode):
    path = files["images"] / "a_01.png"
    image = Image.open(path)
    grey = np.asarray(image.convert("L"))
    special = {
        "I;16": Image.fromarray(grey.astype("uint16") * 257),
        "F": Image.fromarray(grey / np.float32(255)),
        "P": image.quantize(),
    }
    (special.get(mode) or image.convert(mode)).save(path.with_suffix(".TIF"))
    path.unlink()
    assert_clean(run_analysis(files))


def test_junk_files_bom_and_crlf(files):
    for directory in ("images", "yolo", "voc"):
        for name in (".DS_Store", "._a_01.txt", "._a_01.png", "Thumbs.db", "README.txt"):
            (files[directory] / name).write_bytes(b"\xff\x00junk")
    (files["yolo"] / "classes.txt").write_text("\n".join(CLASSES), "utf-8")
    (files["images"] / "b.2.png").rename(files["images"] / "b.2.PNG")
    replace_text(files["yolo"] / "a_01.txt", "\n", " \r\n\r\n")
    replace_text(files["coco"], '"a_01.png"', r'"C:\\photos\\a_01.png"')
    for path in (files["yolo"] / "a_01.txt", files["coco"], files["voc"] / "a_01.xml"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes())
    (files["yolo"] / "empty.txt").unlink()
    for truth in ("yolo", "coco", "voc"):
        assert_clean(run_analysis(files, truth))


def test_same_names_in_different_splits(tmp_path):
    for split, boxes_there in (("train", []), ("val", BOXES)):
        write_images(tmp_path / "images" / split, boxes_there)
    truth, found = write_yolo(tmp_path / "labels" / "val"), write_yolo(tmp_path / "found" / "val", DETECTIONS)
    assert_clean(analyze_sources(tmp_path / "images", truth, found))


def test_empty_boxes_are_counted_and_out_of_bounds_boxes_clipped(files):
    odd = [("empty", 0, (5, 5, 5, 9)), ("empty", 0, (90, 0, 99, 9)), ("empty", 0, (70, 40, 170, 140))]
    write_json(files["coco"], build_coco(BOXES + odd))
    for corners in [(70, 40, 80, 50), (70, 40, 170, 140)]:
        write_json(files["scored"], build_coco([("empty", 0, corners, 1)]))
        results = run_analysis(files)
        assert [results[key] for key in ("boxes", "hits", "skipped", "clipped")] == [4, 1, 2, 1]
        assert results["features"]["area"]["range"][0] == [0.025, 0.025]


def test_no_predictions_give_recall_0(files):
    write_json(files["results"], [])
    results = run_analysis(files, "voc", "results", baseline=files["results"])
    assert (results["recall"], results["precision"], results["change"]["precision"]["change"]) == (
        0,
        None,
        None,
    )


def test_swapped_class_ids_are_reported(files):
    many = [("empty", 0, (8 * i, 0, 8 * i + 7, 9)) for i in range(9)] + BOXES[2:]
    write_json(files["coco"], build_coco(many))
    write_json(
        files["scored"], build_coco([(image, 1 - label, corners, 1) for image, label, corners in many])
    )
    with pytest.raises(ValueError, match=r"numbered differently.*--class-map '<b>x</b>=café'"):
        run_analysis(files)
    assert run_analysis(files, class_map=dict(zip(CLASSES, CLASSES[::-1], strict=True)))["hits"] == 10


@pytest.mark.parametrize(
    ("key", "name", "old", "new", "message"),
    [
        ("yolo", "a_01.txt", " ", ",", r"a_01.txt, line 1: .*separated by spaces"),
        ("yolo", "a_01.txt", "0.6875", "55", r"a_01.txt, line 2: .*not pixels"),
        ("yolo", "b.2.txt", "1 0.25", "2 0.25", r"b.2.txt, line 1: .*2 class names"),
        ("scored yolo", "b.2.txt", " 0.8", "", "height score"),
        ("voc", "a_01.xml", "</annotation>", "", "a_01.xml is not valid"),
        ("voc", "a_01.xml", "<xmin>5<", "<xmin>4,5<", "a_01.xml.*xmin.*'4,5'"),
        ("voc", "a_01.xml", f"<width>{WIDTH}", "<width>160", "a_01.png is 80x50.*160x50"),
        ("coco", "", "[4, 5, 20, 20]", "[4, 5, 20]", r"truth.json.*annotations\[0\].bbox"),
        ("coco", "", '"image_id": 1', '"image_id": 9', "image id 9"),
        ("coco", "", '"id": 1, "file', '"id": 0, "file', "id 0 twice"),
        ("coco", "", "b.2.png", "gone.png", "not in .*gone.png"),
        ("scored", "", ".png", "x.png", "No image in"),
        ("scored", "", '"name": "', '"name": "other ', "No class in"),
        ("scored", "", ', "score": 0.9', "", "has no 'score'"),
        ("results", "", '"image_id": 2', '"image_id": 3', "image id 3"),
        ("results", "", '"category_id": 1', '"category_id": 2', "class id 2"),
    ],
)
def test_broken_files_name_the_cause(files, key, name, old, new, message):
    replace_text(files[key] / name, old, new)
    with pytest.raises(ValueError, match=message):
        run_analysis(files, *((key, "scored") if key in ("coco", "voc", "yolo") else ("coco", key)))


def test_yolo_ids_are_not_guessed_against_named_classes(files):
    (files["yolo"].parent / "data.yaml").unlink()
    for pairing in (("coco", "scored yolo"), ("yolo", "scored")):
        with pytest.raises(ValueError, match="--names"):
            run_analysis(files, *pairing)
    assert run_analysis(files, "yolo", "scored yolo")["hits"] == 2


def test_process_pool_matches_thread_pool(files, monkeypatch):
    expected = run_analysis(files)
    monkeypatch.setattr(measurement, "FILES_PER_PROCESS", 1)
    assert run_analysis(files) == expected


@pytest.mark.parametrize("files_per_process", [1, 500])
def test_a_broken_image_is_named(files, files_per_process, monkeypatch):
    monkeypatch.setattr(measurement, "FILES_PER_PROCESS", files_per_process)
    path = files["images"] / "b.2.png"
    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(ValueError, match=r"b\.2\.png"):
        run_analysis(files)


@pytest.mark.parametrize(
    ("module", "limit"),
    [(image_files, "MAX_PIXELS"), (boxes, "MAX_FILE_BYTES"), (truth_module, "MAX_BOXES_PER_IMAGE")],
)
def test_limits(files, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 1)
    with pytest.raises(ValueError, match="the limit of"):
        run_analysis(files)


@pytest.mark.parametrize("scale", [1, 1 / 255])
def test_arrays_and_padded_keras_dicts(files, scale):
    def pad_batch(boxes):
        batch = {"boxes": -np.ones((3, 2, 4)), "labels": -np.ones((3, 2)), "confidence": -np.ones((3, 2))}
        for name, label, (left, top, right, bottom), *score in boxes:
            at = NAMES.index(name), (batch["labels"][NAMES.index(name)] >= 0).sum()
            batch["boxes"][at], batch["labels"][at], batch["confidence"][at] = (
                (top, left, bottom, right),
                label,
                sum(score),
            )
        return batch

    images = np.stack([Image.open(files["images"] / f"{name}.png") for name in NAMES]) * scale
    assert_clean(
        analyze_sources(images, pad_batch(BOXES), pad_batch(DETECTIONS), names=CLASSES, box_format="yxyx")
    )
    with pytest.raises(ValueError, match="not normalised"):
        analyze_sources(images - 0.5, pad_batch(BOXES), pad_batch(DETECTIONS))


def test_voc_corners_are_inclusive_unless_the_set_shows_otherwise(files):
    tiny = [("a_01", 0, (9, 9, 12, 12))]
    write_json(files["scored"], build_coco([(*tiny[0], 0.9)]))
    files["voc"] = write_voc(files["voc"].with_name("tiny"), tiny)
    results = run_analysis(files, "voc", iou=1)
    assert results["hits"] == 1 and "1-based and inclusive" in results["notes"][0]
    replace_text(files["voc"] / "a_01.xml", "<xmin>10<", "<xmin>0<")
    results = run_analysis(files, "voc")
    assert results["features"]["area"]["pixel_range"][0] == [24, 24] and "continuous" in results["notes"][0]


@pytest.mark.parametrize("kind", ["polygon", "compressed", "uncompressed"])
def test_coco_masks_without_boxes(files, kind):
    rows = build_coco(DETECTIONS)["annotations"]
    for row in rows:
        x, y, width, height = row.pop("bbox")
        pixels = np.zeros((HEIGHT, WIDTH), "uint8", order="F")
        pixels[y : y + height, x : x + width] = 1
        edges = np.flatnonzero(np.diff(pixels.ravel("F"), prepend=0, append=2))
        row["segmentation"] = {
            "polygon": [[x, y, x + width, y, x + 1, y + 1], [x, y + height, x + 1, y + 1, x + 2, y + 2]],
            "compressed": {"size": [HEIGHT, WIDTH], "counts": coco_mask.encode(pixels)["counts"].decode()},
            "uncompressed": {"size": [HEIGHT, WIDTH], "counts": np.diff(edges, prepend=0).tolist()},
        }[kind]
    write_json(files["results"], rows)
    assert_clean(run_analysis(files, "coco", "results", iou=1))


@pytest.mark.parametrize(("flag", "ignored"), [("0.0", 0), ("1.0", 1), ('"0"', 0), ("false", 0), ("null", 0)])
def test_coco_crowd_flags_of_any_type(files, flag, ignored):
    replace_text(files["coco"], '"bbox": [10', f'"iscrowd": {flag}, "bbox": [10')
    assert run_analysis(files)["ignored"] == ignored


def test_repeated_yolo_row_is_one_box_and_is_counted(files):
    path = files["yolo"] / "b.2.txt"
    path.write_text(path.read_text() * 3)
    assert_clean(results := run_analysis(files, "yolo"))
    assert results["notes"][0].endswith("each read as one box: 2.")


def test_yolo_polygons_and_keypoints(files):
    triangle = f"1 {10 / WIDTH} {20 / HEIGHT} {30 / WIDTH} {30 / HEIGHT} {15 / WIDTH} {45 / HEIGHT}"
    boxes_row = (files["yolo"] / "b.2.txt").read_text().strip()
    write_text(files["yolo"] / "b.2.txt", triangle)
    write_text(files["scored yolo"] / "b.2.txt", f"{triangle} 0.8")
    assert_clean(run_analysis(files, "yolo", "scored yolo", iou=0.99))
    replace_text(files["yolo"].parent / "data.yaml", "names:", "kpt_shape: [2, 2]\nnames:")
    write_text(files["yolo"] / "b.2.txt", f"{boxes_row} 0.1 0.1 0.9 0.9")
    assert_clean(run_analysis(files, "yolo", iou=0.99))


def test_cvat_shapes(files):
    replace_text(
        files["cvat"],
        '<box label="café" xtl="4" ytl="5" xbr="24" ybr="25"/>',
        '<tag label="day"/><polygon label="café" points="4,5;24,9;8,25"/>',
    )
    replace_text(
        files["cvat"],
        'xtl="10" ytl="20" xbr="30" ybr="45"',
        'xtl="7.5" ytl="22.5" xbr="32.5" ybr="42.5" rotation="90"',
    )
    assert_clean(results := run_analysis(files, "cvat", iou=0.99))
    assert "Skipped <tag>" in results["notes"][0]


@pytest.mark.parametrize("orientation", range(2, 9))
def test_stored_frame_option(files, orientation):
    path, exif = files["images"] / "a_01.png", Image.Exif()
    exif[0x0112] = orientation
    stored = Image.open(path).transpose({2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}[orientation])
    stored.save(path, exif=exif)
    corners = [stored.point(lambda v, value=value: v == value).getbbox() for value in (60, 120)]
    rows = [(*row[:2], box) for row, box in zip(BOXES, corners, strict=False)]
    text = "".join(
        "{} {} {} {} {}\n".format(
            label, *np.divide([(a + c) / 2, (b + d) / 2, c - a, d - b], stored.size * 2)
        )
        for _, label, (a, b, c, d) in rows
    )
    write_text(files["yolo"] / "a_01.txt", text)
    assert_clean(run_analysis(files, "yolo", stored_frame="truth"))
    write_json(files["results"], build_coco([(*row, 0.9) for row in rows])["annotations"])
    assert run_analysis(files, "coco", "results", stored_frame="predictions", iou=1)["hits"] == 2
    assert any("--stored-frame" in note for note in run_analysis(files)["notes"])


@pytest.mark.parametrize("truth", ["coco", "voc", "yolo"])
def test_decomposed_file_names_join_composed_ones(tmp_path, truth):
    names = ["caf\u00e9", *NAMES[1:]]
    true, detected = (
        [(names[NAMES.index(row[0])], *row[1:]) for row in rows] for rows in (BOXES, DETECTIONS)
    )
    images = write_images(tmp_path / "images", true, names)
    (images / "caf\u00e9.png").rename(images / "cafe\u0301.png")
    writers = {
        "voc": write_voc,
        "yolo": write_yolo,
        "coco": lambda path, *x: write_json(path / "a.json", build_coco(*x)),
    }
    predictions = write_json(tmp_path / "detected.json", build_coco(detected, names))
    assert_clean(analyze_sources(images, writers[truth](tmp_path / "truth", true, names), predictions))


def test_slightly_truncated_jpeg_is_measured_and_counted(files):
    path = files["images"] / "a_01.png"
    Image.open(path).save(jpeg := path.with_suffix(".jpg"), quality=100)
    path.unlink()
    jpeg.write_bytes(jpeg.read_bytes()[:-4])
    results = run_analysis(files)
    assert results["hits"] == 2 and "Truncated JPEG" in results["notes"][0]
