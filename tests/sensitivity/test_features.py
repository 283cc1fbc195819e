import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from tf_gridmix.sensitivity import features

box = st.tuples(*[st.integers(0, 9)] * 2, *[st.integers(1, 10)] * 2).map(
    lambda b: (*b[:2], b[0] + b[2], b[1] + b[3])
)


@given(st.lists(box, min_size=1, max_size=8), st.sampled_from([1, 40, 10_000]))
def test_overlap_is_the_share_under_the_union_of_the_others(boxes, cells):
    cover = np.zeros((20, 20), int)
    for left, top, right, bottom in boxes:
        cover[top:bottom, left:right] += 1
    expected = [(cover[top:bottom, left:right] > 1).mean() for left, top, right, bottom in boxes]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(features, "CELLS_PER_CHUNK", cells)
        actual = features.measure_overlap(np.array(boxes) * 0.7)
    np.testing.assert_allclose(actual, expected, atol=1e-7)
    assert ((actual == 0) == (np.array(expected) == 0)).all()


@given(box)
def test_brightness_and_clarity(corners):
    luma = np.random.default_rng(0).choice(np.array([0, 100, 255], "uint8"), (20, 20))
    crop = luma[corners[1] : corners[3], corners[0] : corners[2]].astype(float)
    clarity = ndimage.laplace(crop)[1:-1, 1:-1].var() if min(crop.shape) > 2 else 0
    assert features.measure_photometry(luma, np.array([corners], float))[0] == pytest.approx(
        [crop.mean(), clarity]
    )


def test_geometry():
    actual = features.measure_geometry(
        np.array([[30.0, 25, 50, 35], [0, 0, 40, 30]]), np.array([[80, 60]] * 2)
    )
    np.testing.assert_allclose(actual, [[200 / 4800, 2, 0], [0.25, 4 / 3, 0.5]])
