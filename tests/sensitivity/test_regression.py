import numpy as np
import pytest
from detection_sets import analyze_sources
from scipy import special, stats
from statsmodels.regression.linear_model import OLS

from tf_gridmix.sensitivity import statistics
from tf_gridmix.sensitivity.regression import estimate_controlled_effects

BRIGHTNESS, AREA = 0, 2


def sample_boxes(random, image_count, area_effect=0.0, brightness_effect=0.0, class_effect=0.0, base=1.0):
    """Return boxes whose brightness is correlated with their area, their class and their image."""
    image = np.repeat(np.arange(image_count), random.geometric(1 / 6, image_count))
    label = random.integers(3, size=len(image))
    features = 0.7 * (random.normal(size=(image_count, 6))[image] + random.normal(size=(len(image), 6)))
    features[:, BRIGHTNESS] = (
        0.8 * features[:, AREA] + 0.6 * features[:, BRIGHTNESS] + class_effect * label / 2
    )
    logits = base + random.normal(size=image_count)[image] + class_effect * (label - 1)
    logits += area_effect * features[:, AREA] + brightness_effect * features[:, BRIGHTNESS]
    buckets = np.stack([statistics.assign_buckets(column) for column in features.T], 1)
    return image, label, features, buckets, random.random(len(image)) < special.expit(logits)


def compute_marginal_p_value(image, _label, _features, buckets, is_hit):
    counts = (
        statistics.count_by_bucket(image, buckets, x, image.max() + 1)[:, BRIGHTNESS] for x in (is_hit, None)
    )
    return statistics.compute_null_statistics(*counts)[1]


@pytest.mark.parametrize(
    ("image_count", "effects"),
    [(30, {"area_effect": 3}), (250, {"area_effect": 20}), (250, {"class_effect": 2, "base": 3})],
)
def test_correlated_feature_is_rarely_flagged(image_count, effects):
    random = np.random.default_rng(0)
    samples = [sample_boxes(random, image_count, **effects) for _ in range(150)]
    # These p-values are unadjusted, so the verdict's rate is lower.
    assert np.mean([estimate_controlled_effects(*x)[BRIGHTNESS]["p_value"] < 0.05 for x in samples]) < 0.08
    assert np.mean([compute_marginal_p_value(*x) < 0.05 for x in samples[:30]]) > 0.6


def test_own_effects_are_found():
    random = np.random.default_rng(1)
    effects = estimate_controlled_effects(*sample_boxes(random, 400, area_effect=1, brightness_effect=1))
    assert [index for index, effect in enumerate(effects) if effect["p_value"] < 0.005] == [BRIGHTNESS, AREA]
    assert effects[BRIGHTNESS]["interval"][0] > 0 and effects[BRIGHTNESS]["worst_bucket"] == 0


def test_effect_equals_that_of_the_full_regression():
    image, label, features, buckets, is_hit = sample = sample_boxes(
        np.random.default_rng(2), 100, area_effect=1
    )
    ranks = stats.rankdata(features[:, 1:], axis=0) / len(features)
    splines = [np.maximum(ranks - knot, 0) for knot in (0, 0.25, 0.5, 0.75)]
    design = np.hstack([np.eye(5)[buckets[:, 0], 1:], np.eye(3)[label], *splines])
    fit = OLS(is_hit.astype(float), design).fit(cov_type="cluster", cov_kwds={"groups": image}, use_t=True)
    effect = estimate_controlled_effects(*sample)[BRIGHTNESS]
    assert np.subtract(effect["offsets"][1:], effect["offsets"][0]) == pytest.approx(fit.params[:4])
    assert 1 <= np.ptp(effect["interval"]) / np.ptp(fit.conf_int()[3]) < 1.15


def test_feature_that_the_class_determines_has_no_estimate():
    image, label, features, buckets, is_hit = sample_boxes(np.random.default_rng(3), 50)
    features[:, BRIGHTNESS], buckets[:, BRIGHTNESS] = label, label
    features[:, 1], buckets[:, 1] = 0, 0
    effects = estimate_controlled_effects(image, label, features, buckets, is_hit)
    assert [effect is None for effect in effects] == [True, True, False, False, False, False]


def test_remedy_goes_to_area_and_not_to_correlated_brightness():
    random = np.random.default_rng(4)
    sides = random.uniform(4, 28, 400)
    levels = (5 * sides + random.normal(50, 20, len(sides))).clip(0, 255).astype("uint8")
    boxes = np.stack([16 - sides / 2, 16 - sides / 2, 16 + sides / 2, 16 + sides / 2], 1)[:, None]
    truth = {"boxes": boxes, "labels": np.zeros((len(sides), 1))}
    scores = random.random(len(sides)) < special.expit((sides - 14) / 3)
    images = np.broadcast_to(levels[:, None, None], (len(sides), 32, 32))
    features = analyze_sources(images, truth, {**truth, "scores": scores[:, None]})["features"]
    assert [name for name in features if features[name]["significant"]] == ["brightness", "area"]
    assert [name for name in features if features[name]["remedy"]] == ["area"]
