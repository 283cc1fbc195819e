import numpy as np
import pytest
from detection_sets import analyze_sources, evaluate_sources

from tf_gridmix.sensitivity import matching
from tf_gridmix.sensitivity.outcomes import OUTCOMES

IMAGES, BOX, NEIGHBOUR = np.zeros((1, 40, 40), "uint8"), [10, 10, 20, 20], [12, 10, 22, 20]


def build_batch(rows):
    return {key: [[row[index] for row in rows]] for index, key in enumerate(("boxes", "labels", "scores"))}


@pytest.mark.parametrize("pairs_per_chunk", [1, 100])
@pytest.mark.parametrize(
    ("other_boxes", "detections", "expected"),
    [
        ([], [(BOX, 0, 0.6), (NEIGHBOUR, 0, 0.9)], ("hit", 1, 2 / 3)),
        ([], [([10, 10, 20, 13], 0, 0.9), (BOX, 0, 0.4)], ("low_score", 1, 1)),
        ([], [(BOX, 0, 0.1), (NEIGHBOUR, 1, 0.9)], ("wrong_class", 1, 2 / 3)),
        ([], [([10, 10, 20, 12], 0, 0.9), ([10, 10, 20, 14], 0, 0.6)], ("low_iou", 1, 0.4)),
        ([(NEIGHBOUR, 0, 0)], [(NEIGHBOUR, 0, 0.9)], ("duplicate", 0, 2 / 3)),
        ([(NEIGHBOUR, 1, 0)], [(NEIGHBOUR, 1, 0.9)], ("no_detection", 0, 2 / 3)),
        ([], [([10, 10, 20, 14], 0, 0.2)], ("no_detection", 0, 0.4)),
        ([], [([25, 25, 35, 35], 0, 0.9)], ("no_detection", -1, 0)),
    ],
)
def test_outcome_and_best_detection(other_boxes, detections, expected, pairs_per_chunk, monkeypatch):
    monkeypatch.setattr(matching, "PAIRS_PER_CHUNK", pairs_per_chunk)
    evaluation = evaluate_sources(IMAGES, build_batch([(BOX, 0, 0), *other_boxes]), build_batch(detections))
    outcome, detection, iou = (field[0] for field in evaluation.detectors["predictions"].outcomes)
    assert (OUTCOMES[outcome], detection, iou) == pytest.approx(expected)


def test_threshold_curves_equal_separate_analyses():
    random = np.random.default_rng(0)
    origins = random.integers(0, 25, (30, 2))
    boxes, labels = np.hstack([origins, origins + 12]), random.integers(2, size=30)
    truth = {"boxes": [boxes[:20]], "labels": [labels[:20]], "iscrowd": [np.arange(20) == 0]}
    predictions = {
        "boxes": [boxes + random.normal(size=(30, 4))],
        "labels": [labels],
        "scores": [random.random(30).round(1)],
    }
    curves = analyze_sources(IMAGES, truth, predictions)["thresholds"]
    for index in (0, 30, 70):
        results = analyze_sources(IMAGES, truth, predictions, score=index / 100)
        assert [curves[key][index] for key in curves] == [
            index / 100,
            results["recall"],
            results["precision"],
        ]
        assert (
            results["outcomes"]["hit"] + results["outcomes"]["low_score"] <= curves["recall"][0] * 19 + 1e-9
        )
