"""A misread file gives an error whose advice works, and a weak detector gets its report."""

import json
import re
import shlex

import numpy as np
import pytest
from detection_sets import (
    CLASSES,
    HEIGHT,
    WIDTH,
    analyze_sources,
    build_coco,
    build_entries,
    generate_boxes,
    write_images,
    write_json,
    write_yolo,
)
from scipy import special

NAMES, BOXES = generate_boxes()
DETECTIONS = [(*row, 0.9 if row[1] else 0.3) for row in BOXES]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    root = tmp_path_factory.mktemp("misreadings")
    return write_images(root / "images", BOXES, NAMES), write_json(
        root / "truth.json", build_coco(BOXES, NAMES)
    )


def write_results(directory, **converters):
    rows = build_coco(DETECTIONS, NAMES)["annotations"]
    rows = [row | {key: convert(row[key]) for key, convert in converters.items()} for row in rows]
    return write_json(directory / "results.json", rows)


def assert_advice_works(sources, predictions, expected_options):
    with pytest.raises(ValueError, match="Pass --") as error:
        analyze_sources(*sources, predictions)
    words = shlex.split(re.search(r"Pass (--.*), or", str(error.value))[1])
    options = {
        k[2:].replace("-", "_"): int(v) if v.isdigit() else v
        for k, v in zip(words[::2], words[1::2], strict=True)
    }
    assert options == expected_options
    assert analyze_sources(*sources, predictions, **options)["outcomes"]["hit"] == len(NAMES)


@pytest.mark.parametrize(
    ("box_format", "convert"),
    [
        ("xyxy", lambda x, y, w, h: [x, y, x + w, y + h]),
        ("yxyx", lambda x, y, w, h: [y, x, y + h, x + w]),
        ("center_xywh", lambda x, y, w, h: [x + w / 2, y + h / 2, w, h]),
        ("rel_xywh", lambda x, y, w, h: [x / WIDTH, y / HEIGHT, w / WIDTH, h / HEIGHT]),
    ],
)
@pytest.mark.parametrize("offset", [0, 1])
def test_box_order_and_class_offset(sources, tmp_path, box_format, convert, offset):
    predictions = write_results(
        tmp_path, bbox=lambda box: convert(*box), category_id=lambda key: key + offset
    )
    assert_advice_works(
        sources, predictions, {"prediction_format": box_format} | ({"class_offset": 1} if offset else {})
    )


def test_score_in_the_second_column(sources, tmp_path):
    directory = write_yolo(tmp_path / "detected", DETECTIONS, NAMES)
    for path in directory.iterdir():
        rows = np.loadtxt(path)
        np.savetxt(path, rows[:, [0, 5, 1, 2, 3, 4]])
    assert_advice_works(sources, directory, {"score_column": "second"})


def test_file_stems_that_collide_with_image_ids(tmp_path):
    stems = [str(number) for number in np.roll(range(len(NAMES)), 5)]
    boxes = [(stems[NAMES.index(name)], *rest) for name, *rest in BOXES]
    sources = (
        write_images(tmp_path / "images", boxes, stems),
        write_json(tmp_path / "truth.json", build_coco(boxes, stems)),
    )
    assert_advice_works(
        sources, write_results(tmp_path, image_id=lambda key: int(stems[key])), {"image_ids": "stem"}
    )


@pytest.mark.parametrize(
    ("scale", "convert"), [("percent", lambda score: 100 * score), ("logit", special.logit)]
)
def test_score_scale(sources, tmp_path, scale, convert):
    predictions = write_results(tmp_path, score=convert)
    with pytest.raises(ValueError, match=f"--score-scale, which is likely {scale}"):
        analyze_sources(*sources, predictions)
    assert analyze_sources(*sources, predictions, score_scale=scale)["hits"] == len(NAMES)
    assert analyze_sources(*sources, predictions, score=convert(0.85))["hits"] == len(NAMES)


def test_low_scores_for_every_class_do_not_hide_an_offset(sources, tmp_path):
    rows = json.loads(write_results(tmp_path, category_id=lambda key: key + 1).read_bytes())
    rows += [{**row, "category_id": 3 - row["category_id"], "score": 0.001} for row in rows]
    assert_advice_works(sources, write_json(tmp_path / "results.json", rows), {"class_offset": 1})


def test_given_option_is_not_questioned(sources, tmp_path):
    predictions = write_results(tmp_path, bbox=lambda box: [*box[:2], box[0] + box[2], box[1] + box[3]])
    assert analyze_sources(*sources, predictions, prediction_format="xywh")["hits"] == 0


def test_synonym_of_a_true_class(sources):
    entries, names = dict(zip(NAMES, build_entries(DETECTIONS, NAMES), strict=True)), [CLASSES[0], "couch"]
    with pytest.raises(ValueError, match="--class-map 'couch=<b>x</b>'"):
        analyze_sources(*sources, entries, names=names)
    for target, hit_count in ((CLASSES[1], len(NAMES)), ("couch", 0)):
        assert (
            analyze_sources(*sources, entries, names=names, class_map={"couch": target})["hits"] == hit_count
        )


@pytest.mark.parametrize("noise", [2, 4, 8, 30])
@pytest.mark.parametrize("seed", range(5))
def test_weak_detector_gets_its_report(sources, tmp_path, noise, seed):
    random = np.random.default_rng(seed)
    predictions = write_results(
        tmp_path,
        bbox=lambda box: abs(box + random.normal(0, noise, 4)).tolist(),
        category_id=lambda key: key if random.random() < 0.7 else 1 - key,
    )
    assert analyze_sources(*sources, predictions)["recall"] < 0.5
