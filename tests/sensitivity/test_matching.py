import os
from pathlib import Path

import numpy as np
import pytest
from detection_sets import analyze_sources
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tf_gridmix.data.annotations.truth import Boxes
from tf_gridmix.sensitivity import matching

VOC100 = Path(os.environ.get("VOC100_DIR", "voc100"))  # From Padilla et al., Electronics 10(3):279, 2021.
# Few images, classes, positions and scores, so that boxes compete and tie.
box = st.tuples(
    st.integers(1, 2),
    st.integers(1, 2),
    *[st.integers(0, 3)] * 2,
    *[st.integers(2, 6)] * 2,
    st.integers(0, 3),
)


def create_boxes(rows):
    table = np.array(rows, float)
    corners, crowd = np.hstack([table[:, 2:4], table[:, 2:4] + table[:, 4:6]]), table[:, 6] == 0
    return Boxes(*table[:, :2].astype(int).T, corners, table[:, 6], crowd, crowd, np.zeros((len(rows), 2)))


def create_coco_index(rows):
    annotations = [
        {
            "id": i,
            "image_id": image,
            "category_id": label,
            "bbox": bbox,
            "area": 1,
            "iscrowd": int(last == 0),
            "score": last,
        }
        for i, (image, label, *bbox, last) in enumerate(rows, 1)
    ]
    data = COCO()
    data.dataset = {
        "images": [{"id": 1}, {"id": 2}],
        "categories": [{"id": 1}, {"id": 2}],
        "annotations": annotations,
    }
    data.createIndex()
    return data


@settings(max_examples=200)
@given(
    st.lists(box, min_size=1, max_size=15),
    st.lists(box, min_size=1, max_size=25),
    st.sampled_from([0.1, 0.5, 0.75, 1.0]),
    st.sampled_from([3, 1000]),
)
def test_matching_agrees_with_pycocotools(truth, detections, iou, pairs):
    evaluation = COCOeval(create_coco_index(truth), create_coco_index(detections), "bbox")
    evaluation.params.iouThrs, evaluation.params.areaRng = np.array([iou]), [[0, 1e10]]
    evaluation.evaluate()
    found, correct, is_ignored = set(), set(), set()
    for entry in filter(None, evaluation.evalImgs):
        found |= {
            i
            for i, m, skip in zip(entry["gtIds"], entry["gtMatches"][0], entry["gtIgnore"], strict=True)
            if m and not skip
        }
        for i, matched, skip in zip(entry["dtIds"], entry["dtMatches"][0], entry["dtIgnore"][0], strict=True):
            if matched:
                (is_ignored if skip else correct).add(i)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matching, "PAIRS_PER_CHUNK", pairs)
        actual = matching.match_boxes(create_boxes(truth), create_boxes(detections), iou)
    assert [set(np.flatnonzero(flags) + 1) for flags in (actual.detection >= 0, *actual[1:])] == [
        found,
        correct,
        is_ignored,
    ]


def test_detections_match_in_descending_score_order():
    matches = matching.match_boxes(
        create_boxes([(1, 1, 0, 0, 4, 4, 1)]),
        create_boxes([(1, 1, 0, 0, 4, 4, 1), (1, 1, 0, 0, 4, 3, 2)]),
        0.5,
    )
    assert matches.is_correct.tolist() == [False, True]


@pytest.mark.skipif(not VOC100.exists(), reason="set VOC100_DIR to the voc100 data set")
@pytest.mark.parametrize(
    ("truth", "score", "expected"),
    [
        ("coco.json", 0, (226, 273)),
        ("coco.json", 0.5, (179, 273)),
        ("voc", 0, (203, 235)),
        ("voc", 0.5, (161, 235)),
        ("yolo", 0.5, (179, 273)),
    ],
)
def test_real_detections(truth, score, expected):
    results = analyze_sources(
        VOC100 / "images", VOC100 / "truth" / truth, VOC100 / "predictions", score=score
    )
    assert (results["hits"], results["boxes"]) == expected
