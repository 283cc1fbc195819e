import numpy as np
import pytest
from scipy import special, stats

from tf_gridmix.sensitivity import statistics


def sample_tallies(random, images, effect=0.0, base=1.0):
    """Tallies for images of very different sizes, whose boxes share a brightness and a difficulty."""
    image = np.repeat(np.arange(images), random.geometric(1 / 8, images))
    feature = random.normal(size=images)[image] + 0.3 * random.normal(size=len(image))
    found = random.random(len(image)) < special.expit(
        base + 2 * random.normal(size=images)[image] + effect * feature
    )
    bucket = statistics.assign_buckets(feature)[:, None]
    return [statistics.count_by_bucket(image, bucket, weights, images)[:, 0] for weights in (found, None)]


@pytest.mark.parametrize(("images", "base"), [(12, 1), (70, 1), (70, 4), (300, 1)])
def test_false_positive_rate_with_clustered_boxes(images, base):
    random = np.random.default_rng(0)
    tallies = [
        pair for _ in range(400) if ((pair := sample_tallies(random, images, base=base))[1].sum(0) > 0).all()
    ]
    assert np.mean([statistics.compute_null_statistics(*pair)[1] < 0.05 for pair in tallies]) < 0.07
    if base == 1 and images > 12:  # A test that takes boxes as independent fails here.
        tables = [[hits.sum(0), (boxes - hits).sum(0)] for hits, boxes in tallies]
        assert np.mean([stats.chi2_contingency(table).pvalue < 0.05 for table in tables]) > 0.4


def test_a_real_effect_is_found():
    random = np.random.default_rng(1)
    assert (
        np.mean(
            [
                statistics.compute_null_statistics(*sample_tallies(random, 300, effect=1))[1] < 0.05
                for _ in range(40)
            ]
        )
        > 0.9
    )


def test_intervals_cover_the_true_recall():
    random = np.random.default_rng(2)
    truth = special.expit(1 + 2 * random.normal(size=10**6)).mean()
    intervals = np.vstack(
        [statistics.compute_recall_intervals(*sample_tallies(random, 150)) for _ in range(200)]
    )
    assert 0.92 < np.mean((intervals[:, 0] < truth) & (truth < intervals[:, 1])) < 0.99


def test_buckets_are_equal_but_for_ties():
    assert np.bincount(statistics.assign_buckets(np.random.default_rng(0).random(155))).tolist() == [31] * 5
    values = np.array([0.0] * 14 + [1, 2, 3, 4, 5, 6])
    assert statistics.assign_buckets(values[::-1]).tolist() == [4, 4, 4, 4, 3, 3] + [0] * 14


def test_holm_correction():
    p = np.array([0.04, 0.001, 0.5, 0.03])
    np.testing.assert_allclose(statistics.apply_holm_correction(p), [0.09, 0.004, 0.5, 0.09])
