import numpy as np
from scipy import special

from tf_gridmix.sensitivity import change, statistics


def compare_random_detectors(random, image_count, gain):
    """Compare two detectors whose errors are clustered by image, and whose logits differ by `gain`."""
    image = np.repeat(np.arange(image_count), random.geometric(1 / 8, image_count))
    buckets, difficulty = random.integers(5, size=(len(image), 6)), random.normal(size=image_count)
    detectors = []
    for shift in (0, gain):
        is_hit = (
            random.random(len(image))
            < special.expit(shift + difficulty + random.normal(size=image_count))[image]
        )
        detections = np.bincount(image, is_hit) + random.poisson(2, image_count)
        detectors.append(
            change.DetectorCounts(statistics.count_by_bucket(image, buckets, is_hit, image_count), detections)
        )
    return change.compare_detectors(statistics.count_by_bucket(image, buckets, None, image_count), *detectors)


def test_equal_detectors_on_ten_images_rarely_differ(monkeypatch):
    monkeypatch.setattr(change, "RESAMPLE_COUNT", 400)
    random = np.random.default_rng(0)
    changes = [compare_random_detectors(random, 10, 0) for _ in range(300)]
    assert np.mean([x["recall"]["significant"] or x["precision"]["significant"] for x in changes]) <= 0.05


def test_better_detector_is_found():
    recall = compare_random_detectors(np.random.default_rng(1), 60, 1.5)["recall"]
    assert recall["significant"] and 0 < recall["interval"][0] < recall["change"] < recall["interval"][1]
